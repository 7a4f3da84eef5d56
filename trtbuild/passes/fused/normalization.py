import numpy as np

from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT32, Term

_STANDARD_FROM = 17


def _normalized(site: Site, x: Term, scale: Term, shift: Term | None, epsilon: float) -> list[Term | None]:
    """The result, the mean and the reciprocal deviation, computed in 32 bits at least."""
    axis, epsilon = site.attrs.get("axis", -1), site.attrs.get("epsilon", epsilon)
    centres = "Simplified" not in site.node.op
    statistics = "Embed" not in site.node.op and (site.used(1) or site.used(2))
    if centres and site.context.model.opset >= _STANDARD_FROM and not statistics:
        return [x.op("LayerNormalization", scale, shift, axis=axis, epsilon=epsilon), None, None]
    axes, dtype = range(axis, 0 if axis < 0 else site.rank()), x.dtype
    x, mean = x.cast(FLOAT) if dtype.itemsize < 4 else x, None
    if centres:
        x = x - (mean := x.over("ReduceMean", axes))
    deviation = x.op("Pow", x.like(2)).over("ReduceMean", axes).op("Add", x.like(epsilon)).op("Sqrt")
    return [((x / deviation).to(dtype) * scale).plus(shift), mean, deviation.op("Reciprocal")]


def layer_norm(site: Site) -> Results:
    return _normalized(site, site.real(), site.input(1), site.optional(2), 1e-5)


def simplified_layer_norm(site: Site) -> Results:
    return _normalized(site, site.real(), site.input(1), None, 1e-5)[::2]


def skip_layer_norm(site: Site) -> Results:
    simplified = "Simplified" in site.node.op
    if simplified:
        site.refuse(outputs=[1])
    shift, bias = (None, site.optional(3)) if simplified else (site.optional(3), site.optional(4))
    total = (site.real() + site.input(1)).plus(bias)
    return [*_normalized(site, total, site.input(2), shift, 1e-12), total]


def embed_layer_norm(site: Site) -> Results:
    ids, mask = site.input(), site.optional(7)
    positions = site.input(8) if site.has(8) else site.arange(ids.dims(1))
    total = site.real(2).op("Gather", ids) + site.input(3).op("Gather", positions)
    if site.has(1) and site.has(4):
        total = total + site.input(4).op("Gather", site.input(1))
    if mask is None:
        lengths = site.term(0, INT32).op("Expand", ids.dims([0]))
    else:
        lengths = mask.equals(site.term(1, INT32)).cast(INT32).reduce("Sum", [1])
    return [_normalized(site, total, site.input(5), site.input(6), 1e-12)[0], lengths, total]


def group_norm(site: Site) -> Results:
    groups, channels_last = site.required("groups"), site.attrs.get("channels_last", 1)
    x = site.real().transpose(0, 3, 1, 2) if channels_last else site.real()
    unit, zero, epsilon = x.like(np.ones(groups)), x.like(np.zeros(groups)), site.attrs.get("epsilon", 1e-5)
    grouped = x.reshape(0, groups, -1).op("InstanceNormalization", unit, zero, epsilon=epsilon)
    scale, shift = (site.input(i).cast(x.dtype).reshape(-1, 1, 1) for i in (1, 2))
    x = grouped.op("Reshape", x.shape()) * scale + shift
    if site.required("activation"):
        x = x * x.op("Sigmoid")
    return x.transpose(0, 2, 3, 1) if channels_last else x
