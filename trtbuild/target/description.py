"""One description of a backend and version. A new fact about either is one line of it.

The classic facts come from onnx-tensorrt's source for 8.6 to 10.1. A fault of 10.1 is taken to last, unless
the parser's changelog ends it. Those of TensorRT-RTX come from building with 1.7.
"""

import re
from dataclasses import dataclass
from types import MappingProxyType

CLASSIC, RTX = "tensorrt", "tensorrt-rtx"
TITLES = {CLASSIC: "TensorRT", RTX: "TensorRT-RTX"}
AMPERE = (8, 0)
Version = tuple[int, ...]


def version_of(release: str) -> Version:
    """(10, 16, 1, 11) for "10.16.1.11.post1"."""
    return tuple(int(part) for part in re.split(r"[^\d.]", release)[0].split(".") if part)


def is_release(one: str, other: str) -> bool:
    """Whether the two agree as far as both go: "10.3" is "10.3.0.26"."""
    return all(a == b for a, b in zip(version_of(one), version_of(other), strict=False))


@dataclass(frozen=True)
class _TrueOf:
    """A fact that holds for TensorRT-RTX or not, and for the classic releases in a range."""

    rtx: bool = False
    since: Version = ()
    before: Version = (1000,)
    rtx_before: Version = (1000,)

    def __get__(self, target: "Target", _: object) -> bool:
        if target.name == RTX:
            return self.rtx and target.version < self.rtx_before
        return self.since <= target.version < self.before


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ONLY_RTX, _ONLY_CLASSIC = _TrueOf(rtx=True, before=()), _TrueOf()
_IN_ALL = _names(
    """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil
    Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear
    Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gemm
    GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample HardSigmoid HardSwish
    Identity If ImageScaler InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization
    Min Mod Mul Neg NonMaxSuppression Not OneHot Or PRelu Pad ParametricSoftplus Pow QuantizeLinear RNN
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
    Reshape Resize ReverseSequence Round ScaledTanh Scan Scatter ScatterElements ScatterND Selu Shape Shrink
    Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan
    Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor"""
)
_CLASSIC = _names("NonZero RoiAlign")
_SINCE = {"CastLike": (9, 1), "Hardmax": (9, 2), "Gelu": (10,), "GroupNormalization": (10,), "Mish": (10,)}
_RTX = _names("BlackmanWindow HammingWindow HannWindow RMSNormalization RotaryEmbedding Swish")
_TYPES = _names(
    """bool int8 uint8 int32 int64 float16 bfloat16 float32 float64 float8_e4m3fn float8_e8m0fnu int4
    float4_e2m1fn"""
)
_TYPES_IN_8 = _names("bool int8 uint8 int32 int64 float16 float32 float64")


@dataclass(frozen=True)
class Target:
    name: str
    version: Version

    is_supported = _TrueOf(rtx=True, since=(8, 6))

    # Building, and what the engine then fits.
    builds_without_gpu = _ONLY_RTX  # for the GPUs that it is told, in seconds, timing no kernels
    compiles_on_load = _ONLY_RTX
    loads_in_triton = _ONLY_CLASSIC
    has_version_compatibility = _ONLY_CLASSIC
    has_dla = _ONLY_CLASSIC
    is_strongly_typed_on_dla = _TrueOf(since=(11,))
    has_same_capability_mode = _TrueOf(since=(10, 9))
    usual_gpus = ("8.0", "8.6", "8.9", "12.0", "12.1")  # of TensorRT-RTX, by compute capability
    possible_gpus = ("7.5", *usual_gpus)

    # By NVIDIA's support matrix, the one other major release that loads a version-compatible plan.
    successors = MappingProxyType({8: 10, 10: 11})
    infers_shapes_safely = _TrueOf(rtx=True, since=(10, 13))  # before, a failure is raised without the GIL
    trtexec_takes_profiles = _TrueOf(since=(9,))

    # Types and sizes.
    is_strongly_typed = _TrueOf(rtx=True, since=(10,))
    has_int64 = _TrueOf(rtx=True, since=(9,))
    has_bf16 = _TrueOf(rtx=True, since=(9,))
    takes_16_bit_scales = _TrueOf(rtx=True, since=(9,))
    takes_int8_weights = _TrueOf(rtx=True, since=(9,))
    has_fp8 = _TrueOf(rtx=True, since=(10,))
    shares_qdq_pairs = _TrueOf(rtx=True, since=(9,))
    has_data_dependent_sizes = _ONLY_CLASSIC
    ships_plugins = _ONLY_CLASSIC
    has_scatter_elements_plugin = _TrueOf(since=(10,))
    most_axes = 8
    longest_axis = (1 << 31) - 1
    largest_k = 3840
    audited_opset = 29

    # What the parser reads. `gaps.py` has the forms that follow from these.
    reads_opset_18 = _TrueOf(rtx=True, since=(10,))  # and Shape's start and end, and a scatter's reduction
    has_blocks_and_int4 = _TrueOf(rtx=True, since=(10,))
    has_group_norm_by_channel = _TrueOf(rtx=True, since=(10, 9))
    has_integer_powers = _TrueOf(rtx=True, since=(10, 12))
    has_whole_einsum = _TrueOf(rtx=True, since=(10, 12))
    takes_computed_slice_axes = _TrueOf(rtx=True, since=(10, 3))
    takes_computed_squeeze_axes = _TrueOf(rtx=True, since=(10, 7))
    binds_only_a_given_condition = _ONLY_CLASSIC
    sums_cumulatively_in_a_loop = _TrueOf(before=(10, 8))
    counts_empty_inputs = _ONLY_CLASSIC
    needs_kernel_shape = _TrueOf(before=(10, 4))
    refuses_cropping_pads = _ONLY_CLASSIC

    # What the parser takes, and the builder then fails on or builds as something else.
    fails_on_elu_between_loops = _ONLY_RTX
    fails_on_number_added_to_conv1d = _ONLY_RTX
    fails_on_nested_branches = _ONLY_RTX
    fails_on_uint8_integer_casts = _ONLY_CLASSIC
    ignores_dequantized_type = _ONLY_CLASSIC
    log_sum_exp_overflows = _ONLY_CLASSIC
    needs_score_threshold = _ONLY_CLASSIC
    places_activation_values_by_position = _ONLY_CLASSIC
    misplaces_vector_axis = _ONLY_CLASSIC
    misreads_16_bit_instance_norm = _TrueOf(before=(9,))
    misreads_grid_sample_modes = _TrueOf(rtx=True, rtx_before=(1, 7))  # reported of 11.1 and of RTX 1.5
    misreads_resize_axes = _ONLY_CLASSIC
    ranks_integers_as_floats = _TrueOf(before=(10,))
    trilu_multiplies = _TrueOf(before=(11,))

    # What the builder makes of a graph.
    adds_merged_biases_apart = _ONLY_RTX
    fuses_quantized_attention = _TrueOf(since=(10,))
    fuses_quantized_convolutions = _ONLY_CLASSIC

    # Operators.
    only_classic_builds = _names("NonMaxSuppression NonZero RoiAlign")
    lacks_in_int32 = _names("DepthToSpace MaxPool SpaceToDepth")
    takes_only_floats = _names(
        """Conv ConvTranspose Einsum Erf Gemm MatMul MaxPool PRelu ReduceL2 ReduceLogSum ReduceLogSumExp Relu
        Resize"""
    )
    takes_no_booleans = _names("Max Min ReduceMax ReduceMin ReduceProd ReduceSum")
    gives_one_output = _names("BatchNormalization LayerNormalization MaxPool")
    resize_transforms = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    # ONNX gives these a function body, and every release takes them in floating point as they are.
    needs_no_body = _names(
        """CastLike Clip DepthToSpace Elu Gemm GreaterOrEqual HardSigmoid LeakyRelu LessOrEqual LogSoftmax
        PRelu Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare Relu Selu SequenceMap
        Softmax Softplus Softsign SpaceToDepth ThresholdedRelu"""
    )

    @classmethod
    def named(cls, name: str, release: str | None) -> "Target":
        """With no release, as where nothing is installed, it is the one that is prepared for."""
        return cls(name, version_of(release or {CLASSIC: "10.0", RTX: "1.7"}[name]))

    @property
    def operators(self) -> frozenset[str]:
        if self.name == RTX:
            return _IN_ALL | _RTX | frozenset(_SINCE)
        return _IN_ALL | _CLASSIC | {op for op, since in _SINCE.items() if self.version >= since}

    @property
    def types(self) -> frozenset[str]:
        if self.is_strongly_typed:
            return _TYPES
        return _TYPES_IN_8 | _names("bfloat16 float8_e4m3fn" * self.has_bf16)

    def has_precision(self, name: str) -> bool:
        needs = {"bf16": self.has_bf16, "fp8": self.has_fp8, "int4-weights": self.has_blocks_and_int4}
        return (needs | {"int8-weights": self.takes_int8_weights}).get(name, True)

    @property
    def int4_blocks(self) -> tuple[int, ...]:
        """The best first. Classic TensorRT has kernels for 64 and 128."""
        return (64, 32, 16) if self.name == RTX else (64,)

    def unbuildable(self, narrow_type: str) -> frozenset[str]:
        """Found by building ONNX's operator tests. ConvTranspose parses, and then fails."""
        in_bf16 = " ConvTranspose GRU HardSwish LpNormalization Mish" * (narrow_type == "bfloat16")
        return _names("Celu" + in_bf16 + " InstanceNormalization" * self.misreads_16_bit_instance_norm)
