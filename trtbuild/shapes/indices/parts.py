"""Take apart a tensor of indices that was put together from several, of which only some may be data."""

from collections.abc import Iterator
from dataclasses import dataclass

from trtbuild.graph import Constant, Node, Tensor
from trtbuild.shapes.facts import Fact, Sizes, is_known
from trtbuild.shapes.indices.operators import KEEPS_EVERY_ELEMENT
from trtbuild.shapes.indices.tracing import Spans
from trtbuild.shapes.ledger import Ledger
from trtbuild.shapes.span import Span, of_constant, of_type

_MOST_OPENED = 64


@dataclass(frozen=True)
class _Piece:
    tensor: Tensor
    column: int | None  # one entry of the last axis, or all
    is_used: bool = True  # whether all of its elements are sure to arrive


def parts(run: Ledger, tensor: Tensor, column: int | None = None) -> Iterator[tuple[Span | None, Sizes]]:
    """For each part that is not data: its span, and sizes that are 0 if it is empty."""
    waiting, opened = [_Piece(tensor, column)], 0
    while waiting:
        piece = waiting.pop()
        fact = run.fact(piece.tensor)
        if fact.shape and fact.shape[-1] == 1:
            piece = _Piece(piece.tensor, None, piece.is_used)
        found = _listed(piece, fact)
        if found is None and opened < _MOST_OPENED and (inner := _opened(run, piece, fact)):
            waiting, opened = waiting + inner, opened + 1
            continue
        if found is None and not fact.from_data:
            whole = Spans(run).of(piece.tensor)
            found = [whole if whole is None or piece.column is None else whole.loose]
        for span in found or ():
            yield span if piece.is_used or span is None else span.loose, fact.shape or ()


def _listed(piece: _Piece, fact: Fact) -> list[Span | None] | None:
    if isinstance(piece.tensor, Constant):
        return [of_constant(piece.tensor, piece.column) or of_type(fact.dtype)]
    if fact.value is None:
        return None
    items = list(dict.fromkeys((fact.value if piece.column is None else fact.value[..., piece.column]).flat))
    if None in items:
        return None
    numbers = [item for item in items if isinstance(item, int)]
    others = [x for x in items if not isinstance(x, int) and (is_known(x) or not fact.from_data)]
    found: list[Span | None] = [Span.exact(item, item) for item in others]
    return [*found, Span.exact(min(numbers), max(numbers))] if numbers else found


def _opened(run: Ledger, piece: _Piece, fact: Fact) -> list[_Piece]:
    node = piece.tensor.producer
    if node is None or fact.shape is None or not node.inputs:
        return []
    if node.is_op("If") and fact.from_data:
        results = (body.outputs[node.outputs.index(piece.tensor) :][:1] for body in node.bodies)
        pieces = [_Piece(x, piece.column, is_used=False) for result in results for x in result]
    elif node.is_op("Where") and len(node.inputs) == 3:
        pieces = _chosen(run, node, piece)
    elif node.is_op("Concat"):
        pieces = _joined(run, node, piece, len(fact.shape))
    elif node.is_op("Cast", *KEEPS_EVERY_ELEMENT) and _keeps_columns(run, node, piece, fact):
        pieces = [_Piece(node.inputs[0], piece.column, piece.is_used)]
    else:
        return []
    return pieces if all(_is_alike(run.fact(each.tensor), each, fact) for each in pieces) else []


def _is_alike(inner: Fact, piece: _Piece, outer: Fact) -> bool:
    """Whether the piece holds the same numbers, and has the column."""
    whole = all(x is not None and x.kind == "i" and x.itemsize >= 4 for x in (inner.dtype, outer.dtype))
    width = inner.shape[-1] if inner.shape else None
    return whole and (piece.column is None or (isinstance(width, int) and piece.column < width))


def _keeps_columns(run: Ledger, node: Node, piece: _Piece, fact: Fact) -> bool:
    source = run.fact(node.inputs[0]).shape
    if piece.column is None:
        return True
    return bool(source and fact.shape and source[-1] == fact.shape[-1]) and not node.is_op(
        "Transpose", "ReverseSequence"
    )


def _chosen(run: Ledger, node: Node, piece: _Piece) -> list[_Piece]:
    """Where the sizes choose between data and something else, or a whole column comes from one side."""
    condition = run.fact(node.inputs[0])
    if piece.column is None and run.fact(piece.tensor).from_data and not condition.from_data:
        return [_Piece(side, None, is_used=False) for side in node.inputs[1:]]
    test = condition.value
    if piece.column is None or test is None or not test.ndim or piece.column >= test.shape[-1]:
        return []
    outcomes = set(test[..., piece.column].flat)
    if outcomes not in ({0}, {1}):
        return []
    side = node.inputs[1 if 1 in outcomes else 2]
    is_stretched = run.fact(side).shape is not None and (run.fact(side).shape or (1,))[-1] == 1
    return [_Piece(side, None if is_stretched else piece.column, piece.is_used)]


def _joined(run: Ledger, node: Node, piece: _Piece, rank: int) -> list[_Piece]:
    if piece.column is None or node.attrs.get("axis") not in (-1, rank - 1):
        return [_Piece(tensor, piece.column, piece.is_used) for tensor in node.inputs]
    column = piece.column
    for tensor in node.inputs:
        width = (run.fact(tensor).shape or [None])[-1]
        if not isinstance(width, int):
            break
        if column < width:
            return [_Piece(tensor, column, piece.is_used)]
        column -= width
    return []
