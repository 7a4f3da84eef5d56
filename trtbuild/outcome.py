"""What a stage hands to the report."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
STAGES = ("convert", "rewrite", "shapes", "precision", "verify", "engine", "benchmark")


@dataclass(frozen=True)
class Outcome:
    """`summary` is one line for a person; for a skipped stage it is the reason."""

    summary: str
    details: Json = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    skipped: bool = False


@dataclass(frozen=True)
class Unchecked:
    """Something that no independent reference reached. `why` may go on to say what to do."""

    what: str
    why: str

    def __str__(self) -> str:
        return f"Not checked: {self.what}, because {self.why.rstrip('.')}."

    def to_json(self) -> Json:
        return {"what": self.what, "why": self.why}
