"""Forms that only some releases misread or refuse, by the source of their parsers.

The lowering rules and the last check before a build share these tests, so they cannot disagree.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from trtbuild import graph
from trtbuild.graph import Constant
from trtbuild.ops import REDUCTIONS
from trtbuild.target.form import Form

_Test = Callable[[Form], object]
_REDUCTIONS = " ".join(sorted(REDUCTIONS))
_QDQ = "QuantizeLinear DequantizeLinear"
NO_COUNT = (1 << 31) - 1  # a trip count from here on is taken for none


@dataclass(frozen=True)
class Gap:
    """`effect` follows "TensorRT". Unless `is_silent`, the parser or the builder fails on the form."""

    ops: str
    effect: str
    is_silent: bool
    test: _Test


GAPS: dict[str, list[Gap]] = {}


def _gap(ops: str, effect: str, *, is_silent: bool) -> Callable[[_Test], Gap]:
    def register(test: _Test) -> Gap:
        gap = Gap(ops, effect, is_silent, test)
        for op in ops.split():
            GAPS.setdefault(op, []).append(gap)
        return gap

    return register


_misread = functools.partial(_gap, is_silent=True)
_refused = functools.partial(_gap, is_silent=False)


def found(form: Form, *, silent: bool) -> Gap | None:
    listed = () if form.node.domain else GAPS.get(form.node.op, ())
    return next((gap for gap in listed if gap.is_silent == silent and gap.test(form)), None)


# Before TensorRT 10, the parser takes any opset and reads it as if it were 17 at most.


@_misread(_REDUCTIONS, "would not take its empty list of axes as ONNX does")
def empty_axes(form: Form) -> object:
    if form.target.reads_opset_18:
        return False
    return form.size(0, 1) == 0 if form.has(1) else form.attrs.get("noop_with_empty_axes")


@_misread(_REDUCTIONS, "would ignore its axes input, and reduce over every axis")
def axes_input(form: Form) -> object:
    return (
        not form.target.reads_opset_18 and form.has(1) and form.node.op not in ("ReduceSum", "ReduceLogSum")
    )


@_misread("Shape", "would ignore its start and end")
def part_of_shape(form: Form) -> object:
    return not form.target.reads_opset_18 and (form.attrs.get("start") or "end" in form.attrs)


@_misread("Split", "would round the parts' length down, where ONNX rounds it up")
def uneven_split(form: Form) -> object:
    if form.target.reads_opset_18 or not (parts := form.attrs.get("num_outputs")):
        return False
    length = form.size(form.attrs.get("axis", 0))
    return length is None or length % parts != 0


@_misread("Resize", "would ignore its antialiasing or its kept aspect ratio")
def resize_filter(form: Form) -> object:
    keeps_ratio = form.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    return not form.target.reads_opset_18 and (form.attrs.get("antialias") or keeps_ratio)


@_misread("LpPool", "would ignore its dilations or its ceil_mode")
def lp_pool_window(form: Form) -> object:
    is_dilated = any(step != 1 for step in form.attrs.get("dilations", ()))
    return not form.target.reads_opset_18 and (is_dilated or form.attrs.get("ceil_mode"))


@_misread("ScatterND ScatterElements", "would ignore its reduction")
def ignored_reduction(form: Form) -> object:
    return not form.target.reads_opset_18 and form.attrs.get("reduction", "none") != "none"


@_refused("Pad", "does not take its axes input")
def pad_axes(form: Form) -> object:
    return not form.target.reads_opset_18 and form.has(3)


@_refused("Pad", "has no padding that wraps")
def wrapping_pad(form: Form) -> object:
    return not form.target.reads_opset_18 and form.attrs.get("mode") == "wrap"


@_refused("Sign", "does not run it on integers")
def integer_sign(form: Form) -> object:
    return not form.target.reads_opset_18 and form.is_of("i")


# Quantization, and types.


@_misread(_QDQ, "would ignore its blocks")
def blocks(form: Form) -> object:
    return not form.target.has_blocks_and_int4 and form.attrs.get("block_size")


@_misread(_QDQ, "would read the bytes of its 16-bit scale as float32")
def narrow_scale(form: Form) -> object:
    return not form.target.takes_16_bit_scales and form.dtype(1) is not None and form.dtype(1) != "float32"


@_refused(_QDQ, "needs its zero point")
def no_zero_point(form: Form) -> object:
    return not form.target.has_blocks_and_int4 and not form.has(2)


@_misread("DequantizeLinear", "may give the scale's type, whatever output_dtype says")
def dequantized_type(form: Form) -> object:
    if not form.target.ignores_dequantized_type or not (wanted := form.attrs.get("output_dtype")):
        return False
    return form.dtype(1) is not None and form.dtype(1) != graph.numpy_type(wanted)


@_misread("InstanceNormalization", "would read its 16-bit weights as float32, under a plain trtexec")
def narrow_instance_norm(form: Form) -> object:
    return form.target.misreads_16_bit_instance_norm and form.dtype(1) == "float16"


@_refused("Pow", "does not run it on integers")
def integer_power(form: Form) -> object:
    return not form.target.has_integer_powers and (form.is_of("i") or form.is_of("iu", 1))


@_refused("Cast", "cannot cast between uint8 and integers or bool")
def uint8_cast(form: Form) -> object:
    if not form.target.fails_on_uint8_integer_casts:
        return False
    ends = {str(form.dtype()), str(graph.numpy_type(form.attrs["to"]))}
    return "uint8" in ends and ends & {"bool", "int32", "int64"}


# In TensorRT 10 too, and in later releases unless their notes say otherwise.


@_misread("GridSample", "would take its mode for 'nearest'")
def renamed_mode(form: Form) -> object:
    return form.target.misreads_grid_sample_modes and form.attrs.get("mode") in ("linear", "cubic")


@_misread("GroupNormalization", "would take its scale and bias for each channel to be for each group")
def group_norm_by_channel(form: Form) -> object:
    return not form.target.has_group_norm_by_channel and form.opset >= 21


@_misread("Resize", "would ignore its axes, or misplace them beside free sizes")
def resize_axes(form: Form) -> object:
    return form.target.misreads_resize_axes and "axes" in form.attrs


@_misread("ReduceLogSumExp", "would overflow, and may ignore its axes")
def naive_log_sum_exp(form: Form) -> object:
    is_idle = form.attrs.get("noop_with_empty_axes") and (not form.has(1) or form.size(0, 1) == 0)
    return form.target.log_sum_exp_overflows and not is_idle and not form.is_of("iu")


@_misread("Trilu", "would clear values by multiplying them by 0, which turns an infinite mask into NaN")
def multiplying_trilu(form: Form) -> object:
    return form.target.trilu_multiplies and form.is_of("fVb")


@_misread("NonMaxSuppression", "would drop the boxes that score 0 or less, since it names no threshold")
def no_score_threshold(form: Form) -> object:
    return form.target.needs_score_threshold and not form.has(4)


@_misread("RoiAlign", "would take its sampling_ratio for 1, where ONNX's default is 0")
def no_sampling_ratio(form: Form) -> object:
    return "RoiAlign" in form.target.operators and "sampling_ratio" not in form.attrs


@_misread("MatMul", "would drop the wrong axis after multiplying a vector by a batch of matrices")
def vector_by_batch(form: Form) -> object:
    return form.target.misplaces_vector_axis and (form.rank(1) or 0) > 2 and form.rank(0) == 1


@_misread("ScatterElements", "would hand it to a plugin that takes no negative index and no partial row")
def beyond_scatter_plugin(form: Form) -> object:
    if not form.target.has_scatter_elements_plugin or form.attrs.get("reduction", "none") == "none":
        return False
    return not (suits_scatter_plugin(form) and _counts_from_front(form))


def suits_scatter_plugin(form: Form) -> bool:
    """It steps through the table by the sizes of the updates."""
    table, updates = form.shape(0), form.shape(2)
    if not table or not updates or len(table) != len(updates) or form.attrs["reduction"] == "mean":
        return False
    others = set(range(len(table))) - {form.attrs.get("axis", 0) % len(table)}
    return all(table[axis] is not None and table[axis] == updates[axis] for axis in others)


def _counts_from_front(form: Form) -> bool:
    indices = form.node.inputs[1]
    if form.dtype(1) != "int64":
        return False
    if isinstance(indices, Constant):
        return bool((indices.values >= 0).all())
    maker = indices.producer
    return maker is not None and maker.is_op("Mod") and not maker.attrs.get("fmod")


@_misread("Scan", "would count its negative axes back from 8, not from the rank")
def negative_scan_axes(form: Form) -> object:
    axes = (*form.attrs.get("scan_input_axes", ()), *form.attrs.get("scan_output_axes", ()))
    return min(axes, default=0) < 0


@_refused("ScatterElements", "allows no more updates along the axis than the data has places")
def more_updates_than_places(form: Form) -> object:
    table, updates = (form.size(form.attrs.get("axis", 0), index) for index in (0, 2))
    if table is None or updates is None or form.attrs.get("reduction", "none") != "none":
        return False
    return (form.analysis().bounds(updates - table)[1] or 0) > 0


@_refused("Pad", "does not take constant pads that are negative")
def cropping_pad(form: Form) -> object:
    return form.target.refuses_cropping_pads and (pads := form.constant(1)) is not None and (pads < 0).any()


@_refused("Conv", "needs its kernel_shape, since its weights or its bias are computed")
def no_kernel_shape(form: Form) -> object:
    return lacks_kernel_shape(form) and (form.is_computed(1) or form.is_computed(2))


def lacks_kernel_shape(form: Form) -> bool:
    return form.target.needs_kernel_shape and "kernel_shape" not in form.attrs


@_refused(
    f"Clip Conv ConvTranspose Dropout Gemm LayerNormalization Slice Split Squeeze Trilu {_QDQ}",
    "takes an input that is left out by an empty name for one that is given",
)
def empty_last_input(form: Form) -> object:
    return form.target.counts_empty_inputs and form.node.inputs and not form.node.inputs[-1].name


@_refused("Slice", "needs its axes beside its steps")
def steps_without_axes(form: Form) -> object:
    return form.target.counts_empty_inputs and form.has(4) and not form.has(3)


@_refused("Loop", "gives its body no condition or no step number, unless the Loop itself has one")
def unbound_body_input(form: Form) -> object:
    return unbound_body_inputs(form)


def unbound_body_inputs(form: Form) -> list[int]:
    body, count = form.attrs["body"], form.constant(0)
    given = (
        form.has(0) and (count is None or not (count >= NO_COUNT).any()),
        form.has(1) or not form.target.binds_only_a_given_condition,
    )
    return [
        index
        for index, (tensor, is_given) in enumerate(zip(body.inputs, given, strict=False))
        if not is_given and (tensor.outputs or tensor in body.outputs)
    ]


@_refused("Einsum", "takes no diagonal, no broadcast and, before release 10, no third operand")
def compound_einsum(form: Form) -> object:
    terms = "".join(form.attrs.get("equation", "").split()).partition("->")[0].split(",")
    if form.target.has_whole_einsum or any("." in term for term in terms):
        return False
    if any(len(set(term)) < len(term) for term in terms) or (
        len(terms) > 2 and not form.target.reads_opset_18
    ):
        return True
    ones: dict[str, set[bool]] = {}
    for index, term in enumerate(terms):
        for label, size in zip(term, form.shape(index) or (), strict=False):
            ones.setdefault(label, set()).add(size == 1)
    return any(len(answers) > 1 for answers in ones.values())
