"""Run tf2onnx on a frozen graph, and say in a few lines why it failed."""

import logging
from collections import defaultdict
from typing import Any

import onnx
import tf2onnx
from tf2onnx import optimizer, tfonnx

from trtbuild.errors import ModelError, listed
from trtbuild.sources.request import first_line
from trtbuild.sources.tf import formulas, graphdef
from trtbuild.sources.tf.freezing import Frozen
from trtbuild.sources.tf.tf2onnx_compat import Failures, leaving_constants_alone, listening, make_repeatable

CONVERTER = f"tf2onnx {tf2onnx.__version__}"
OPSETS = range(7, max(tf2onnx.constants.OPSET_TO_IR_VERSION) + 1)
DEFAULT_OPSET = 17


@leaving_constants_alone()
def export(frozen: Frozen, inputs: list[str], outputs: list[str], opset: int) -> onnx.ModelProto:
    converted = _converted(frozen, inputs, outputs, opset)
    try:
        converted = optimizer.optimize_graph(converted, catch_errors=False)
    except Exception:
        # The forgiving mode copies every weight before every step, so it is only the second choice.
        logging.getLogger(__name__).warning("An optimizer of tf2onnx failed", exc_info=True)
        converted = optimizer.optimize_graph(_converted(frozen, inputs, outputs, opset), catch_errors=True)
    proto: onnx.ModelProto = converted.make_model("")
    return proto


def _converted(frozen: Frozen, inputs: list[str], outputs: list[str], opset: int) -> Any:
    make_repeatable()
    with listening() as failures:
        try:
            built = graphdef.imported(frozen.graph)
            with built.as_default():  # or its functions would clash with those of the eager context
                converted = tfonnx.process_tf_graph(
                    built,
                    opset=opset,
                    custom_op_handlers=formulas.handlers(opset),
                    input_names=inputs,
                    output_names=outputs,
                    const_node_values={name: value.tobytes() for name, value in frozen.weights.items()},
                )
        except MemoryError:
            raise
        except Exception as error:
            logging.getLogger(__name__).warning("tf2onnx failed", exc_info=True)
            raise _explained(failures, frozen, opset, first_line(error)) from error
    if failures.lacking or failures.failed:
        raise _explained(failures, frozen, opset, "")
    return converted


def _explained(failures: Failures, frozen: Frozen, opset: int, cause: str) -> ModelError:
    ops = {node.name: node.op for node in graphdef.all_nodes(frozen.graph)}
    details = [f"it lacks {op}, at {listed(names, 2)}" for op, names in failures.lacking.items()]
    by_reason = defaultdict(list)
    for name, reason in failures.failed.items():
        by_reason[ops.get(name, "a node"), reason].append(name)
    details += [f"{op} at {listed(names, 2)}: {reason}" for (op, reason), names in by_reason.items()]
    remedy = "Cut these nodes off with model.inputs or model.outputs, or use other operators in the model."
    if cuts := _tensors_before(
        frozen, {*failures.failed, *(n for ns in failures.lacking.values() for n in ns)}
    ):
        remedy += f" To end the engine before them, set model.outputs: [{', '.join(cuts)}]"
    if opset < DEFAULT_OPSET:
        remedy = f"Remove model.opset: a newer opset covers more. Otherwise: {remedy[0].lower()}{remedy[1:]}"
    return ModelError(
        f"{CONVERTER} cannot convert the model at opset {opset}.", remedy, details=details[:8] or [cause]
    )


def _tensors_before(frozen: Frozen, failed: set[str]) -> list[str]:
    """The computed tensors that the unconvertible part of the graph reads, if they are few."""
    nodes, read_by = graphdef.by_name(frozen.graph), graphdef.readers(frozen.graph.node)
    fed = {name for name, node in nodes.items() if node.op in graphdef.PLACEHOLDERS}
    lost = graphdef.descendants(read_by, failed & nodes.keys())
    computed = graphdef.descendants(read_by, fed) - lost - fed
    read = [r for name in nodes if name in lost for r in graphdef.data_inputs(nodes[name])]
    cuts = list(dict.fromkeys(r for r in read if graphdef.node_of(r) in computed))
    return cuts if len(cuts) <= 4 else []
