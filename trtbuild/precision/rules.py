"""Nodes that stay in FP32 for what they are, whatever the data. Each rule maps node names to the reason."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from trtbuild import graph
from trtbuild.graph import Constant, DType, Model, Node, Tensor, Variable
from trtbuild.ops import LAYERS, MOVERS, operator
from trtbuild.precision.operators import is_fp32, ports
from trtbuild.shapes import notes
from trtbuild.target import Target
from trtbuild.walk import reach

Reasons = dict[str, str]
ARITHMETIC = MOVERS | {
    "Abs", "Add", "Cast", "Ceil", "Clip", "CumSum", "Div", "Exp", "Floor", "Log", "Max", "Min", "Mod",
    "Mul", "Neg", "Pow", "Reciprocal", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
    "Round", "Sqrt", "Sub",
}  # fmt: skip
_SUMS = {"GlobalAveragePool", "ReduceMean", "ReduceSum"}
_BEFORE_DIVISION = MOVERS | {"Add", "Cast", "Clip", "Max", "Pow", "Sqrt"}
_TABLE_ELEMENTS = 4096  # a larger float constant is a weight, not a factor in a size


def structural(model: Model, dtype: DType, target: Target) -> Reasons:
    nodes = list(graph.all_nodes(model.graph))
    found = {
        "it normalizes, and squares need FP32's range": _normalizations(nodes),
        "it computes indices, whole numbers, coordinates or Resize scales": upstream(
            _indices(nodes), ARITHMETIC
        ),
        "it prepares frames, or decides which boxes are kept": _noted_as_wide(model, nodes),
        "it is arithmetic on shapes": _shape_arithmetic(nodes),
        f"TensorRT cannot build it in {dtype.name}": (
            n for n in nodes if n.op in target.unbuildable(dtype.name)
        ),
    }
    return {node.name: reason for reason, matches in found.items() for node in matches}


def _noted_as_wide(model: Model, nodes: list[Node]) -> list[Node]:
    names = set(notes.read(model, notes.WIDE_NODES) or ())
    noted = [node for node in nodes if node.source_name in names] if names else []
    return noted + upstream((x for node in noted for x in node.inputs), ARITHMETIC)


def without_narrow_form(model: Model, dtype: DType) -> Reasons:
    return {
        node.name: f"{node.op} has no {dtype.name} form that is safe to use"
        for node in graph.all_nodes(model.graph)
        if any(map(is_fp32, node.outputs)) and not node.bodies and not ports(node, dtype, model.opset)
    }


def downstream(start: Sequence[Node], enters: Callable[[Node], bool], through: frozenset[str]) -> list[Node]:
    """The readers that `enters` accepts, and their readers in turn where their type is in `through`."""

    def entered(node: Node) -> Iterator[Node]:
        return filter(enters, (reader for made in node.outputs for reader in made.outputs))

    first = [reader for node in start for reader in entered(node)]
    return list(reach(first, lambda node: entered(node) if node.op in through else ()))


def upstream(start: Iterable[Tensor], through: frozenset[str]) -> list[Node]:
    """The nodes of these types that the FP32 tensors in `start` are computed by."""

    def makers(tensors: Iterable[Tensor]) -> Iterator[Node]:
        return (x.producer for x in tensors if x.producer and is_fp32(x) and x.producer.op in through)

    return list(reach(makers(start), lambda node: makers(node.inputs)))


def _shape_arithmetic(nodes: list[Node]) -> Iterator[Node]:
    """Nodes that compute on sizes alone. FP16 cannot tell 2,049 from 2,048, nor BF16 257 from 256."""
    derived: set[Tensor] = set()
    found: dict[Node, None] = {}
    for node in nodes:
        if node.is_op("Loop"):
            derived.update(node.bodies[0].inputs[:1])
        variables = [x for x in node.inputs if x.name and isinstance(x, Variable)]
        if node.is_op("Shape", "Size"):
            derived.update(node.outputs)
        elif variables and derived.issuperset(variables) and node.op not in LAYERS and not node.bodies:
            weighty = any(
                isinstance(x, Constant) and is_fp32(x) and x.size > _TABLE_ELEMENTS for x in node.inputs
            )
            if not weighty and node.op != "ConstantOfShape" and not node.op.startswith("Random"):
                derived.update(node.outputs)
                found[node] = None
    for node in reversed(list(found)):  # a constant that is only given a shape, such as a class token
        data = [x for index, x in enumerate(node.inputs) if index in operator(node.op).moves]
        only_moves = data and all(isinstance(x, Constant) for x in data)
        if not only_moves or any(reader in found for made in node.outputs for reader in made.outputs):
            yield node


def _indices(nodes: Iterable[Node]) -> list[Tensor]:
    """The tensors that are used as coordinates or scales, or are made into integers."""
    found: list[Tensor] = []
    for node in nodes:
        found += [node.inputs[i] for i in operator(node.op).coordinates if i < len(node.inputs)]
        made = node.outputs[0].dtype if node.is_op("Cast") else None
        to_integer = made is not None and made.kind in "iu" and made.itemsize > 1  # bytes are pixels
        if to_integer or node.is_op("Ceil", "Floor", "Round"):
            found.append(node.inputs[0])
    return found


def _normalizations(nodes: list[Node]) -> Iterator[Node]:
    """The operators, and the same written out: a square, its mean, the root, and the division by that."""
    for node in nodes:
        if node.is_op("LayerNormalization", "RMSNormalization") and node.attrs.get("stash_type", 1) == 1:
            continue  # it takes its sums in FP32, whatever its own type
        if operator(node.op).squares:
            yield node
            if node.op.startswith("Reduce"):
                yield from _division_by([node])
        elif _is_square(node):
            sums = downstream([node], lambda reader: reader.op in _SUMS, frozenset())
            if division := _division_by(sums):
                yield from (node, *sums, *division)


def _is_square(node: Node) -> bool:
    return node.is_op("Pow") or (node.is_op("Mul") and node.inputs[0] is node.inputs[1])


def _division_by(sums: list[Node]) -> list[Node]:
    steps = _BEFORE_DIVISION | {"Div", "Reciprocal"}
    reached = downstream(sums, lambda reader: reader.op in steps, _BEFORE_DIVISION)
    return reached if any(node.op in ("Div", "Pow", "Reciprocal", "Sqrt") for node in reached) else []


def read_as_indices(model: Model) -> set[str]:
    """The tensors that indices are computed from."""
    direct = _indices(graph.all_nodes(model.graph))
    return {x.name for x in (*direct, *(x for node in upstream(direct, ARITHMETIC) for x in node.inputs))}
