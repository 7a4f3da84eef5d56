"""What conformance.py runs in a child process, since a builder or a peer may crash."""

import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from conformance_cases import agree


def _untouched(model):
    return model


def _sanitized(model):
    """What `polygraphy surgeon sanitize --fold-constants` does."""
    from polygraphy.backend.onnx import fold_constants, infer_shapes

    return fold_constants(infer_shapes(model))


def _slimmed(model):
    import onnxslim

    return onnxslim.slim(model)


PEERS = {"raw": _untouched, "polygraphy": _sanitized, "onnxslim": _slimmed}


@functools.cache
def rtx_builder():
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    return trt, logger, trt.Builder(logger)


def build(peer: str, case: Path) -> tuple[str, str]:
    """The peer's repair, then TensorRT-RTX with its defaults."""
    try:
        data = PEERS[peer](onnx.load(case / "model.onnx")).SerializeToString()
    except Exception as error:  # a peer may raise anything
        return "traceback", repr(error)[:200]
    trt, logger, builder = rtx_builder()
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(data):
        return "refused", "parser"
    if builder.build_serialized_network(network, builder.create_builder_config()) is None:
        return "refused", "builder"
    return judge(data, case)


def _trimmed(got: np.ndarray, want: np.ndarray, count: np.ndarray | None) -> np.ndarray:
    """An output of a fixed size, cut to its count on the axis that is longer than the suite's."""
    longer = [axis for axis in range(got.ndim) if count is not None and got.shape[axis] != want.shape[axis]]
    return got.take(range(count.item()), longer[0]) if longer else got


def judge(model: bytes, case: Path) -> tuple[str, str]:
    """Run the ONNX that was built on ONNX Runtime, against the suite's expected outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    inputs, expected = np.load(case / "inputs.npz"), np.load(case / "outputs.npz")
    try:
        session = onnxruntime.InferenceSession(model, options)
        feed = {
            each.name: inputs[each.name].astype(
                onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            )
            for each in onnx.load_from_string(model).graph.input
        }
        outputs = dict(
            zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True)
        )
    except Exception as error:  # the runtime has one exception class per status code
        return "wrong", f"does not run: {error}"[:300]
    for name, want in expected.items():
        got = _trimmed(outputs[name], want, outputs.get(f"{name}_count"))
        close = (
            agree([got], [want]) if want.dtype.kind == "f" else np.array_equal(got.astype(want.dtype), want)
        )
        if not close:
            return "wrong", f"'{name}' differs"
    return "built", ""
