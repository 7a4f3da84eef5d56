"""What one inference has found so far, which rules read and add to."""

import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from trtbuild.graph import Constant, Graph, Model, Node, Tensor
from trtbuild.profiles import Profile
from trtbuild.shapes.facts import (
    UNKNOWN,
    Counter,
    Demand,
    Fact,
    fact_of,
    is_known,
)
from trtbuild.shapes.span import Span
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE, Interval
from trtbuild.shapes.symbolic.expr import Expr, Size, atom_of, symbol, symbols_of
from trtbuild.shapes.symbols import signature_of


@dataclasses.dataclass(frozen=True)
class Join:
    """Two sizes that a node broadcasts."""

    node: Node
    a: Size
    b: Size


class Ledger(ABC):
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
        self.joins: dict[Size, Join] = {}  # by their result
        self.joins_put_off: dict[tuple[Size, Size], tuple[Join, Size]] = {}
        self.spans: dict[Fact, Span | None] = {}
        self.drawn_from: dict[Tensor, Tensor] = {}  # such as a Scan body's input, from the Scan's own
        self._why_unknown: dict[Node, str] = {}
        self._guards: list[Size] = []

    @abstractmethod
    def walk(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        """The facts about a graph's outputs, given those about its inputs."""

    def fact(self, tensor: Tensor) -> Fact:
        fact = self.facts.get(tensor)
        if fact is None:
            if not isinstance(tensor, Constant):
                return Fact()
            fact = self.facts[tensor] = fact_of(tensor)
        return fact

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
