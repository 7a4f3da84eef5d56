"""A node's demand, without the node: what `report.json` holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trtbuild import records
from trtbuild.shapes.facts import Demand, is_known
from trtbuild.shapes.symbolic.evaluation import at, parse
from trtbuild.shapes.symbolic.expr import Expr, Size


@dataclass(frozen=True)
class Condition:
    holds: Size
    node: str
    fault: str
    detail: str = ""
    sizes: tuple[Size, ...] = ()

    @classmethod
    def of(cls, demand: Demand) -> "Condition":
        detail = (demand.detail, demand.sizes) if all(map(is_known, demand.sizes)) else ("", ())
        return cls(demand.condition, demand.node.label, demand.fault, *detail)

    @property
    def names(self) -> frozenset[str]:
        return self.holds.symbols if isinstance(self.holds, Expr) else frozenset()

    def numbers(self, env: Mapping[str, int]) -> str:
        """The sizes that clash at `env`, such as "22 and 21"."""
        text = self.detail
        for size in self.sizes:
            text = text.replace("{}", str(at(size, env)), 1)
        return text

    def failure(self, env: Mapping[str, int]) -> str:
        numbers = self.numbers(env)
        return f"{self.node} would {self.fault}" + (f" ({numbers})" if numbers else "")

    def to_json(self) -> records.Condition:
        return {
            "holds": str(self.holds),
            "node": self.node,
            "fault": self.fault,
            "detail": self.detail,
            "sizes": [str(size) for size in self.sizes],
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Condition":
        sizes = tuple(map(parse, record["sizes"]))
        return cls(parse(record["holds"]), record["node"], record["fault"], record["detail"], sizes)
