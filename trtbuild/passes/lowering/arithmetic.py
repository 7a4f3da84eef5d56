"""Elementwise operators and reductions, in forms and types that TensorRT lacks or computes differently."""

import numpy as np

from trtbuild.graph import numpy_type
from trtbuild.ops import RECURRENT
from trtbuild.passes.lowering.carriers import CARRIERS
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, FLOAT, INT32, INT64, UNKNOWN, Term


def is_integer(site: Site) -> bool:
    """Of a type that TensorRT has; the others are widened first."""
    return site.dtype() in (INT32, INT64)


def is_half(site: Site) -> bool:
    return site.dtype().name in ("float16", "bfloat16")


def is_bool(site: Site) -> bool:
    return site.dtype() == BOOL


def in_float32(site: Site) -> Results:
    """computed in float32"""
    if is_integer(site):
        site.warn(
            "integers are computed in float32, which is exact while every value and partial sum is within "
            "±16,777,216 (2^24), and every factor within ±2,048 where the GPU uses TF32"
        )
    dtype, inputs = site.dtype(), site.inputs()
    data = 1 if site.node.op.startswith("Reduce") else len(inputs)
    floats = [x.to(FLOAT) if x is not None and index < data else x for index, x in enumerate(inputs)]
    return site.again(floats)[0].to(dtype)


def bool_as_integers(site: Site) -> Results:
    """any and all are computed on 0 and 1"""
    x = site.input().to(INT32)
    return site.again([x, *site.inputs()[1:]])[0] > 0


def integer_relu(site: Site) -> Results:
    """written as a choice by sign"""
    x = site.input()
    return x.at_least(0) if site.node.op == "Relu" else (x * site.input(1)).where(x < 0, x)


def integer_sign(site: Site) -> Results:
    """written as comparisons, since this TensorRT has no Sign of integers"""
    x = site.input()
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def integer_power(site: Site) -> Results:
    """this TensorRT has no Pow of integers"""
    base, power = site.input(), site.input(1)
    if base.dtype.kind not in "iu":
        return base.op("Pow", power.to(base.dtype))
    if (known := site.known(1)) is not None and np.isin(known, range(1, 64)).all():
        return _by_squaring(base, site.term(known, base.dtype), int(known.max(initial=1)).bit_length())
    if power.dtype.kind not in "iu":
        site.warn("integer powers are computed in float32, which is exact within about ±100,000")
        floats = base.to(FLOAT).op("Pow", power.to(FLOAT))
        nearest = floats.op("Round")  # a whole result may come out just short, and the cast would cut it down
        return nearest.where((floats - nearest).op("Abs") < nearest.op("Abs") * 1e-6, floats).to(base.dtype)
    # From 64 on, and below 0, only a base of 0 or ±1 gives anything but an overflow or a fraction.
    size = power.to(base.dtype).op("Abs")
    whole = _by_squaring(base, size.where(size < 64, size % 2 + 62), 6)
    return whole.where((power > -1) | base.op("Abs").equals(1), 0)


def _by_squaring(base: Term, power: Term, bits: int) -> Term:
    result = base.where((power % 2).equals(1), 1)
    for bit in range(1, bits):
        base = base * base
        result = result * base.where((power / (1 << bit) % 2).equals(1), 1)
    return result


def is_half_before_opset_20(site: Site) -> bool:
    return not site.target.reads_opset_18 and is_half(site)


def is_inf_in_float32(site: Site) -> Results:
    """computed in float32, the only type that it has in the opset that this TensorRT reads"""
    return site.again([site.input().to(FLOAT)])


def casts_uint8_with_integers(site: Site) -> bool:
    ends = {site.dtype(), numpy_type(site.attrs["to"])}
    return np.dtype(np.uint8) in ends and bool(ends & {BOOL, INT32, INT64})


def cast_through_float(site: Site) -> Results:
    """uint8 is cast by way of float32"""
    x, target = site.input(), numpy_type(site.attrs["to"])
    return (x % 256 if is_integer(site) else x).to(FLOAT).to(target)


def like_is_known(site: Site) -> bool:
    return site.dtype(1) in CARRIERS or site.dtype() in CARRIERS


def cast_like(site: Site) -> Results:
    """written as Cast"""
    if site.dtype(1) == UNKNOWN:
        raise DeclinedError("the type to cast to is not known")
    return site.input().to(site.dtype(1))


def is_floored_float(site: Site) -> bool:
    return not site.attrs.get("fmod") and site.dtype().kind in "fV"


def floored_mod(site: Site) -> Results:
    """written as the truncated remainder, moved to the divisor's sign"""
    x, y = site.input(0).to(FLOAT), site.input(1).to(FLOAT)
    passes_through = y.op("IsInf", gives=BOOL) & ~x.op("IsInf", gives=BOOL)
    rest = x.where(passes_through, x.op("Mod", y, fmod=1))
    moved = (rest + y).where(((rest < 0) ^ (y < 0)) & ~rest.equals(0), rest)
    return moved.to(site.dtype())


def bounds_are_crossed(site: Site) -> bool:
    low, high = site.known(1), site.known(2)
    return low is not None and high is not None and bool((low > high).any())


def crossed_clip(site: Site) -> Results:
    """ONNX gives the upper bound where it is below the lower one, and TensorRT the lower"""
    return site.input().at_least(site.input(1)).at_most(site.input(2))


def is_among_loops_on_rtx(site: Site) -> bool:
    return site.target.fails_on_elu_between_loops and site.context.count("Loop", "Scan", *RECURRENT) > 1


def elu_as_selu(site: Site) -> Results:
    """TensorRT-RTX's builder fails on an Elu between two loops, and takes the equal Selu"""
    return site.input().op("Selu", alpha=float(site.attrs.get("alpha", 1)), gamma=1.0)


def log_softmax(site: Site) -> Results:
    """TensorRT takes the logarithm of Softmax, which is -inf for unlikely classes"""
    axis = site.attrs.get("axis", -1 if site.context.model.opset >= 13 else 1)
    axes = [axis] if site.context.model.opset >= 13 else list(range(site.axis(axis), site.rank()))
    x = site.input().to(FLOAT) if is_half(site) else site.input()
    shifted = x - x.reduce("Max", axes, keep=True)
    return (shifted - shifted.op("Exp").reduce("Sum", axes, keep=True).op("Log")).to(site.dtype())


def mean(site: Site) -> Results:
    """written as a sum and a division, since TensorRT garbles the divisor in 16 bits"""
    count = len(site.node.inputs)
    return site.input().op("Sum", *site.inputs()[1:]) / count


def log_sum_exp(site: Site) -> Results:
    """shifted by its maximum, since classic TensorRT overflows and some releases ignore its axes"""
    axes = site.constant(1).tolist() if site.has(1) else site.attrs.get("axes")
    x = site.input().to(FLOAT) if is_half(site) else site.input()

    def over_axes(op: str, values: Term, keep: bool) -> Term:
        return values.reduce(op, axes, keep) if axes else values.op(f"Reduce{op}", keepdims=int(keep))

    keep, peak = bool(site.attrs.get("keepdims", 1)), over_axes("Max", x, True)
    shift = peak.like(0).where(peak.op("IsInf", gives=BOOL), peak)
    total = over_axes("Sum", (x - shift).op("Exp"), keep).op("Log")
    return (total + (shift if keep else over_axes("Max", shift, False))).to(site.dtype())


def reduces_nothing(site: Site) -> bool:
    return bool(site.attrs.get("noop_with_empty_axes")) and (not site.has(1) or site.fixed(0, 1) == 0)


def elementwise_step(site: Site) -> Results:
    """over no axes it still applies its elementwise step, which TensorRT leaves out"""
    x = site.input()
    if site.node.op == "ReduceSumSquare":
        return x * x
    return x.op("Log" if site.node.op == "ReduceLogSum" else "Abs")


def without_empty_axes(site: Site) -> Results:
    """this TensorRT misreads an empty list of axes"""
    if site.attrs.get("noop_with_empty_axes"):
        return site.input()
    return site.again([site.input()])


def axis_is_free(site: Site) -> bool:
    return site.context.model.opset >= 13 and site.fixed(site.attrs.get("axis", -1)) is None


def lacks_hardmax(site: Site) -> bool:
    return "Hardmax" not in site.target.operators


def hardmax(site: Site) -> Results:
    """written as a comparison with ArgMax, since TensorRT lacks it or needs a fixed axis"""
    x = site.input()
    if site.context.model.opset < 13:  # it took all axes from `axis` on for one
        rows = x.op("Flatten", axis=site.attrs.get("axis", 1))
        chosen = rows.op("ArgMax", axis=1, gives=INT64).equals(site.arange(rows.dims(1)))
        return chosen.to(site.dtype()).op("Reshape", x.shape())
    axis = site.axis(site.attrs.get("axis", -1))
    positions = site.arange(site.size(axis)).trailing(site.rank() - 1 - axis)
    return x.op("ArgMax", axis=axis, gives=INT64).equals(positions).to(site.dtype())
