"""One walk over the graph, applying each operator's rule."""

import dataclasses
from collections.abc import Sequence

from trtbuild.graph import Graph, Node, Tensor
from trtbuild.shapes import broadcasts, schemas
from trtbuild.shapes.facts import (
    Fact,
    Sizes,
    elements,
    is_followed,
    is_known,
)
from trtbuild.shapes.ledger import Ledger
from trtbuild.shapes.reading import MalformedError, UndeterminedError, paired
from trtbuild.shapes.rules import RULES
from trtbuild.shapes.site import Result, RuleSite
from trtbuild.shapes.symbolic.expr import Expr, Size, symbol

_LONGEST_TEXT = 1500  # a longer expression helps nobody, and could double at each node
_TOO_INVOLVED = "computes a size that is too involved to follow"
# Their rules say which results are data. Any other result is data if an input is.
_OWN_PROVENANCE = frozenset(
    {"CastLike", "EyeLike", "If", "Loop", "Scan", "SequenceAt", "SequenceLength", "Shape", "Size"}
)


class Inference(Ledger):
    def run(self) -> None:
        self.walk(self.model.graph, [self._input(tensor) for tensor in self.model.graph.inputs])
        demands, unstated = broadcasts.remaining(self)
        for demand in demands:
            if demand.condition != 1:
                self.demands.setdefault(demand.condition, demand)
        for node in unstated:
            self.doubt(node, 0, "broadcasts too many different sizes to follow")

    def _input(self, tensor: Tensor) -> Fact:
        if getattr(tensor, "other_type", None):
            return Fact(is_sequence=True, from_data=True)
        fact = Fact(tensor.dtype, from_data=True)
        if (slots := self.signature.shapes.get(tensor.name)) is not None:
            fact.shape = tuple(symbol(slot) if isinstance(slot, str) else slot for slot in slots)
        if (names := self.signature.values.get(tensor.name)) and slots in ((), (len(names),)):
            fact.value = elements([symbol(str(name)) for name in names], (len(names),) if slots else ())
            fact.from_data = False
        return fact

    def walk(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        self.facts.update(paired(graph.inputs, inputs))
        for node in graph.nodes:
            if node.outputs:
                self._visit(node)
        return [self.fact(tensor) for tensor in graph.outputs]

    def _visit(self, node: Node) -> None:
        site = RuleSite(self, node)
        facts = self._apply(site)
        facts += [Fact() for _ in range(len(node.outputs) - len(facts))]
        if any(fact.dtype is None and not fact.is_sequence for fact in facts):
            schemas.fill_types(site, facts)
        reads_data = node.op not in _OWN_PROVENANCE and any(fact and fact.from_data for fact in site.inputs)
        for tensor, fact in zip(node.outputs, facts, strict=False):
            if tensor.name:
                checked = self.facts[tensor] = self._checked(site, fact)
                if reads_data:
                    checked.from_data = checked.value is None or not all(map(is_known, checked.value.flat))

    def _apply(self, site: RuleSite) -> list[Fact]:
        node = site.node
        rule = RULES.get(f"{node.domain}.{node.op}" if node.domain else node.op)
        if rule is None:
            return self._without_a_rule(site)
        try:
            return _as_facts(rule(site))
        except UndeterminedError:
            self.give_up(self._culprit(site))
        except MalformedError:
            self._why_unknown[node] = "does not have the inputs and attributes that its operator needs"
            self.give_up(node)
        except RecursionError:
            self._why_unknown[node] = _TOO_INVOLVED
            self.give_up(node)
        return []

    def _without_a_rule(self, site: RuleSite) -> list[Fact]:
        self._why_unknown[site.node] = "has no shape rule"
        for body in site.node.bodies:
            with self.guarded(0):
                self.walk(body, [Fact(tensor.dtype, culprit=site.node) for tensor in body.inputs])
        sizes = [
            size for fact in site.inputs if fact for size in (fact.shape or (None,) * (fact.shape is None))
        ]
        varies = any(size is None or self.algebra.fixed(size) is None for size in sizes)
        computed = any(
            fact and not fact.from_data for x, fact in paired(site.node.inputs, site.inputs) if x.producer
        )
        if varies or computed or not schemas.is_accepted(site):
            self.give_up(site.node)
        return schemas.inferred_by_onnx(site)

    def _culprit(self, site: RuleSite) -> Node:
        lacking = (fact.culprit for fact in site.inputs if fact and fact.shape is None)
        return next(filter(None, lacking), site.node)

    def _checked(self, site: RuleSite, fact: Fact) -> Fact:
        if fact.shape is None:
            return fact if fact.culprit else dataclasses.replace(fact, culprit=self._culprit(site))
        if not _is_plain(fact.shape):
            straight = tuple(map(self._straight, fact.shape))
            value = fact.value if all(map(_is_sound, straight)) else None
            shape = tuple(self._sound(site, size) for size in straight)
            fact = dataclasses.replace(fact, shape=shape, value=value)
        if fact.value is not None:
            if not is_followed(fact.dtype):
                fact.value = None
            elif any(len(getattr(item, "text", "")) > _LONGEST_TEXT for item in fact.value.flat):
                self._why_unknown.setdefault(site.node, _TOO_INVOLVED)
                fact.value = None
        return fact

    def _straight(self, size: Size) -> Size:
        return self.algebra.straightened(size) if isinstance(size, Expr) and is_known(size) else size

    def _sound(self, site: RuleSite, size: Size) -> Size:
        if _is_sound(size):
            return size
        if not is_known(size):
            return self.unknown_like(size)
        self._why_unknown.setdefault(site.node, "gives a size that is too involved to follow")
        return site.unknown()


def _as_facts(result: Result) -> list[Fact]:
    results = result if isinstance(result, list) else [result]
    return [each if isinstance(each, Fact) else Fact(None, each) for each in results]


def _is_plain(shape: Sizes) -> bool:
    """Whether there is nothing to mend. This is asked of every tensor, so it calls nothing."""
    for size in shape:
        if isinstance(size, Expr):
            if len(size.text) > _LONGEST_TEXT or " if " in size.text:
                return False
        elif type(size) is not int or size < 0:
            return False
    return True


def _is_sound(size: Size) -> bool:
    return len(size.text) <= _LONGEST_TEXT if isinstance(size, Expr) else type(size) is int and size >= 0
