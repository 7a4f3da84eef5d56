"""Follows one mask's selections through the graph, and builds their equivalent on whole tensors."""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

from trtbuild.graph import Node, Tensor, numpy_type
from trtbuild.ops import ELEMENTWISE
from trtbuild.passes.nonzero import sinks, steps
from trtbuild.passes.nonzero.bookkeeping import next_index, next_sizes
from trtbuild.passes.nonzero.mask import Mask
from trtbuild.passes.nonzero.selections import Index, Meaning, Selected, Sizes
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.masking import MASKABLE
from trtbuild.rewrite.rewiring import integers, known, made_by

Rule = Callable[[Mask, Node, steps.Given], Meaning | Tensor | None]
_OF_A_SELECTION: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze"), steps.reshaped),
    **dict.fromkeys((*MASKABLE, "ReduceMean"), sinks.reduce),
    **dict.fromkeys(steps.ROW_WISE, steps.row_wise),
}


class DenseForm:
    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.meanings: dict[Tensor, Meaning] = {}
        self.results: dict[Node, Tensor] = {}

    def follow(self, roots: Sequence[Node], place: dict[Node, int]) -> None:
        """Fills `results` with a new value for each node at which the selections end."""
        queued = set(roots)
        queue = [(place[root], root) for root in roots]
        while queue:
            _, node = heapq.heappop(queue)
            within = self.mask.rank and node.owner is roots[0].owner and not node.domain
            if (found := self._visit(node) if within else None) is None:
                raise _reaches(node.label)
            if isinstance(found, Tensor):
                self.results[node] = found
                continue
            for output, meaning in zip(
                node.outputs, found if isinstance(found, list) else [found], strict=True
            ):
                if self.mask.context.is_output(output):
                    raise _reaches(f"the output '{output.name}'")
                self.meanings[output] = meaning
                for reader in (reader for reader in output.consumers if reader not in queued):
                    if reader not in place:
                        raise _reaches(reader.label)
                    queued.add(reader)
                    heapq.heappush(queue, (place[reader], reader))

    def _meaning(self, x: Tensor) -> Meaning | None:
        if x in self.meanings:
            return self.meanings[x]
        if self.mask.is_count(x):
            return Sizes((None,), is_scalar=self.mask.context.shapes.rank(x) == 0)
        if (step := made_by(x, "Concat", "Reshape", "Unsqueeze")) and self.mask.is_count(step.inputs[0]):
            found = next_sizes(self.mask.context, self.mask.edit, step, list(map(self._meaning, step.inputs)))
            return found[0] if isinstance(found, list) else None
        return None

    def _visit(self, node: Node) -> list[Meaning] | Meaning | Tensor | None:
        """The meanings of the node's outputs, or their plain value, or None if it needs the real thing."""
        sizing = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Slice": 2}.get(node.op)
        given = [self._meaning(x) if i == sizing else self.meanings.get(x) for i, x in enumerate(node.inputs)]
        if node.op == "NonZero":
            return None if given[0] else Index("cn", tuple(range(self.mask.rank)))
        if rule := _rule(node, given):
            return rule(self.mask, node, given)
        if any(isinstance(each, Sizes) for each in given):
            return self._expand_idiom(node, given) or next_sizes(
                self.mask.context, self.mask.edit, node, given
            )
        return next_index(node, given, self.mask.context.model.opset) or (
            steps.elementwise(self.mask, node, given) if node.op in ELEMENTWISE else None
        )

    def _expand_idiom(self, node: Node, given: steps.Given) -> Meaning | Tensor | None:
        """PyTorch writes the sizes for an Expand as `Where(sizes == -1, 1, sizes)`."""
        if node.op == "Equal" and isinstance(sizes := given[0], Sizes) and not sizes.is_scalar:
            other = integers(node.inputs[1])
            negative = other is not None and len(other) in (1, len(sizes.entries)) and max(other) < 0
            return self.mask.edit.const(np.zeros(len(sizes.entries), np.bool_)) if negative else None
        if node.op == "Where" and isinstance(sizes := given[2], Sizes):
            test = node.inputs[0]
            never = known(self.mask.context, self.results.get(test.producer, test) if test.producer else test)
            return (
                sizes
                if never is not None and never.shape == (len(sizes.entries),) and not never.any()
                else None
            )
        return None


def _rule(node: Node, given: steps.Given) -> Rule | None:
    first = given[0]
    if node.op in ("Compress", "Gather", "GatherND") and first is None:
        return steps.select
    if node.op in ("Expand", "Reshape", "ConstantOfShape") and isinstance(given[-1], Sizes):
        return steps.sized
    if node.op == "Slice" and isinstance(given[2], Sizes):
        return steps.leading
    if node.op == "Cast" and isinstance(first, Sizes) and numpy_type(node.attrs["to"]).kind == "f":
        return sinks.count
    if isinstance(first, Selected) and node.op in _OF_A_SELECTION:
        return _OF_A_SELECTION[node.op]
    return {"ScatterND": sinks.scatter, "Shape": steps.shape}.get(node.op)


def _reaches(what: str) -> DeclinedError:
    return DeclinedError(f"the number of selected elements reaches {what}")
