"""All that a graph chooses by its values: the order of each TopK, and the decisions of a selection."""

from dataclasses import dataclass

from trtbuild.compare import decisions, ranking
from trtbuild.compare.comparison import Tolerance
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Model, tidy


@dataclass(frozen=True)
class Choices:
    rankings: list[ranking.Ranking]
    decisions: list[decisions.Decision]

    @classmethod
    def of(cls, model: Model, *, is_narrowed: bool = True) -> "Choices":
        return cls(ranking.rankings(model), decisions.decisions(model) if is_narrowed else [])

    def __bool__(self) -> bool:
        return bool(self.rankings or self.decisions)

    def expose(self, model: Model, *, pinned: bool = False) -> None:
        """The graph returns its choices too. With `pinned`, what follows them takes given ones."""
        if self.decisions:
            decisions.expose(model, self.decisions, pinned=pinned)
            tidy(model)
        ranking.expose(model, self.rankings, pinned=pinned)

    def given(self, outputs: Feed) -> Feed:
        """From an exposed graph's outputs, the further inputs of a pinned one."""
        return ranking.given_orders(self.rankings, outputs) | decisions.given(self.decisions, outputs)

    def extras(self, reference: Feed, got: Feed, tolerance: Tolerance) -> tuple[Feed, Feed]:
        """What the choices were made from, on both sides, to compare as outputs."""
        theirs, ours = ranking.extras(self.rankings, reference, got, tolerance)
        return theirs | decisions.values(self.decisions, reference), ours | decisions.values(
            self.decisions, got
        )

    def without_decisions(self, outputs: Feed) -> Feed:
        made = {decision.made for decision in self.decisions}
        return {name: values for name, values in outputs.items() if name not in made}
