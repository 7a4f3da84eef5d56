"""Optional outputs that TensorRT does not compute, and the normalizations that have them."""

import numpy as np

from trtbuild.graph import numpy_type
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, FLOAT, Term
from trtbuild.target import gaps


def has_unused_tail(site: Site) -> bool:
    count = len(site.node.outputs)
    return count > 1 and not site.used(count - 1)


def drop_unused(site: Site) -> Results:
    """its unused optional outputs were dropped"""
    count = 1 + max((index for index in range(len(site.node.outputs)) if site.used(index)), default=0)
    return site.again(site.inputs(), count)


def dropout_has_extras(site: Site) -> bool:
    return site.used(1) or site.has(2)


def dropout(site: Site) -> Results:
    """Dropout that drops nothing passes its input on"""
    training, ratio = site.known(2), site.known(1)
    if site.has(2) and (training is None or training.any()) and (ratio is None or ratio.any()):
        raise DeclinedError("in training mode it drops values at random; freeze its training flag to false")
    x = site.input()
    return [x, site.term(True, BOOL).op("Expand", x.shape())]


def is_training(site: Site) -> bool:
    if site.context.model.opset < 14:
        return any(site.node.output(index) for index in range(1, 5))
    return bool(site.attrs.get("training_mode"))


def _moments(x: Term, axes: list[int]) -> tuple[Term, Term, Term]:
    mean = x.reduce("Mean", axes, keep=True)
    centred = x - mean
    return mean, centred, (centred * centred).reduce("Mean", axes, keep=True)


def training_batch_norm(site: Site) -> Results:
    """in training mode it normalizes by the statistics of its own input"""
    if site.used(3) or site.used(4):
        raise DeclinedError("ONNX does not define its saved mean and variance")
    rank, momentum = site.rank(), site.attrs.get("momentum", 0.9)
    x, scale, bias, old_mean, old_variance = (site.input(index).to(FLOAT) for index in range(5))
    mean, centred, variance = _moments(x, [0, *range(2, rank)])
    normal = centred / (variance + site.attrs.get("epsilon", 1e-5)).op("Sqrt")
    y = normal * scale.trailing(rank - 2) + bias.trailing(rank - 2)
    site.warn(
        "in training mode each result depends on the rest of its batch; export in eval mode to avoid it"
    )
    running = [
        (old * momentum + new.reshape(-1) * (1 - momentum)).to(site.dtype(3))
        for old, new in ((old_mean, mean), (old_variance, variance))
    ]
    return [y.to(site.dtype()), *running]


def has_one_group(site: Site) -> bool:
    return site.attrs.get("num_groups") == 1


def single_group_norm(site: Site) -> Results:
    """TensorRT takes a single group for one group to each channel"""
    rank = site.rank()
    x, scale, bias = (site.input(index).to(FLOAT) for index in range(3))
    _, centred, variance = _moments(x, list(range(1, rank)))
    normal: Term = centred / (variance + site.attrs.get("epsilon", 1e-5)).op("Sqrt")
    return (normal * scale.trailing(rank - 2) + bias.trailing(rank - 2)).to(site.dtype())


def group_norm_is_too_new(site: Site) -> bool:
    return not site.target.reads_opset_18 or bool(gaps.group_norm_by_channel.test(site.form))


def group_norm(site: Site) -> Results:
    """written as an InstanceNormalization of its groups, since this TensorRT lacks or misreads its opset"""
    x, groups = site.input(), site.required("num_groups")
    epsilon, ones = site.attrs.get("epsilon", 1e-5), np.ones(groups)
    normal = x.reshape(0, groups, -1).op(
        "InstanceNormalization", x.like(ones), x.like(0 * ones), epsilon=epsilon
    )
    if site.context.model.opset < 21:  # it had a scale and a bias for each group
        return (normal * site.input(1).trailing(1) + site.input(2).trailing(1)).op("Reshape", x.shape())
    later = site.rank() - 2
    return normal.op("Reshape", x.shape()) * site.input(1).trailing(later) + site.input(2).trailing(later)


def gives_statistics(site: Site) -> bool:
    return site.used(1) or site.used(2)


def layer_norm_statistics(site: Site) -> Results:
    """its mean and inverse deviation are computed beside it"""
    axes = list(range(site.axis(site.attrs.get("axis", -1)), site.rank()))
    mean, _, variance = _moments(site.input().to(FLOAT), axes)
    inverse = (variance + site.attrs.get("epsilon", 1e-5)).op("Sqrt").op("Reciprocal")
    stash = numpy_type(site.attrs.get("stash_type", 1))
    return [*site.again(site.inputs()), mean.to(stash), inverse.to(stash)]


def lrn_is_unusual(site: Site) -> bool:
    size = site.attrs["size"]
    return bool(site.rank() != 4 or size % 2 == 0 or size > 15)


def lrn(site: Site) -> Results:
    """written as a sum of squares over neighbouring channels"""
    x, size = site.input(), site.attrs["size"]
    squares = (x * x).pad(site.rank(), 1, (size - 1) // 2, size // 2)
    window = site.arange(site.size(1)).unsqueeze(1) + np.arange(size)
    total = squares.take(window, 1).reduce("Sum", [2])
    base: Term = total * (site.attrs.get("alpha", 1e-4) / size) + site.attrs.get("bias", 1.0)
    return x / base.op("Pow", base.like(site.attrs.get("beta", 0.75)))
