"""Work out a tensor's span from the nodes that make it. Nothing is traced until a node asks."""

from collections.abc import Callable
from typing import Any

from trtbuild.graph import Constant, Node, Tensor
from trtbuild.shapes import span as spans
from trtbuild.shapes.facts import Fact, is_followed
from trtbuild.shapes.indices.arithmetic import Arithmetic
from trtbuild.shapes.indices.operators import ON_EACH_ELEMENT, STEPS, Step
from trtbuild.shapes.ledger import Ledger
from trtbuild.shapes.reading import MalformedError, UndeterminedError
from trtbuild.shapes.site import RuleSite
from trtbuild.shapes.span import Span

Lookup = Callable[[Tensor], Span | None]
_DEEPEST_NARROWED = 16


class Spans:
    def __init__(self, run: Ledger) -> None:
        self.run, self.drawn_from, self._known = run, run.drawn_from, run.spans

    def of(self, tensor: Tensor) -> Span | None:
        waiting = [(tensor, False)]
        while waiting:
            current, ready = waiting.pop()
            fact = self.run.fact(current)
            if ready:
                self._known[fact] = self._computed(current, self._looked_up)
            elif fact not in self._known:
                direct = self._direct(current, fact)
                self._known[fact] = direct or spans.of_type(fact.dtype)
                if not direct and not fact.from_data and is_followed(fact.dtype):
                    waiting += [(current, True), *((each, False) for each in self._sources(current))]
        return self._looked_up(tensor)

    def _looked_up(self, tensor: Tensor) -> Span | None:
        return self._known.get(self.run.fact(tensor))

    def _direct(self, tensor: Tensor, fact: Fact) -> Span | None:
        if isinstance(tensor, Constant):
            return spans.of_constant(tensor)
        if fact.value is None or fact.dtype is None:
            return None
        items: list[Any] = list(fact.value.flat)
        if not items or None in items:
            return None
        math = Arithmetic(self.run.algebra, fact.dtype)
        return math.checked(math.hull(*(Span.exact(item, item) for item in dict.fromkeys(items))))

    def _sources(self, tensor: Tensor) -> list[Tensor]:
        if tensor in self.drawn_from:
            return [self.drawn_from[tensor]]
        node = tensor.producer
        if node is None or node.domain or node.op not in STEPS:
            return []
        return [*(x for x in node.inputs if x.name), *(x for body in node.bodies for x in body.outputs)]

    def _computed(self, tensor: Tensor, lookup: Lookup) -> Span | None:
        fact, node = self.run.fact(tensor), tensor.producer
        assert fact.dtype is not None
        math, span = Arithmetic(self.run.algebra, fact.dtype), None
        if tensor in self.drawn_from:
            span = (whole := lookup(self.drawn_from[tensor])) and whole.loose
        elif node is not None and not node.domain and node.op in STEPS and fact.shape is not None:
            step = Step(RuleSite(self.run, node), node.outputs.index(tensor), math, lookup, self._narrowed)
            try:
                with self.run.guarded(0):  # the node has made its own demands already
                    span = STEPS[node.op](step)
            except (UndeterminedError, MalformedError):
                span = None
        return math.checked(span) or spans.of_type(fact.dtype)

    def _narrowed(self, tensor: Tensor, test: Tensor, outcome: bool) -> Span | None:
        """The span of the elements at the places where `test` has that outcome."""
        known = dict(self._implied(test, outcome, _DEEPEST_NARROWED))

        def narrowed(each: Tensor, depth: int) -> Span | None:
            if each not in known:
                node, known[each] = each.producer, self._looked_up(each)
                if depth and node and node.is_op(*ON_EACH_ELEMENT) and is_followed(self.run.fact(each).dtype):
                    changed = [narrowed(x, depth - 1) != self._looked_up(x) for x in node.inputs if x.name]
                    if any(changed):
                        known[each] = self._computed(each, known.get)
            return known[each]

        span = narrowed(tensor, _DEEPEST_NARROWED) if known else self._looked_up(tensor)
        return span and span.loose

    def _implied(self, test: Tensor, outcome: bool, depth: int) -> list[tuple[Tensor, Span | None]]:
        node: Node | None = test.producer
        if node is None or not depth or not node.inputs:
            return []
        if node.is_op("Not", "Identity") or (
            node.is_op("Cast") and self.run.fact(node.inputs[0]).dtype == bool
        ):
            return self._implied(node.inputs[0], outcome != (node.op == "Not"), depth - 1)
        if len(node.inputs) != 2:
            return []
        if node.is_op("And" if outcome else "Or"):
            return [pair for part in node.inputs for pair in self._implied(part, outcome, depth // 2)]
        if not node.is_op("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            return []
        less, more = node.inputs[:: 1 if node.op.startswith("Less") == outcome else -1]
        a, b, dtype = self.of(less), self.of(more), self.run.fact(less).dtype
        if a is None or b is None or dtype is None or dtype != self.run.fact(more).dtype:
            return []
        below = Arithmetic(self.run.algebra, dtype).below(a, b, strictly=node.op.endswith("Equal") != outcome)
        return list(zip((less, more), below, strict=True))
