"""Give random operators the same noise in every graph, so that two graphs can be compared.

An element's noise follows from the node's name and the element's coordinates, and not from the tensor's size,
so a padded tensor gets what the source's got.
"""

import zlib

import numpy as np

from trtbuild import shapes
from trtbuild.graph import Builder, Model, Node, Tensor, tidy
from trtbuild.graph.opset import raise_opset

_OPS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_TABLE = 65521
_STEPS = (1, 25013, 9973, 40499, 15877, 53113, 31607, 4801)  # for each axis, from the last
_OPSET = 11  # which has Range


def drawing(model: Model) -> list[Node]:
    """The nodes whose noise can be fixed."""
    return [node for node in model.graph.nodes if node.is_op(*_OPS)]


def fix_noise(model: Model) -> bool:
    if not drawing(model):
        return False
    raise_opset(model, _OPSET)
    if any(node.outputs[0].shape is None or node.outputs[0].dtype is None for node in drawing(model)):
        shapes.annotate(model, shapes.infer(model))
    for node in drawing(model):
        made, edit = node.outputs[0], Builder.at(model, node)
        edit.replace(node, edit.cast(_noise(edit, node, len(made.shape or ())), made.dtype or np.float32))
    tidy(model)
    return True


def _noise(edit: Builder, node: Node, rank: int) -> Tensor:
    random, attrs = np.random.default_rng(zlib.crc32(node.source_name.encode())), node.attrs
    if "Normal" in node.op:
        table = random.normal(attrs.get("mean", 0), attrs.get("scale", 1), _TABLE)
    else:
        table = random.uniform(attrs.get("low", 0), attrs.get("high", 1), _TABLE)
    place = edit.tensor(0)
    for depth in range(rank):
        size = edit.dims(node.inputs[0], -1 - depth) if node.inputs else attrs["shape"][-1 - depth]
        along = edit.op("Mul", edit.op("Range", 0, size, 1), _STEPS[depth % len(_STEPS)])
        place = edit.op("Add", place, edit.op("Reshape", along, [-1] + [1] * depth))
    return edit.op("Gather", table.astype(np.float32), edit.op("Mod", place, _TABLE))
