"""Run tf2onnx on a frozen graph, with our handlers and the user's in place of its own."""

import logging
from typing import Any

import tf2onnx
from tf2onnx import optimizer, tf_loader, tfonnx
from tf2onnx.handler import tf_op

from trtbuild import graph
from trtbuild.errors import ModelError
from trtbuild.sources.request import first_line
from trtbuild.sources.tf import blockers, graphdef
from trtbuild.sources.tf.freezing import Frozen
from trtbuild.sources.tf.handlers import bits, decoding, quantizing
from trtbuild.sources.tf.handlers.call import COMPLEX_FORMULAS, FORMULAS
from trtbuild.sources.tf.handlers.complex_split import split_complex
from trtbuild.sources.tf.handlers.deferring import Deferred
from trtbuild.sources.tf.handlers.lists import Lists
from trtbuild.sources.tf.tf2onnx_compat import (
    Failures,
    leaving_constants_alone,
    listening,
    make_repeatable,
    never_folding,
    users_handlers,
)

CONVERTER = f"tf2onnx {tf2onnx.__version__}"
OPSETS = range(7, max(tf2onnx.constants.OPSET_TO_IR_VERSION) + 1)
DEFAULT_OPSET = 17
_QUANTIZERS = f"{quantizing.FAKE_QUANT} {quantizing.QUANTIZE_AND_DEQUANTIZE}".split()


@leaving_constants_alone()
def export(frozen: Frozen, inputs: list[str], outputs: list[str], opset: int) -> graph.Model:
    converted, deferred = _converted(frozen, inputs, outputs, opset)
    try:
        converted = optimizer.optimize_graph(converted, catch_errors=False)
    except Exception:
        # The forgiving mode copies every weight before every step, so it is only the second choice.
        logging.getLogger(__name__).warning("An optimizer of tf2onnx failed", exc_info=True)
        converted, deferred = _converted(frozen, inputs, outputs, opset)
        converted = optimizer.optimize_graph(converted, catch_errors=True)
    model = graph.from_proto(converted.make_model(""))
    deferred.write_out(model)
    frozen.warnings += deferred.warnings
    return model


def _converted(frozen: Frozen, inputs: list[str], outputs: list[str], opset: int) -> tuple[Any, Deferred]:
    make_repeatable()
    deferred = Deferred(users_handlers(opset))
    with listening() as failures:
        try:
            built = graphdef.imported(frozen.graph)
            # Or its functions would clash with those of the eager context.
            with built.as_default(), never_folding(_QUANTIZERS):
                tf_loader.clear_functions()
                weights = {name: value.tobytes() for name, value in frozen.weights.items()}
                main, functions = tfonnx.graphs_from_tf(built, inputs, outputs, const_node_values=weights)
                converted = _translated(main, functions, opset, deferred)
        except MemoryError:
            raise
        except Exception as error:
            logging.getLogger(__name__).warning("tf2onnx failed", exc_info=True)
            raise _explained(failures, deferred, frozen, opset, first_line(error)) from error
    if failures.lacking or failures.failed or failures.other:
        raise _explained(failures, deferred, frozen, opset, failures.other)
    return converted, deferred


def _translated(main: Any, functions: list[Any], opset: int, deferred: Deferred) -> Any:
    """Most formulas come after tf2onnx's patterns, which look for TensorFlow's own nodes."""

    def take_formulas(host: Any, nodes: list[Any]) -> Any:
        deferred.take(host)
        return host.get_nodes()

    for host in (main, *functions):
        host.set_config(opset=opset)
        split_complex(host, deferred)
        bits.find_sign_bits(host)
        decoding.find_dense_labels(host)
        deferred.take(host, _QUANTIZERS)
    Lists(main, {function.graph_name: function for function in functions}, deferred).resolve()
    return tfonnx.process_graphs(
        main,
        functions,
        custom_op_handlers=users_handlers(opset),
        inputs_as_nchw=[],
        outputs_as_nchw=[],
        continue_on_error=True,  # so that a fault in a loop's body does not hide the others
        custom_rewriter=[take_formulas],
        initialized_tables=None,
        tensors_to_rename=None,
    )


def _explained(failures: Failures, deferred: Deferred, frozen: Frozen, opset: int, cause: str) -> ModelError:
    ops = {node.name: node.op for node in graphdef.all_nodes(frozen.graph)}
    blocked = {name: deferred.refused.get(name, (op, "")) for name, op in failures.lacking.items()}
    blocked |= {name: (ops.get(name, "a node"), reason) for name, reason in failures.failed.items()}
    if not blocked:  # it could not even read the graph
        known = {*FORMULAS, *COMPLEX_FORMULAS, *deferred.users, *tf_op.create_mapping(opset, None)}
        blocked = {name: (op, "") for name, op in ops.items() if op not in known and blockers.has_advice(op)}
    error = blockers.refusal(f"{CONVERTER} cannot convert the model at opset {opset}.", frozen.graph, blocked)
    error.details = error.details or [cause]
    if opset < DEFAULT_OPSET:
        rest = error.remedy[0].lower() + error.remedy[1:]
        error.remedy = f"Remove model.opset: a newer opset covers more. Otherwise: {rest}"
    return error
