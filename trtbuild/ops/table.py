"""One record for each operator that trtbuild reasons about. An operator stands in one row."""

from dataclasses import dataclass
from enum import Enum, auto

EVERY_INPUT = range(1 << 31)


class Axes(Enum):
    """What an operator does to the axes of its first input."""

    OTHER = auto()
    UNARY = auto()  # each element is computed from one element of one input
    BROADCAST = auto()  # or from one element of each input
    KEPT = auto()  # as UNARY, with further inputs that are settings
    ALONG_ONE = auto()  # it works along `axis`
    FROM_ONE_ON = auto()  # it works along `axis` and those after it
    REDUCED = auto()
    RESHAPED = auto()  # the elements keep their order
    WINDOWS = auto()  # a window slides over each sample
    PER_SAMPLE = auto()  # it keeps the first axis, and treats each entry of that alone


@dataclass(frozen=True)
class Operator:
    """Numbers are positions of inputs. What ONNX's schemas say is not repeated here."""

    axes: Axes = Axes.OTHER
    keeps_shape: bool = False  # true of all that are UNARY, without saying so
    moves: range | tuple[int, ...] = ()  # its results are values of these inputs, unchanged
    fills: bool = False  # or else a constant
    repeats: bool = False  # its result may be longer than its inputs, by any factor
    sizes: tuple[int, ...] = ()  # their values decide the shape of its result
    coordinates: tuple[int, ...] = ()  # floats that are positions or scales, and so need all their bits
    ignores_values_of: int | None = None  # only its shape or type matters
    typed_by: str = ""  # the attribute that sets its result's type
    grows: bool = False  # its results can be far larger than its operands
    orders: bool = False  # it asks which of its operands is greater
    compares: bool = False  # it gives booleans for numbers
    squares: bool = False  # on the way to a norm, which needs FP32's range
    is_layer: bool = False  # its work is multiplying and adding
    is_random: bool = False
    is_sized_by_data: bool = False
    quantizes: bool = False
    can_narrow: bool = True  # to a 16-bit type that its schema allows


_UNARY, _BROADCAST = Axes.UNARY, Axes.BROADCAST
_ROWS = {
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Floor Gelu HardSigmoid
    HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""": Operator(_UNARY),
    "Exp Expm1": Operator(_UNARY, grows=True),
    "Cast": Operator(_UNARY, typed_by="to"),
    "Identity": Operator(_UNARY, moves=(0,)),

    "And BitwiseAnd BitwiseOr BitwiseXor Div Mean Mod Or Xor": Operator(_BROADCAST),
    "Add BitShift Mul Pow PRelu Sub Sum": Operator(_BROADCAST, grows=True),
    "Clip Max Min": Operator(_BROADCAST, orders=True),
    "Greater GreaterOrEqual Less LessOrEqual": Operator(_BROADCAST, orders=True, compares=True),
    "Equal": Operator(_BROADCAST, compares=True),
    "Where": Operator(_BROADCAST, moves=(1, 2)),

    "CastLike": Operator(Axes.KEPT, ignores_values_of=1, can_narrow=False),
    "Dropout": Operator(Axes.KEPT, is_random=True),
    "DequantizeLinear QuantizeLinear": Operator(Axes.KEPT, quantizes=True, can_narrow=False),
    "DynamicQuantizeLinear": Operator(quantizes=True),
    "BitCast": Operator(keeps_shape=True, can_narrow=False),
    "RegexFullMatch": Operator(keeps_shape=True),

    "Flatten Squeeze Unsqueeze": Operator(Axes.RESHAPED, moves=(0,)),
    "Reshape": Operator(Axes.RESHAPED, moves=(0,), sizes=(1,)),
    "Gather GatherElements GatherND Transpose": Operator(moves=(0,)),
    "DepthToSpace SpaceToDepth": Operator(Axes.PER_SAMPLE, moves=(0,)),
    "Expand Tile": Operator(moves=(0,), repeats=True, sizes=(1,)),
    "Slice": Operator(moves=(0,), sizes=(1, 2, 3, 4)),
    "Split": Operator(Axes.ALONG_ONE, moves=(0,), sizes=(1,)),
    "Concat": Operator(moves=EVERY_INPUT),
    "Pad": Operator(moves=(0, 2), fills=True, sizes=(1,)),
    "Trilu": Operator(moves=(0,), fills=True),

    "ReduceLogSum ReduceLogSumExp ReduceMean": Operator(Axes.REDUCED),
    "ReduceL1 ReduceProd ReduceSum": Operator(Axes.REDUCED, grows=True),
    "ReduceL2": Operator(Axes.REDUCED, squares=True),
    "ReduceSumSquare": Operator(Axes.REDUCED, grows=True, squares=True),
    "ArgMax ArgMin ReduceMax ReduceMin": Operator(Axes.REDUCED, orders=True),
    "CumProd CumSum": Operator(grows=True),
    "TopK": Operator(Axes.ALONG_ONE, sizes=(1,), orders=True),
    "Hardmax LogSoftmax Softmax": Operator(Axes.ALONG_ONE, keeps_shape=True),

    "LpNormalization": Operator(Axes.ALONG_ONE, keeps_shape=True, squares=True),
    "LayerNormalization RMSNormalization": Operator(Axes.FROM_ONE_ON, squares=True),
    "SimplifiedLayerNormalization": Operator(Axes.FROM_ONE_ON),
    "GroupNormalization InstanceNormalization": Operator(Axes.PER_SAMPLE, squares=True),
    "LRN": Operator(Axes.PER_SAMPLE, keeps_shape=True, squares=True),
    "MeanVarianceNormalization": Operator(keeps_shape=True, squares=True),
    "BatchNormalization FusedConv GlobalAveragePool GlobalLpPool GlobalMaxPool": Operator(Axes.PER_SAMPLE),

    "Conv ConvTranspose": Operator(Axes.WINDOWS, grows=True, is_layer=True),
    "AveragePool ConvInteger DeformConv LpPool MaxPool QLinearConv": Operator(Axes.WINDOWS),
    "Einsum Gemm MatMul": Operator(grows=True, is_layer=True),
    "Attention GRU LSTM RNN": Operator(is_layer=True),

    "Resize": Operator(repeats=True, sizes=(2, 3), coordinates=(1, 2)),
    "Upsample": Operator(coordinates=(1,)),
    "AffineGrid": Operator(coordinates=(0,), can_narrow=False),
    "GridSample MaxRoiPool RoiAlign": Operator(coordinates=(1,), can_narrow=False),
    "Compress NonMaxSuppression NonZero Unique": Operator(is_sized_by_data=True),

    "Shape Size": Operator(ignores_values_of=0),
    "ConstantOfShape": Operator(repeats=True, sizes=(0,), typed_by="value"),
    "Range": Operator(repeats=True, sizes=(0, 1, 2), coordinates=(0, 1, 2), can_narrow=False),
    "OneHot": Operator(sizes=(1,), coordinates=(0, 1)),
    "BlackmanWindow HammingWindow HannWindow": Operator(sizes=(0,)),
    "MelWeightMatrix": Operator(sizes=(0, 1)),
    "EyeLike": Operator(keeps_shape=True, ignores_values_of=0, typed_by="dtype"),
    "RandomNormal RandomUniform": Operator(is_random=True, typed_by="dtype"),
    "RandomNormalLike RandomUniformLike": Operator(
        keeps_shape=True, ignores_values_of=0, typed_by="dtype", is_random=True
    ),
    "Bernoulli": Operator(keeps_shape=True, is_random=True),
    "Multinomial": Operator(is_random=True),
}  # fmt: skip
OPERATORS = {name: record for row, record in _ROWS.items() for name in row.split()}
