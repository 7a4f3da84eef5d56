"""What Triton's ONNX Runtime backend will make of the graph."""

from functools import partial
from pathlib import Path

from trtbuild import child, records
from trtbuild.cpu import runtime
from trtbuild.errors import ModelError
from trtbuild.report import facts

_LOAD_SECONDS = 300


def as_it_sees(report: records.Report, onnx: Path) -> tuple[records.Report, list[str]]:
    """The report with the runtime's own output shapes, which the config must match exactly, and warnings."""
    doubts = _doubts(report)
    try:
        seen = child.call(runtime.ROLE, partial(_output_shapes, onnx), _LOAD_SECONDS)
    except ModelError as error:
        return report, doubts or [f"Triton may not load this, as it fails here on the CPU. {error.message}"]
    described = report.copy()
    described["outputs"] = [tensor.copy() for tensor in report["outputs"]]
    for tensor in described["outputs"]:
        tensor["shape"] = seen.get(tensor["name"]) or tensor["shape"]
    return described, doubts


def _output_shapes(onnx: Path) -> dict[str, list[int | str | None]]:
    outputs = runtime.open_session(onnx, optimize=True).get_outputs()
    return {each.name: [dim if isinstance(dim, int) else None for dim in each.shape] for each in outputs}


def _doubts(report: records.Report) -> list[str]:
    """The graph was made for TensorRT, and ONNX Runtime may lack what it uses."""
    if facts.precision(report) == "bf16":
        return ["ONNX Runtime has few BF16 operators, so Triton may not load this. FP16 is safer."]
    if report["config"]["engine"].get("plugins"):
        return ["ONNX Runtime does not load TensorRT's plugins, so Triton needs its own for their operators."]
    if any(tensor["dtype"] == "bfloat16" for tensor in (*report["inputs"], *report["outputs"])):
        return ["Triton's ONNX Runtime backend takes BF16 inputs and outputs only since March 2026."]
    return []
