"""Convolutions, pools and the other operators that slide over spatial axes."""

from trtbuild.shapes.facts import Sizes
from trtbuild.shapes.indices.demands import into, require_inside
from trtbuild.shapes.reading import expect, paired
from trtbuild.shapes.site import CHANNELS, EMPTY, Result, Rule, RuleSite, replaced
from trtbuild.shapes.symbolic.expr import Size, ceil_div, product


def _geometry(s: RuleSite, kernel: Sizes) -> list[tuple[Size, int, int, int]]:
    """For each axis: the reach of the dilated kernel, the stride, and the padding before and after."""
    count = len(kernel)
    strides, dilations = (s.integers(name) or [1] * count for name in ("strides", "dilations"))
    pads = s.integers("pads") if s.attrs.get("auto_pad", "NOTSET") != "VALID" else None
    pads = pads or [0] * 2 * count
    expect(len(strides) == len(dilations) == count and len(pads) == 2 * count)
    expect(all(step > 0 for step in strides + dilations))
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(reaches, strides, pads[:count], pads[count:], strict=True))


def _is_same(s: RuleSite) -> bool:
    return str(s.attrs.get("auto_pad")).startswith("SAME")


def slide(s: RuleSite, sizes: Sizes, kernel: Sizes) -> Sizes:
    result = []
    for size, (reach, stride, before, after) in paired(sizes, _geometry(s, kernel)):
        if _is_same(s):
            count = ceil_div(size, stride)
        elif s.attrs.get("ceil_mode"):
            # A last window that would start in the padding is dropped.
            count = (size + s.algebra.minimum(before + after - reach + stride - 1, before - 1)) // stride + 1
        else:
            count = (size + (before + after - reach + stride)) // stride
        s.at_least(size, 1, EMPTY)
        result.append(s.at_least(count, 1, "get an input smaller than its kernel", "{} and {}", size, reach))
    return tuple(result)


def operands(s: RuleSite, weights: int) -> tuple[Sizes, Sizes]:
    known = s.fact(weights).shape or s.shape(0)
    expect(len(known) > 2)
    return s.shape(0, len(known)), s.shape(weights, len(known))


def _window(s: RuleSite, kernel: Sizes) -> Sizes:
    if stated := s.integers("kernel_shape"):
        for a, b in paired(kernel[2:], stated):
            s.agree(a, b, "get weights of another size than its kernel")
    s.filled(*kernel[2:], fault="get an empty kernel")
    return tuple(stated) or kernel[2:]


def conv(s: RuleSite, weights: int = 1, bias: int | None = 2) -> Sizes:
    (shape, kernel), groups = operands(s, weights), s.positive("group", 1)
    s.agree(shape[1], kernel[1] * groups, CHANNELS)
    s.divide(kernel[0], groups, "divide its filters unevenly")
    if bias:
        s.has_shape(bias, kernel[:1])
    return (shape[0], kernel[0], *slide(s, shape[2:], _window(s, kernel)))


def conv_transpose(s: RuleSite) -> Sizes:
    (shape, kernel), groups = operands(s, 1), s.positive("group", 1)
    s.divide(s.agree(shape[1], kernel[0], CHANNELS), groups, "divide its channels unevenly")
    head, count = (shape[0], kernel[1] * groups), len(shape) - 2
    s.has_shape(2, head[1:])
    s.filled(*shape[2:])
    geometry = _geometry(s, _window(s, kernel))
    if stated := s.integers("output_shape"):
        expect(len(stated) >= count)
        if any(s.algebra.fixed(size) is None for size in shape[2:]):
            s.doubt_unless(0, "has a fixed output_shape, and an input whose size varies")
        for size, wanted, (reach, stride, _, _) in zip(shape[2:], stated[-count:], geometry, strict=True):
            s.doubt_unless(
                s.algebra.at_least(size * stride + reach - 1, wanted),
                "has an output_shape that its input may not fill",
            )
        return (*head, *stated[-count:])
    sizes = []
    extras = s.integers("output_padding") or [0] * count
    for (size, extra), (reach, stride, before, after) in zip(
        paired(shape[2:], extras), geometry, strict=True
    ):
        full = (size - 1) * stride + reach + extra
        if _is_same(s):  # runtimes disagree where the kernel is too short to fill the stride
            sizes.append(size * stride if s.algebra.at_least(reach + extra, stride) == 1 else s.unknown())
        else:
            sizes.append(s.at_least(full - before - after, 1, "crop its whole output away"))
    return (*head, *sizes)


def _pooled(s: RuleSite) -> tuple[Sizes, Sizes]:
    expect(kernel := tuple(s.integers("kernel_shape")))
    return s.shape(0, len(kernel) + 2), kernel


def pool(s: RuleSite) -> Result:
    shape, kernel = _pooled(s)
    s.filled(shape[1], unless=s.is_empty(shape[0]))
    return [(*shape[:2], *slide(s, shape[2:], kernel))] * 2


def global_pool(s: RuleSite) -> Sizes:
    shape = s.shape(0, least_rank=2)
    s.filled(*shape[1:], unless=s.is_empty(shape[0]))
    return (*shape[:2], *[1] * (len(shape) - 2))


def max_unpool(s: RuleSite) -> Sizes:
    shape, kernel = _pooled(s)
    s.has_shape(1, shape, "get another number of indices than of values")
    axes = zip(shape[2:], _geometry(s, kernel), strict=True)
    result = (*shape[:2], *((size - 1) * stride + reach - a - b for size, (reach, stride, a, b) in axes))
    s.filled(*result[2:], fault="give an empty output")
    if s.has(2):
        least, result = result, tuple(s.natural(size) for size in s.sizes(2, len(shape)))
        for axis, (a, b) in enumerate(paired(least, result)):
            if axis < 2:
                s.agree(a, b)
            else:
                s.at_most(a, b, "need a larger output than it is given")
    require_inside(s, 1, into(product(result), from_the_end=False))
    return result


def col2im(s: RuleSite) -> Sizes:
    batch, rows, columns = s.shape(0, 3)
    image, block = (tuple(s.natural(size) for size in s.sizes(index)) for index in (1, 2))
    s.agree(columns, product(slide(s, image, block)), "get another number of blocks than the image has")
    s.filled(rows, *block)
    return (batch, s.divide(rows, product(block)), *image)


def deform_conv(s: RuleSite) -> Sizes:
    shape, (source, kernel) = conv(s, bias=3), operands(s, 1)
    groups = s.positive("offset_group", 1)
    s.divide(source[1], groups, "divide its channels unevenly")
    s.filled(source[1], shape[1])
    offsets, taps = s.shape(2, len(shape)), groups * product(kernel[2:])
    s.agree(offsets[1], taps * (len(shape) - 2))
    s.has_shape(4, replaced(shape, 1, taps))
    return tuple(a if axis == 1 else s.agree(a, b) for axis, (a, b) in enumerate(paired(shape, offsets)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), global_pool),
    "Col2Im": col2im,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DeformConv": deform_conv,
    "MaxUnpool": max_unpool,
}
