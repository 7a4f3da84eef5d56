"""What a stage hands to the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Json = dict[str, Any]
StageName = Literal["convert", "rewrite", "shapes", "precision", "verify", "engine", "benchmark"]
STAGES: tuple[str, ...] = get_args(StageName)


@dataclass(frozen=True)
class Outcome:
    """`summary` is one line for a person, or why the stage was skipped. `details` is the stage's record."""

    summary: str
    details: Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    skipped: bool = False
    refuted: dict[str, str] = field(default_factory=dict)  # corrections that the source contradicts, and how


@dataclass(frozen=True)
class Unchecked:
    """Something that no independent reference reached. `why` may go on to say what to do."""

    what: str
    why: str

    def __str__(self) -> str:
        return f"Not checked: {self.what}, because {self.why.rstrip('.')}."
