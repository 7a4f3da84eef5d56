"""Which rule lowers which operator, and when."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from trtbuild.errors import ModelError
from trtbuild.ops import OWN_DOMAIN
from trtbuild.passes.lowering import (
    arithmetic,
    attention,
    bits,
    convolution,
    defaults,
    einsum,
    features,
    functions,
    grid_sample,
    integer_products,
    linear,
    matrices,
    movement,
    outputs,
    pooling,
    qlinear,
    quantize,
    ranking,
    recurrent,
    resize,
    running,
    sampling,
    scatter,
    signal,
    spelling,
    suppression,
    transposed,
    trees,
)
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.target import gaps

_MICROSOFT, _ML = "com.microsoft", "ai.onnx.ml"


def _any_form(site: Site) -> bool:
    return True


@dataclass(frozen=True)
class Rule:
    """`rewrite` builds the replacement, and its docstring is the reason in the report.

    `when` picks the forms that the rule is for; a node in no such form costs no question to the parser.
    `opset` is the least that the replacement needs.
    """

    name: str
    ops: str
    rewrite: Callable[[Site], Results]
    when: Callable[[Site], bool] = _any_form
    domain: str = ""
    opset: int = 13
    is_misread: bool = False  # the parser takes the form, and builds something else


def _insisting(rewrite: Callable[[Site], Results]) -> Callable[[Site], Results]:
    @functools.wraps(rewrite)
    def rewrite_or_fail(site: Site) -> Results:
        try:
            return rewrite(site)
        except DeclinedError as error:
            raise ModelError(
                f"{site.node.label}: TensorRT would build this form as something else, and it cannot be "
                f"replaced: {error}.",
                "Change that in the model, or cut the graph around the node (model.inputs, model.outputs).",
            ) from error

    return rewrite_or_fail


def _closing(name: str, gap: gaps.Gap, rewrite: Callable[[Site], Results], opset: int = 11) -> Rule:
    return Rule(name, gap.ops, rewrite, lambda site: bool(gap.test(site.form)), opset=opset)


OLDER_OPSET = "older-opset"
_CHANGED_IN_29 = "HammingWindow MeanVarianceNormalization"
_POOLS = "MaxPool AveragePool LpPool"
_ALONG_AN_AXIS = "Softmax Hardmax TopK ArgMax ArgMin"
_BITWISE = "BitwiseAnd BitwiseOr BitwiseXor BitShift"
_QDQ = "QuantizeLinear DequantizeLinear"
_MAPPED_SUMS = "ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare"
_NO_INTEGERS = "MatMul Gemm Einsum Erf ReduceL2 ReduceLogSum ReduceLogSumExp"
_OPTIONAL_OUTPUTS = "MaxPool Dropout LayerNormalization LSTM GRU RNN Attention SoftmaxCrossEntropyLoss"
_QLINEAR_UNARY = "QLinearSigmoid QLinearLeakyRelu QLinearAveragePool QLinearGlobalAveragePool"

# The parser takes these, and the engine would compute something else. If a rule declines, the build stops.
_MISREAD = (
    Rule("attention", "Attention", functions.expand, attention.is_misread),
    Rule("batch-first", "LSTM GRU RNN", movement.time_first, movement.is_batch_first),
    Rule("clip", "Clip", arithmetic.crossed_clip, arithmetic.bounds_are_crossed),
    Rule("conv-transpose", "ConvTranspose", transposed.explicit_padding, transposed.is_misread, opset=12),
    Rule("defaults", defaults.OPERATORS, defaults.name_attributes, defaults.omits_attribute, opset=11),
    _closing("defaults", gaps.no_score_threshold, defaults.name_threshold),
    Rule("empty-reduction", _MAPPED_SUMS, arithmetic.elementwise_step, arithmetic.reduces_nothing),
    Rule("gemm-bias", "Gemm", linear.drop_bias, linear.scales_bias_by_zero, opset=11),
    Rule("group-norm", "GroupNormalization", outputs.single_group_norm, outputs.has_one_group),
    _closing("log-sum-exp", gaps.naive_log_sum_exp, arithmetic.log_sum_exp),
    Rule("mean", "Mean", arithmetic.mean, opset=11),
    Rule("negative-pads", "Pad", movement.crop_then_pad, movement.crops_and_mirrors, opset=11),
    Rule("negative-pads", "Pad", movement.crop_then_wrap, movement.may_crop_and_wrap),
    Rule("newer-definition", _CHANGED_IN_29, functions.expand, functions.has_newer_definition),
    Rule("pooling", _POOLS, pooling.pool, pooling.rounds_up_differently),
    Rule("pooling", "GlobalLpPool", pooling.global_lp_pool, pooling.has_odd_power, opset=11),
    Rule("resampling", "Resize", resize.resize, resize.is_shifted_for_tensorflow, opset=12),
    Rule("resampling", "Resize", resize.resize, resize.scale_is_not_the_ratio),
    Rule("space-to-depth", "SpaceToDepth", movement.space_to_depth, movement.is_column_row_depth),
    _closing("trilu", gaps.multiplying_trilu, movement.triangle, opset=13),
)  # fmt: skip

# For the releases that misread or refuse these. What a rule leaves of a misread form, `leftovers` stops.
_BY_RELEASE = (
    _closing("spelling", gaps.empty_last_input, spelling.drop_empty_inputs),
    _closing("spelling", gaps.part_of_shape, spelling.sliced_shape),
    _closing("spelling", gaps.uneven_split, spelling.split_by_lengths),
    _closing("spelling", gaps.negative_scan_axes, spelling.scan_axes_from_front),
    _closing("spelling", gaps.unbound_body_input, spelling.bind_body_inputs),
    Rule("spelling", "Conv", spelling.name_kernel_shape, spelling.lacks_kernel_shape, opset=11),
    _closing("resampling", gaps.resize_filter, resize.resize),
    _closing("spelling", gaps.resize_axes, spelling.resize_every_axis),
    _closing("resampling", gaps.resize_axes, resize.resize),
    _closing("negative-pads", gaps.cropping_pad, movement.crop_then_pad),
    _closing("spelling", gaps.pad_axes, spelling.pad_every_axis),
    _closing("wrapping-pad", gaps.wrapping_pad, movement.wrap_by_gathering),
    _closing("einsum", gaps.compound_einsum, einsum.in_pairs),
    _closing("empty-reduction", gaps.empty_axes, arithmetic.without_empty_axes),
    Rule("grid-sample", "GridSample", grid_sample.default_mode, grid_sample.names_linear_mode),
    Rule("grid-sample", "GridSample", grid_sample.gathered, grid_sample.has_misread_cubic_mode),
    Rule("group-norm", "GroupNormalization", outputs.group_norm, outputs.group_norm_is_too_new),
    _closing("in-float32", gaps.narrow_instance_norm, arithmetic.in_float32),
    Rule("in-float32", "IsInf", arithmetic.is_inf_in_float32, arithmetic.is_half_before_opset_20),
    Rule("in-int32", _BITWISE, bits.in_int32, bits.is_wider_than_the_backend),
    _closing("integer-math", gaps.integer_power, arithmetic.integer_power),
    _closing("integer-math", gaps.integer_sign, arithmetic.integer_sign),
    _closing("pooling", gaps.lp_pool_window, pooling.pool),
    Rule("qdq", _QDQ, quantize.in_full, quantize.is_abridged_for_old_parser),
    _closing("scatter-length", gaps.more_updates_than_places, scatter.into_longer_table),
    _closing("slice-axes", gaps.steps_without_axes, movement.name_slice_axes),
    _closing("vector-matmul", gaps.vector_by_batch, linear.vector_matmul),
)  # fmt: skip

# The parser takes these too. Left as they are, most would fail in the builder or lose range.
UNSOUND = (
    *(replace(rule, rewrite=_insisting(rule.rewrite), is_misread=True) for rule in _MISREAD),
    Rule("attention", "Attention", functions.expand, attention.has_no_fused_kernel),
    Rule("attention", "Attention", attention.guard_hidden_rows, attention.may_hide_a_row),
    Rule("conv1d", "Conv", convolution.as_planar, convolution.is_line_plus_a_number, opset=11),
    Rule("elu", "Elu", arithmetic.elu_as_selu, arithmetic.is_among_loops_on_rtx, opset=11),
    Rule("hardmax", "Hardmax", arithmetic.hardmax, arithmetic.axis_is_free),
    Rule("log-softmax", "LogSoftmax", arithmetic.log_softmax, opset=11),
    Rule("qdq", "DequantizeLinear", quantize.centred_to_int8, quantize.is_centred_uint8, opset=11),
    Rule("qdq", _QDQ, quantize.in_arithmetic, quantize.is_not_native),
    Rule("qdq", _QDQ, quantize.name_axis, quantize.lacks_default_axis),
    _closing("qdq", gaps.dequantized_type, quantize.cast_result, opset=13),
    Rule("recurrent", "LSTM GRU RNN", recurrent.written_out, recurrent.is_unusual),
    Rule("recurrent", "LSTM GRU RNN", recurrent.clear_idle_states, recurrent.may_return_its_start, opset=11),
    Rule("resampling", "Resize", resize.resize, resize.resizes_outer_axis),
    Rule("resampling", "Resize", resize.resize, resize.is_not_float),
    Rule("scatter-reduction", "ScatterND ScatterElements", scatter.scatter, scatter.needs_missing_plugin),
    _closing("scatter-reduction", gaps.beyond_scatter_plugin, scatter.count_from_front),
    Rule("squeeze", "Squeeze", movement.squeeze, movement.squeezes_by_size, opset=11),
    Rule("top-k", "TopK", ranking.top_k, ranking.is_over_limit),
    Rule("batch-norm", "BatchNormalization", outputs.training_batch_norm, outputs.is_training, opset=11),
    _closing("uint8-cast", gaps.uint8_cast, arithmetic.cast_through_float),
    *_BY_RELEASE,
)  # fmt: skip

# No TensorRT has these, so there is nothing to ask.
MISSING = (
    Rule("unused-outputs", _OPTIONAL_OUTPUTS, outputs.drop_unused, outputs.has_unused_tail, opset=11),
    Rule("slice-axes", "Slice", movement.name_slice_axes, movement.slices_leading_axes, opset=11),
    Rule("integer-types", "CastLike", arithmetic.cast_like, arithmetic.like_is_known),
    Rule("linear-system", "Inverse", matrices.inverse, domain=_MICROSOFT),
    Rule("linear-system", "Solve", matrices.solve, domain=OWN_DOMAIN),
    Rule("suppression", "Suppress", suppression.in_rounds, domain=OWN_DOMAIN),
    Rule("running", "Running", running.running, domain=OWN_DOMAIN),
    Rule("sorted-search", "SearchSorted", running.search_sorted, domain=OWN_DOMAIN),
    Rule("quantized", "DynamicQuantizeLinear", quantize.dynamic_quantize),
    Rule("quantized", "ConvInteger", integer_products.conv_integer),
    Rule("quantized", "MatMulInteger", integer_products.matmul_integer),
    Rule("quantized", "QLinearConv", integer_products.qlinear_conv),
    Rule("quantized", "QLinearMatMul", integer_products.qlinear_matmul),
    Rule("quantized", "QLinearConv", integer_products.qlinear_conv, domain=_MICROSOFT),
    Rule("quantized", "QGemm", integer_products.qgemm, domain=_MICROSOFT),
    Rule("quantized", "DynamicQuantizeMatMul", integer_products.dynamic_quantize_matmul, domain=_MICROSOFT),
    Rule("quantized", "DynamicQuantizeLSTM", recurrent.written_out, domain=_MICROSOFT),
    Rule("quantized", "MatMulIntegerToFloat", integer_products.matmul_integer_to_float, domain=_MICROSOFT),
    Rule("quantized", "QAttention", integer_products.qattention, domain=_MICROSOFT),
    Rule("quantized", "QEmbedLayerNormalization", qlinear.embed_layer_norm, domain=_MICROSOFT),
    Rule("quantized", "MatMulNBits", qlinear.matmul_n_bits, domain=_MICROSOFT, opset=21),
    Rule("quantized", "QLinearAdd QLinearMul", qlinear.binary, domain=_MICROSOFT),
    Rule("quantized", _QLINEAR_UNARY, qlinear.unary, domain=_MICROSOFT),
    Rule("quantized", "QLinearSoftmax", qlinear.softmax, domain=_MICROSOFT),
    Rule("quantized", "QLinearConcat", qlinear.concat, domain=_MICROSOFT),
    Rule("quantized", "QLinearWhere", qlinear.where, domain=_MICROSOFT),
    Rule("quantized", _QDQ, qlinear.standard, domain=_MICROSOFT, opset=21),
)  # fmt: skip

# These apply only to a node that the parser refuses.
REFUSED = (
    Rule("affine-grid", "AffineGrid", sampling.affine_grid),
    Rule("bitwise", "BitwiseAnd BitwiseOr BitwiseXor", bits.bitwise),
    Rule("bitwise", "BitwiseNot", bits.bitwise_not),
    Rule("bitwise", "BitShift", bits.shift),
    Rule("bitwise", "BitCast", bits.bit_cast),
    Rule("bool-reduction", "ReduceMax ReduceMin", arithmetic.bool_as_integers, arithmetic.is_bool),
    Rule("cast-like", "CastLike", arithmetic.cast_like),
    Rule("col2im", "Col2Im", pooling.col2im),
    Rule("compress", "Compress", movement.compress, opset=11),
    Rule("cumulative-product", "CumProd", running.cumulative_product),
    Rule("deform-conv", "DeformConv", sampling.deform_conv),
    Rule("determinant", "Det", matrices.determinant),
    Rule("dropout", "Dropout", outputs.dropout, outputs.dropout_has_extras),
    Rule("eye-like", "EyeLike", movement.eye_like),
    Rule("features", "TfIdfVectorizer", features.tf_idf),
    Rule("features", "ArrayFeatureExtractor", features.extract, domain=_ML),
    Rule("features", "Binarizer", features.binarize, domain=_ML),
    Rule("features", "Scaler", features.scale, domain=_ML),
    Rule("float-mod", "Mod", arithmetic.floored_mod, arithmetic.is_floored_float),
    Rule("fourier", "DFT", signal.dft),
    Rule("fourier", "STFT", signal.stft),
    Rule("gemm-rank", "Gemm", linear.gemm_as_matmul, linear.is_not_a_matrix),
    Rule("grid-sample", "GridSample", grid_sample.gathered, grid_sample.is_not_planar),
    Rule("hardmax", "Hardmax", arithmetic.hardmax, arithmetic.lacks_hardmax, opset=11),
    Rule("in-float32", _NO_INTEGERS, arithmetic.in_float32, arithmetic.is_integer, opset=11),
    Rule("in-float32", "Celu Range Mish", arithmetic.in_float32, arithmetic.is_half, opset=11),
    Rule("einsum", "Einsum", einsum.spelt_out, einsum.is_unusual, opset=11),
    Rule("integer-relu", "Relu PRelu", arithmetic.integer_relu, arithmetic.is_integer),
    Rule("layer-norm", "LayerNormalization", outputs.layer_norm_statistics, outputs.gives_statistics),
    Rule("lrn", "LRN", outputs.lrn, outputs.lrn_is_unusual),
    Rule("pooling", _POOLS, pooling.pool, pooling.is_unusual),
    Rule("pooling", "MaxUnpool", pooling.unpool),
    Rule("resampling", "Resize", resize.resize, resize.is_unusual),
    Rule("roi-align", "RoiAlign", sampling.roi_align),
    Rule("scatter-reduction", "ScatterND ScatterElements", scatter.scatter, scatter.has_reduction),
    Rule("tensor-scatter", "TensorScatter", scatter.tensor_scatter),
    Rule("trees", "TreeEnsemble", trees.tree_ensemble, domain=_ML),
    Rule("uint8-cast", "Cast", arithmetic.cast_through_float, arithmetic.casts_uint8_with_integers, opset=11),
    Rule("vector-axis", _ALONG_AN_AXIS, linear.as_one_row, linear.is_a_vector, opset=11),
    Rule("vector-matmul", "MatMul", linear.vector_matmul, linear.has_vector, opset=11),
)  # fmt: skip

# Last, for any refused operator that has a body. The body says which opset it needs.
FUNCTION_BODY = Rule("function-body", "", functions.expand, opset=11)
