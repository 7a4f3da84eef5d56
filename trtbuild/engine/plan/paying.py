"""Whether quantizing made the plan any cheaper than it is in FP16."""

from collections.abc import Mapping

from trtbuild import records, text
from trtbuild.target import Target


def warnings(
    made: records.Precision, plan: records.Plan, in_fp16: Mapping[str, int], target: Target
) -> list[str]:
    if plan["kernels"] <= in_fp16["kernels"] or plan["bytes_moved"] < in_fp16["bytes_moved"]:
        return []
    has_convolutions = any(layer["kind"] == "convolution" for layer in plan["layers"])
    if made["precision"].endswith("weights"):
        advice = "It only makes the file smaller here. For speed, use precision: fp16 or auto."
    elif has_convolutions and not target.fuses_quantized_convolutions:
        advice = (
            "TensorRT-RTX fuses no convolution with its Q/DQ nodes, so each needs a kernel more. "
            "Use precision: fp16 or auto, or engine.backend: tensorrt, which fuses them."
        )
    else:
        advice = (
            "Try precision: int8-weights, fp16 or auto, or a larger opt, and compare with `trtbuild bench`."
        )
    return [
        f"{made['precision'].upper()} does not pay in this plan: it has {plan['kernels']} kernels and moves "
        f"{text.size(plan['bytes_moved'])}, where FP16 has {in_fp16['kernels']} kernels and moves "
        f"{text.size(in_fp16['bytes_moved'])}. {advice}"
    ]
