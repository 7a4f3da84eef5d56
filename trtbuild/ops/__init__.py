"""What each operator is: its record, its schema, and the groups that follow from those."""

from collections.abc import Callable

from trtbuild.ops.schemas import default_axis, schema_of, type_variables
from trtbuild.ops.table import OPERATORS, Axes, Operator

__all__ = ["Axes", "default_axis", "schema_of", "type_variables"]
OWN_DOMAIN = "trtbuild"  # of the operators that the converters write where ONNX has none
_UNLISTED = Operator()


def operator(name: str) -> Operator:
    return OPERATORS.get(name, _UNLISTED)


def those(test: Callable[[Operator], object]) -> frozenset[str]:
    return frozenset(name for name, record in OPERATORS.items() if test(record))


def with_axes(*kinds: Axes) -> frozenset[str]:
    return those(lambda op: op.axes in kinds)


UNARY = with_axes(Axes.UNARY)
ELEMENTWISE = with_axes(Axes.UNARY, Axes.BROADCAST)
RESHAPES = with_axes(Axes.RESHAPED)
REDUCTIONS = with_axes(Axes.REDUCED) - {"ArgMax", "ArgMin"}
NORMALIZE_ALONG_AXES = with_axes(Axes.ALONG_ONE, Axes.FROM_ONE_ON) - {"Split", "TopK"}
RANDOM = those(lambda op: op.is_random)
QUANTIZERS = those(lambda op: op.quantizes)
QDQ = QUANTIZERS - {"DynamicQuantizeLinear"}
COMPARISONS = those(lambda op: op.compares)
LAYERS = those(lambda op: op.is_layer)
MOVERS = those(lambda op: op.moves)
# Every value that they give is one of their first input's.
COPIERS = those(lambda op: op.moves == (0,) and not op.fills)
TAKES_ANY_TYPE = those(lambda op: op.ignores_values_of == 0) | {"Cast"}
# A huge constant that only means "never" still means that after these.
CARRY_A_MASK = MOVERS | {"Add", "Cast", "Max", "Min", "Mul", "Neg", "ReduceMax", "Sub", "Sum"}
GATHERS = frozenset({"Gather", "GatherElements", "GatherND"})
SCATTERS = frozenset({"Scatter", "ScatterElements", "ScatterND"})
RECURRENT = frozenset({"GRU", "LSTM", "RNN"})
# The operator for each `reduction` of a scatter.
COMBINED_BY = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
