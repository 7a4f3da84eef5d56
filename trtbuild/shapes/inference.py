"""One walk over the graph, applying each operator's rule."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from trtbuild.graph import Constant, Graph, Model, Node, Tensor
from trtbuild.profiles import Profile
from trtbuild.shapes import schemas
from trtbuild.shapes.broadcasts import Broadcasts
from trtbuild.shapes.facts import (
    UNKNOWN,
    Counter,
    Demand,
    Fact,
    Sizes,
    elements,
    fact_of,
    is_followed,
    is_known,
)
from trtbuild.shapes.indices.tracing import Spans
from trtbuild.shapes.reading import MalformedError, UndeterminedError, paired
from trtbuild.shapes.rules import RULES
from trtbuild.shapes.site import Result, Site
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE, Interval
from trtbuild.shapes.symbolic.expr import Expr, Size, atom_of, symbol, symbols_of
from trtbuild.shapes.symbols import signature_of

_LONGEST_TEXT = 1500  # a longer expression helps nobody, and could double at each node
_TOO_INVOLVED = "computes a size that is too involved to follow"
# Their rules say which results are data. Any other result is data if an input is.
_OWN_PROVENANCE = frozenset(
    {"CastLike", "EyeLike", "If", "Loop", "Scan", "SequenceAt", "SequenceLength", "Shape", "Size"}
)


class Inference:
    def __init__(self, model: Model, profiles: Sequence[Profile]) -> None:
        self.model = model
        self.signature = signature_of(model, profiles)
        self.algebra = Algebra(self.signature.ranges(profiles))
        self.facts: dict[Tensor, Fact] = {}
        self.demands: dict[Size, Demand] = {}
        self.unproved: dict[Node, str] = {}
        self.origins: dict[str, Node] = {}  # the node at which each unknown size arose
        self.measured: set[Size] = set()  # what Shape has returned: never negative, whatever its bounds say
        self.data_values: set[str] = set()  # the unknowns that stand for elements of the data
        self.counters: dict[str, Counter] = {}  # of the loops around the node, outermost first
        self.broadcasts = Broadcasts()
        self.spans = Spans(self)
        self._why_unknown: dict[Node, str] = {}
        self._guards: list[Size] = []

    def run(self) -> None:
        self.walk(self.model.graph, [self._input(tensor) for tensor in self.model.graph.inputs])
        demands, unstated = self.broadcasts.remaining()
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

    def fact(self, tensor: Tensor) -> Fact:
        fact = self.facts.get(tensor)
        if fact is None:
            if not isinstance(tensor, Constant):
                return Fact()
            fact = self.facts[tensor] = fact_of(tensor)
        return fact

    def walk(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        self.facts.update(paired(graph.inputs, inputs))
        for node in graph.nodes:
            if node.outputs:
                self._visit(node)
        return [self.fact(tensor) for tensor in graph.outputs]

    def site(self, node: Node) -> Site:
        return Site(self, node, [self.fact(tensor) if tensor.name else None for tensor in node.inputs])

    def _visit(self, node: Node) -> None:
        site = self.site(node)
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

    def _apply(self, site: Site) -> list[Fact]:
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

    def _without_a_rule(self, site: Site) -> list[Fact]:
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

    def _culprit(self, site: Site) -> Node:
        lacking = (fact.culprit for fact in site.inputs if fact and fact.shape is None)
        return next(filter(None, lacking), site.node)

    def _checked(self, site: Site, fact: Fact) -> Fact:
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

    def _sound(self, site: Site, size: Size) -> Size:
        if _is_sound(size):
            return size
        if not is_known(size):
            return self.unknown_like(size)
        self._why_unknown.setdefault(site.node, "gives a size that is too involved to follow")
        return site.unknown()

    def unknown(self, origin: Node, bounds: Interval = (0, LARGEST_SIZE)) -> Expr:
        name = f"{UNKNOWN}{len(self.origins)}"
        self.origins[name], self.algebra.ranges[name] = origin, bounds
        return symbol(name)

    def unknown_like(self, size: Size) -> Expr:
        return self.unknown(self._origins(size)[0])

    def _origins(self, size: Size) -> list[Node]:
        return [self.origins[name] for name in sorted(symbols_of(size)) if name in self.origins]

    def measure(self, sizes: Sequence[Size]) -> None:
        if self.is_unconditional:
            self.measured.update(sizes)

    def explain(self, node: Node, reason: str) -> None:
        """Say why the node gives unknown sizes, in case the proof comes to need them."""
        self._why_unknown[node] = reason

    def give_up(self, node: Node) -> None:
        if not self.is_muted:
            blind = any(x.name and self.fact(x).shape is None for x in node.inputs) and not node.bodies
            usual = (
                "reads a tensor whose rank is not known" if blind else "gives sizes that depend on the data"
            )
            reason = self._why_unknown.get(node, usual)
            self.unproved.setdefault(node, f"{node.label} {reason}")

    def doubt(self, node: Node, enough: Size, reason: str) -> None:
        """Leave the node unproved, unless `enough` holds wherever the node runs."""
        if self.is_muted or enough in self.demands:
            return
        excuses = [self.algebra.negate(guard) for guard in self._guards]
        if self.algebra.any_of(enough, *excuses) != 1:
            self.unproved.setdefault(node, f"{node.label} {reason}")

    def demand(self, demand: Demand) -> None:
        if self.is_muted:
            return
        if not is_known(demand.condition):
            if self.algebra.any_of(demand.condition, *map(self.algebra.negate, self._guards)) == 1:
                return
            for origin in self._origins(demand.condition):
                self.give_up(origin)
            return
        known = [guard for guard in self._guards if is_known(guard)]
        if demand.condition == 0 and len(known) < len(self._guards):
            self.unproved.setdefault(demand.node, f"{demand.node.label} fails if the data ever leads to it")
            return
        excuses = [self.algebra.negate(guard) for guard in known]
        both = atom_of(demand.condition, "and")
        for part in both.sizes if both else (demand.condition,):
            condition = self.algebra.any_of(*excuses, part)
            if condition != 1 and condition not in self.demands:
                self.algebra.learn(condition)
                self.demands[condition] = dataclasses.replace(demand, condition=condition)

    def assume(self, size: Size, least: int) -> None:
        if self.is_unconditional:
            self.algebra.assume(size, least)

    @contextlib.contextmanager
    def guarded(self, condition: Size) -> Iterator[None]:
        """For nodes that run only where `condition` is 1. If the data decides, they must always work."""
        self._guards.append(condition)
        try:
            yield
        finally:
            self._guards.pop()

    @contextlib.contextmanager
    def counting(self, counter: Size, extent: Counter) -> Iterator[None]:
        self.counters[str(counter)] = extent
        try:
            yield
        finally:
            del self.counters[str(counter)]

    @property
    def is_muted(self) -> bool:
        """In a branch that is never taken, or on a trial walk, nothing is demanded."""
        return 0 in self._guards

    @property
    def is_unconditional(self) -> bool:
        return all(guard == 1 for guard in self._guards)

    @property
    def sizes_decide(self) -> bool:
        """Whether the input sizes alone say if the node runs."""
        return all(map(is_known, self._guards))

    @property
    def depth(self) -> int:
        return len(self._guards)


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
