"""Write the ONNX standard's own operator test cases as deployable models.

Each case becomes DIR/NAME/{model.onnx,inputs.npz,outputs.npz}. Small parameter inputs (axes, pads,
scales: every input after the first with at most 8 values) are frozen, as exporters emit them.
Kept: cases whose inputs and outputs are non-empty bool, integer or float tensors, and which
ONNX Runtime's CPU provider answers as the standard expects.

usage: conformance_cases.py DIR
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort


def plain(value) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic)
    return is_array and value.dtype.isbuiltin == 1 and value.dtype.kind in "biuf" and value.size > 0


def freeze_parameters(model, values) -> dict:
    feed = {}
    for index, (tensor, value) in enumerate(zip(list(model.graph.input), values, strict=False)):
        if index and value.size <= 8:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), tensor.name))
            model.graph.input.remove(tensor)
        else:
            feed[tensor.name] = np.asarray(value)
    model.ir_version = max(model.ir_version, 4)
    return feed


def agree(got, expected) -> bool:
    return all(
        g.shape == e.shape and np.allclose(g, e, 1e-3, 1e-4, equal_nan=True)
        for g, e in zip(got, expected, strict=False)
    )


def runtime_agrees(model, feed, expected) -> bool:
    try:
        got = ort.InferenceSession(model.SerializeToString()).run(None, feed)
    except Exception:  # the runtime has one exception class per status code
        return False
    return agree(got, expected)


def write(directory: Path) -> int:
    from onnx.backend.test.case.node import collect_testcases

    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(4)
    kept = 0
    for case in collect_testcases(None):
        inputs, outputs = case.data_sets[0]
        if "_expanded" in case.name or not inputs or not all(map(plain, [*inputs, *outputs])):
            continue
        feed = freeze_parameters(case.model, inputs)
        if runtime_agrees(case.model, feed, outputs):
            folder = directory / case.name
            folder.mkdir(parents=True, exist_ok=True)
            onnx.save(case.model, folder / "model.onnx")
            np.savez(folder / "inputs.npz", **feed)
            names = [tensor.name for tensor in case.model.graph.output]
            np.savez(folder / "outputs.npz", **dict(zip(names, outputs, strict=False)))
            kept += 1
    return kept


if __name__ == "__main__":
    print(write(Path(sys.argv[1])), "cases")
