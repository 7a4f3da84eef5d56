"""Normalizations."""

from trtbuild.shapes.facts import Fact, Sizes
from trtbuild.shapes.rules.elementwise import element_type
from trtbuild.shapes.site import CHANNELS, Result, Rule, RuleSite
from trtbuild.shapes.symbolic.expr import product


def per_channel_norm(s: RuleSite) -> Result:
    source, scale = s.fact(0).shape, s.shape(1)
    if source is None:
        s.run.give_up(s.fact(0).culprit or s.node)
    elif len(source) > 1 and len(scale) == 1:
        source = (source[0], s.agree(source[1], scale[0], CHANNELS), *source[2:])
    else:  # before opset 9, there may be a weight for each element of a sample
        s.has_shape(1, source[1:] or (1,), CHANNELS)
    for index in range(2, len(s.inputs)):
        s.has_shape(index, scale)
    return [Fact(None, source), *[scale] * (len(s.node.outputs) - 1)]


def group_norm(s: RuleSite) -> Sizes:
    shape, groups = s.shape(0, least_rank=2), s.positive("num_groups")
    s.divide(shape[1], groups, "divide its channels unevenly")
    s.filled(*shape)
    for index in (1, 2):
        s.has_count(index, groups if s.opset < 21 else shape[1], 1, fault=CHANNELS)
    return shape


def layer_norm(s: RuleSite) -> Result:
    shape = s.shape(0)
    axis = s.axis(len(shape), -1)
    s.filled(*shape[axis:])
    for weights in (s.shape(index) for index in (1, 2) if s.has(index)):
        if product(weights) != product(shape[axis:]):
            s.stretches_to(weights, shape)
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    stash = element_type(s.integer("stash_type", 1))
    own = s.fact(0).dtype if s.node.op == "LayerNormalization" else s.fact(1).dtype
    return [Fact(own, shape), Fact(stash, statistics), Fact(stash, statistics)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), per_channel_norm),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), layer_norm),
    "GroupNormalization": group_norm,
}
