"""Convolutions in one dimension, where the builder fails on them."""

from typing import Any

from trtbuild.graph import Constant, Tensor
from trtbuild.rewrite.rewiring import made_by
from trtbuild.rewrite.site import Results, Site


def _is_one_number(tensor: Tensor) -> bool:
    if spread := made_by(tensor, "Expand"):
        return _is_one_number(spread.inputs[0])
    return (
        tensor.size == 1 if isinstance(tensor, Constant) else made_by(tensor, "ConstantOfShape") is not None
    )


def is_line_plus_a_number(site: Site) -> bool:
    if not site.target.fails_on_number_added_to_conv1d:
        return False
    sums = [reader for reader in site.node.outputs[0].outputs if reader.is_op("Add", "Sub")]
    return any(_is_one_number(each) for node in sums for each in node.inputs) and site.rank(1) == 3


def as_planar(site: Site) -> Results:
    """it gets a height of 1, since TensorRT-RTX's builder fails on a 1-D Conv to which one number is added"""
    changes: dict[str, Any] = {
        name: [1, *site.attrs[name]]
        for name in ("kernel_shape", "strides", "dilations")
        if name in site.attrs
    }
    if pads := site.attrs.get("pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    (result,) = site.again(
        [site.input(0).unsqueeze(2), site.input(1).unsqueeze(2), *site.inputs()[2:]], **changes
    )
    return result.squeeze(2)
