"""The short ways to write a profile: sizes by the name of an axis, and inputs by a wildcard."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from trtbuild.config.around import PreprocessSection
from trtbuild.config.profiles import InputProfile
from trtbuild.config.section import BadValueError
from trtbuild.config.values import sizes
from trtbuild.errors import ConfigError, Key, listed, suggest
from trtbuild.profiles import CORNERS, match_name, matching

BATCH, SEQUENCE, PAST, HEIGHT, WIDTH, SAMPLES = "batch", "sequence", "past", "height", "width", "samples"
TOTAL = "total"  # of a decoder's mask: the past and the sequence together
ENCODED = "encoder_sequence"
Corners = tuple[int, int, int]
Dims = dict[str, Corners]
Entries = dict[str, InputProfile]
T = TypeVar("T")


class UnsizedError(ConfigError):
    is_only_the_batch = False


def corners(value: object) -> Corners:
    if isinstance(value, Mapping) and set(value) == set(CORNERS):
        value = [value[corner] for corner in CORNERS]
    given = sizes(value)
    if len(given) not in (1, 3) or list(given) != sorted(given):
        raise BadValueError(
            f"An axis takes one size, or min, opt and max in rising order, but this is {list(given)}.",
            "Write it like `batch: [1, 8, 32]` or `batch: 1`.",
        )
    return given[0], given[len(given) // 2], given[-1]


@dataclass(frozen=True)
class Axis:
    """`size` is None where the model leaves it free. `names` are the model's own, and then its role."""

    size: int | None
    names: tuple[str, ...] = ()

    @property
    def role(self) -> str:
        return self.names[-1] if self.names else ""


@dataclass
class Sizing:
    """`usual` has the sizes of axes that `dims` leaves out, and `longest` a decoder's limit on positions."""

    inputs: dict[str, list[Axis] | None]
    usual: Dims = field(default_factory=dict)
    longest: int | None = None
    warnings: list[str] = field(default_factory=list)

    def take_frames(self, asked: PreprocessSection | None) -> None:
        """With `preprocess`, the height and width are those of the caller's frames."""
        pictures = [name for name, axes in self.inputs.items() if len(axes or ()) == 4]
        if not asked or not (name := match_name(asked.input or "".join(pictures[:1]), pictures)):
            return
        batch, *rest = self.inputs[name] or []
        channels = Axis(1 if any(axis.size == 1 and not axis.names for axis in rest) else 3)
        own = {axis.role: axis.size for axis in rest}
        fixed = asked.resize or (own.get(HEIGHT), own.get(WIDTH))
        sides = [Axis(size, (role,)) for size, role in zip(fixed, (HEIGHT, WIDTH), strict=True)]
        last = asked.frame.layout == "nhwc"
        self.inputs[name] = [batch, *sides, channels] if last else [batch, channels, *sides]

    def profiles(self, dims: Sequence[Dims], given: Sequence[Entries]) -> list[Entries]:
        """An entry in `given` goes before `dims`."""
        written = [self._spelt_out(entries, index) for index, entries in enumerate(given)]
        if not (any(dims) or self.usual):
            return written
        count = max(len(dims), len(written), 1)
        if {len(dims), len(written)} - {0, 1, count}:
            raise ConfigError(
                f"`dims` gives {len(dims)} profiles, and `profiles` {len(written)}.",
                "Give both as many, or one of them a single mapping for all.",
                key=("dims",),
            )
        found = []
        for index in range(count):
            asked, entries = _at(dims, index) or {}, _at(written, index) or {}
            self._check_names(asked, key := ("dims", index if len(dims) > 1 else 0))
            asked = self._learnt(entries) | self._by_role(asked)
            is_alone = count == 1 and not entries
            found += [self._filled(each, entries, key) for each in self._for_decoding(asked, is_alone, key)]
        return found

    @property
    def has_only_a_free_batch(self) -> bool:
        return None not in self.inputs.values() and {x.role for x in self._axes if x.size is None} == {BATCH}

    @property
    def _axes(self) -> list[Axis]:
        return [axis for axes in self.inputs.values() for axis in axes or ()]

    def _spelt_out(self, entries: Entries, index: int) -> Entries:
        """A whole name goes before a wildcard, and an earlier wildcard before a later."""
        patterns = [name for name in entries if "*" in name and not match_name(name, self.inputs)]
        found = {name: entry for name, entry in entries.items() if name not in patterns}
        for pattern in patterns:
            if not (names := matching(pattern, self.inputs)):
                message = f"No input's name fits '{pattern}'."
                raise ConfigError(message, suggest(pattern, self.inputs), key=("profiles", index, pattern))
            found |= {name: entries[pattern] for name in names if not match_name(name, found)}
        return found

    def _check_names(self, asked: Dims, key: Key) -> None:
        known = dict.fromkeys(name for axis in self._axes for name in axis.names[::-1])
        for name in asked:
            if name not in known:
                remedy = suggest(name, known) if known else "Give each input's sizes under `profiles`."
                raise ConfigError(f"No input has an axis named '{name}'.", remedy, key=(*key, name))

    def _by_role(self, asked: Dims) -> Dims:
        """What a decoder's own names say of its sequence and past."""
        roles = (axis for axis in self._axes if axis.role in (SEQUENCE, PAST) and self._has(PAST))
        return {axis.role: asked[name] for axis in roles for name in axis.names if name in asked} | asked

    def _has(self, role: str) -> bool:
        return any(axis.role == role and axis.size is None for axis in self._axes)

    def _learnt(self, entries: Entries) -> Dims:
        """One input's entry sizes the same axes of the others."""
        found: Dims = {}
        for name, axes in self.inputs.items():
            entry = entries.get(match_name(name, entries) or "")
            if entry and entry.min and entry.opt and entry.max:
                for axis, *span in zip(axes or (), entry.min, entry.opt, entry.max, strict=False):
                    if axis.size is None and axis.role:
                        found.setdefault(axis.role, corners(span))
        return found

    def _for_decoding(self, asked: Dims, is_alone: bool, key: Key) -> list[Dims]:
        """A decoder gets one profile for the prompt and one for the single step."""
        sequence = (self.usual | asked).get(SEQUENCE)
        if not (self._has(PAST) and sequence):
            return [asked]
        longest = self.longest or 1 << 31
        if sequence[2] > longest:
            message = f"The model has {longest} positions, too few for a sequence of {sequence[2]}."
            raise ConfigError(message, "Give it a smaller max.", key=(*key, SEQUENCE))
        given = asked.get(PAST)
        past = given or ((0, sequence[1], 2 * sequence[2] - 1) if is_alone else (0, 0, 0))
        spans = [(sequence, past)]
        if is_alone and sequence[2] > 1 and past[2] > 0:
            spans = [(sequence, (past[0], past[0], past[2] if given else 0)), ((1, 1, 1), past)]
        if given and given[2] + spans[-1][0][2] > longest:
            most = longest - spans[-1][0][2]
            self.warnings.append(f"The model has {longest} positions, so the past goes to {most} at most.")
        found = []
        for new, old in spans:
            old = corners([min(size, longest - new[2]) for size in old])
            total = corners([a + b for a, b in zip(new, old, strict=True)])
            own = {x: each for axis in self._axes for x in axis.names if (each := _of(axis.role, new, old))}
            found.append({TOTAL: total} | asked | own)
        return found

    def _filled(self, asked: Dims, entries: Entries, key: Key) -> Entries:
        free = {name for axis in self._axes if axis.size is None for name in axis.names}
        found, lacking = dict(entries), dict[str, list[str]]()
        for name, axes in self.inputs.items():
            if match_name(name, entries) or axes is None:
                continue
            spans = [self._span(axis, asked, free) for axis in axes]
            for place, axis in enumerate(axes):
                if spans[place] is None:
                    lacking.setdefault(axis.role or f"axis {place}", []).append(name)
            known = list(filter(None, spans))
            if len(known) == len(axes) and any(s != (a.size,) * 3 for s, a in zip(known, axes, strict=True)):
                found[name] = InputProfile(**{c: tuple(s[n] for s in known) for n, c in enumerate(CORNERS)})
        if lacking:
            raise ConfigError(
                f"`dims` does not size {_described(lacking.items())}.",
                "Add each named axis to `dims`, or give those inputs under `profiles`.",
                key=key,
            )
        return found

    def _span(self, axis: Axis, asked: Dims, free: set[str]) -> Corners | None:
        """A fixed axis is meant only by a name that no free one has."""
        names = [name for name in axis.names if name in asked and (axis.size is None or name not in free)]
        if names:
            return asked[names[0]]
        return self.usual.get(axis.role) if axis.size is None else (axis.size, axis.size, axis.size)


def _of(role: str, sequence: Corners, past: Corners) -> Corners | None:
    return {SEQUENCE: sequence, PAST: past}.get(role)


def _at(items: Sequence[T], index: int) -> T | None:
    return items[min(index, len(items) - 1)] if items else None


def _described(lacking: Iterable[tuple[str, list[str]]]) -> str:
    return " or ".join(f"{axis} (of {listed(names, 2)})" for axis, names in lacking)
