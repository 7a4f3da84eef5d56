"""Conditions on the input sizes that an exporter assumed, and that no node of the graph enforces.

They travel in the model's metadata, so that they outlast the cache and every rewrite.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from trtbuild.graph import Model
from trtbuild.profiles import match_name
from trtbuild.shapes import notes
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.evaluation import parse
from trtbuild.shapes.symbolic.expr import Size, symbol, symbols_of
from trtbuild.shapes.symbols import Signature

KEY = "trtbuild.size_guards"
UNREADABLE = "the exporter assumed something of the input sizes that cannot be followed"


@dataclass
class Guards:
    """`axes` names each input's axes, for use in the conditions.

    An exporter's own kernels often assume, harmlessly, that some size is above 1. Such a condition is listed
    in `soft`: if it fails at a profile's min, verification decides there, and it rules out nothing.
    """

    axes: dict[str, list[str | None]] = field(default_factory=dict)
    firm: list[str] = field(default_factory=list)
    soft: list[str] = field(default_factory=list)
    complete: bool = True

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    def names(self, signature: Signature) -> dict[str, Size]:
        """What the conditions' names stand for among the model's inputs."""
        found: dict[str, Size] = {}
        for tensor, slots in signature.shapes.items() if self.axes else ():
            for name, slot in zip(
                self.axes.get(match_name(tensor, self.axes) or "", ()), slots, strict=False
            ):
                if name:
                    found.setdefault(name, symbol(slot) if isinstance(slot, str) else slot)
        return found


@dataclass(frozen=True)
class Assumed:
    """The guards, in the names of a signature."""

    firm: list[Size]
    soft: list[Size]
    complete: bool


def guards_of(model: Model) -> Guards:
    try:
        record = json.loads(notes.text_of(model, KEY) or "{}")
        if not _is_well_formed(record):
            return Guards(complete=False)
        guards = Guards(**record)
        for condition in (*guards.firm, *guards.soft):
            parse(condition)
    except (ValueError, RecursionError):
        return Guards(complete=False)
    return guards


def _is_well_formed(record: object) -> bool:
    def lists(items: object, *kinds: type) -> bool:
        return isinstance(items, list) and all(isinstance(item, kinds) for item in items)

    return (
        isinstance(record, dict)
        and record.keys() <= asdict(Guards()).keys()
        and isinstance(axes := record.get("axes", {}), dict)
        and all(lists(names, str, type(None)) for names in axes.values())
        and all(lists(record.get(key, []), str) for key in ("firm", "soft"))
        and isinstance(record.get("complete", True), bool)
    )


def assumed(guards: Guards, signature: Signature, algebra: Algebra) -> Assumed:
    names = guards.names(signature)

    def restated(texts: list[str]) -> list[Size]:
        known = (holds for holds in map(parse, texts) if symbols_of(holds) <= names.keys())
        return [holds for holds in dict.fromkeys(algebra.substitute(x, names) for x in known) if holds != 1]

    used = symbols_of(*map(parse, guards.firm + guards.soft))
    return Assumed(restated(guards.firm), restated(guards.soft), guards.complete and used <= names.keys())


def forget(model: Model, signature: Signature, padded: Collection[str]) -> None:
    """Drop the guards that padding now satisfies. That two sizes be equal still falls to the caller."""
    guards = guards_of(model)
    names: Mapping[str, Size] = guards.names(signature)
    met = {name for name, size in names.items() if symbols_of(size) & set(padded)}

    def open_still(text: str) -> bool:
        sides = text.strip("()").split(" == ")
        return not symbols_of(parse(text)) & met or (len(sides) == 2 and set(sides) <= names.keys())

    guards.firm, guards.soft = (list(filter(open_still, texts)) for texts in (guards.firm, guards.soft))
    for entry in model.header.metadata_props:
        if entry.key == KEY:
            entry.value = guards.to_text()


def move_axes(model: Model, tensor: str, origins: Sequence[int | None]) -> None:
    """Follow an input that now has its old axes in these places. The guards on the others must be met."""
    guards = guards_of(model)
    if (spelt := match_name(tensor, guards.axes)) is None:
        return
    old = guards.axes[spelt]
    guards.axes[spelt] = [None if axis is None else old[axis] for axis in origins]
    gone = set(old) - {name for names in guards.axes.values() for name in names}
    guards.firm, guards.soft = (
        [text for text in texts if not symbols_of(parse(text)) & gone] for texts in (guards.firm, guards.soft)
    )
    notes.write(model, KEY, asdict(guards))
