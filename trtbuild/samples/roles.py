"""What the graph does with each input, which says what values it can take."""

from collections.abc import Callable, Sequence
from enum import Enum

from trtbuild.graph import Model, Node, Tensor, Variable, all_nodes, numpy_type
from trtbuild.ops import COMPARISONS, ELEMENTWISE, GATHERS, RECURRENT, operator
from trtbuild.samples import contents, flow
from trtbuild.samples.flow import MOVES_VALUES, TAKES_INDICES, arrivals, dependents, uses
from trtbuild.shapes import Analysis

ShapeOf = Callable[[Tensor], Sequence[object] | None]

_INDEX_LIMIT, _ROLE = "trtbuild.index_limit.", "trtbuild.integer_role."

_KEEPS_SIGN = MOVES_VALUES | {"Add", "Div", "Mul", "ReduceMean", "ReduceSum"}
# These take any integer in any input. Elsewhere it is a size or a position, and a wrong one can be unsafe.
_TAKES_ANY_NUMBER = ELEMENTWISE - {"And", "BitShift", "Mean", "Or", "Pow", "Xor"} | {
    "Concat",
    "Einsum",
    "Gemm",
    "MatMul",
}
_GIVES_NO_NUMBER = COMPARISONS | {"ArgMax", "ArgMin", "NonZero", "OneHot", "Shape", "Size"}


class Role(str, Enum):
    """Of an integer input that indexes no table. The later of two that fit stands."""

    INTEGER = "integer"  # arithmetic that stays in integers
    REAL = "real"  # it becomes a float, as a timestep does
    COUNT = "count"  # it tells a Loop when to stop
    POSITION = "position"  # a size, a length or an offset


def must_be_positive(tensor: Variable) -> bool:
    return any(node.op in ("Log", "Sqrt") for node, _ in uses(tensor, _KEEPS_SIGN))


def is_a_divisor(tensor: Variable) -> bool:
    return any(node.op in ("Div", "Mod") and position for node, position in uses(tensor, MOVES_VALUES))


def is_a_length(tensor: Variable) -> bool:
    steps_an_rnn = any(node.op in RECURRENT for node, _ in uses(tensor, MOVES_VALUES))
    return steps_an_rnn or "len" in tensor.name.lower()


def remember(model: Model, analyse: Callable[[], Analysis]) -> None:
    """Note in the model's metadata what its inputs are for, since lowering can hide that."""
    notes = model.header.metadata_props
    for stale in [entry for entry in notes if entry.key.startswith((_INDEX_LIMIT, _ROLE))]:
        notes.remove(stale)
    for tensor in [x for x in model.graph.inputs if x.dtype is not None and x.dtype.kind in "iu"]:
        if rows := _index_limit(tensor, lambda each: analyse().shape(each)):
            notes.add(key=_INDEX_LIMIT + tensor.name, value=str(rows))
        else:
            notes.add(key=_ROLE + tensor.name, value=_role(model, tensor).value)
    found = {x.name: contents.recognized(model, analyse(), x) for x in model.graph.inputs}
    contents.write_notes(model, {name: each for name, each in found.items() if each})


def _noted(model: Model, key: str) -> str | None:
    return next((entry.value for entry in model.header.metadata_props if entry.key == key), None)


def index_limit(model: Model, tensor: Variable) -> int | None:
    """How many values the tensor may take, if it indexes tables."""
    if noted := _noted(model, _INDEX_LIMIT + tensor.name):
        return int(noted)
    # A fused operator shows its table only once it is expanded.
    may_index = _noted(model, _ROLE + tensor.name) in (None, Role.POSITION)
    return _index_limit(tensor, lambda each: each.shape) if may_index else None


def role(model: Model, tensor: Variable) -> Role:
    noted = _noted(model, _ROLE + tensor.name)
    return Role(noted) if noted else _role(model, tensor)


def _index_limit(tensor: Variable, shape_of: ShapeOf) -> int | None:
    sizes = [size for node in flow.lookups(tensor) for size in flow.indexed_sizes(node, tensor, shape_of)]
    if not sizes:
        return None
    rows = min(max(size, 1) if isinstance(size, int) else 1 for size in sizes)
    shifted = any(node.op == "Add" for node, _ in uses(tensor, MOVES_VALUES))
    return (rows + 1) // 2 if shifted else rows


def _role(model: Model, tensor: Variable) -> Role:
    found = {Role.INTEGER}
    if counted_loops(model, tensor):
        found.add(Role.COUNT)
    for node, position in _as_integers(tensor):
        if _makes_a_float(node):
            found.add(Role.REAL)
        elif not _takes_any_number(node, position):
            found.add(Role.POSITION)
    return max(found, key=list(Role).index)


def _makes_a_float(node: Node) -> bool:
    return node.is_op("CastLike") or (node.is_op("Cast") and "float" in numpy_type(node.attrs["to"]).name)


def _takes_any_number(node: Node, position: int) -> bool:
    if node.domain or 0 in operator(node.op).sizes:
        return False
    checks_its_indices = node.op in GATHERS
    is_a_value = node.op in ("Loop", "Scan") or (position == 2 and node.op.startswith(("Scatter", "Pad")))
    return position == 0 or node.op in _TAKES_ANY_NUMBER or checks_its_indices or is_a_value


def _as_integers(tensor: Tensor) -> list[tuple[Node, int]]:
    """Every reader of the values, or of integers that are computed from them."""

    def onward(node: Node, position: int) -> Sequence[Tensor]:
        if node.is_op("Loop"):
            return node.bodies[0].inputs[position : position + 1]
        stops = (
            node.op in _GIVES_NO_NUMBER
            or _makes_a_float(node)
            or (position == 1 and node.op in TAKES_INDICES)
        )
        return node.outputs if _takes_any_number(node, position) and not stops else ()

    return arrivals(tensor, onward)


def casts_to_float(tensor: Variable) -> list[Node]:
    return [node for node, _ in _as_integers(tensor) if _makes_a_float(node)]


def counted_loops(model: Model, tensor: Variable) -> list[Node]:
    """The Loops whose count or condition depends on the tensor's values."""
    loops = [node for node in all_nodes(model.graph) if node.is_op("Loop")]
    reached = dependents(model, [tensor]) if loops else set()
    return [node for node in loops if not reached.isdisjoint([*node.inputs[:2], node.bodies[0].outputs[0]])]
