"""Give each free size of the model's inputs a name, and find its range in the profiles."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtbuild.graph import Model, Variable
from trtbuild.profiles import Profile, Range
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE, Interval

Slots = tuple[int | str, ...]
_PLACEHOLDERS = ("", "none", "unk", "unknown")


@dataclass(frozen=True)
class Signature:
    """For each input, a number or a name for each axis, and for each element if it carries a shape."""

    shapes: dict[str, Slots]
    values: dict[str, Slots]

    def spans(self, profile: Profile) -> Iterator[tuple[str, tuple[str, ...], Range, int]]:
        """Each use of a name: (name, (input, "shapes" or "values"), the input's range, index)."""
        for kind, slots, ranges in (
            ("shapes", self.shapes, profile.shapes),
            ("values", self.values, profile.values),
        ):
            for tensor, names in slots.items():
                if tensor in ranges and len(ranges[tensor].min) == len(names):
                    for index, name in enumerate(names):
                        if isinstance(name, str):
                            yield name, (tensor, kind), ranges[tensor], index

    def ranges(self, profiles: Sequence[Profile]) -> dict[str, Interval]:
        """One range for each name that takes in all the profiles."""
        found: dict[str, Interval] = {}
        for profile in profiles:
            for name, _, span, index in self.spans(profile):
                low, high = found.get(name, (span.min[index], span.max[index]))
                found[name] = (min(low, span.min[index]), max(high, span.max[index]))
        names = (name for slots in self.shapes.values() for name in slots if isinstance(name, str))
        return dict.fromkeys(names, (1, LARGEST_SIZE)) | found


def is_placeholder(declared: str | None) -> bool:
    """Names such as "?" and "None" say that a size is free, not that two such sizes are equal."""
    return declared is None or re.sub(r"-1|[\W_]", "", declared).lower() in _PLACEHOLDERS


def signature_of(model: Model, profiles: Sequence[Profile]) -> Signature:
    inputs = model.graph.inputs
    namer = _Namer({dim for tensor in inputs for dim in tensor.shape or () if isinstance(dim, str)})
    shapes: dict[str, Slots] = {}
    values: dict[str, Slots] = {}
    for tensor in inputs:
        declared = _declared(tensor, profiles)
        if declared is not None:
            shapes[tensor.name] = tuple(
                dim if isinstance(dim, int) else namer.name(dim, f"{tensor.name}_dim{axis}")
                for axis, dim in enumerate(declared)
            )
        if profiles and all(tensor.name in profile.values for profile in profiles):
            count = len(profiles[0].values[tensor.name].min)
            values[tensor.name] = tuple(namer.name(None, f"{tensor.name}_{i}") for i in range(count))
    return Signature(shapes, values)


def _declared(tensor: Variable, profiles: Sequence[Profile]) -> Sequence[int | str | None] | None:
    if tensor.shape is None and profiles and tensor.name in profiles[0].shapes:
        return [None] * len(profiles[0].shapes[tensor.name].min)
    return tensor.shape


class _Namer:
    def __init__(self, declared: set[str]) -> None:
        self.given = {name: name for name in declared if _identifier(name) == name}
        self.taken = set(self.given)

    def name(self, declared: str | None, fallback: str) -> str:
        if declared is None or is_placeholder(declared):
            return self._fresh(fallback.replace(":0_", "_"))
        if declared not in self.given:
            self.given[declared] = self._fresh(declared)
        return self.given[declared]

    def _fresh(self, wish: str) -> str:
        name = _identifier(wish)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _identifier(text: str) -> str:
    if text.isidentifier() and not keyword.iskeyword(text) and unicodedata.is_normalized("NFKC", text):
        return text
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"n_{name}"
