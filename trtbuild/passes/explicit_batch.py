"""Give every input a rank, and every axis that varies a name."""

import itertools
import keyword
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from trtbuild.graph import Variable
from trtbuild.profiles import Profile
from trtbuild.rewrite.context import Context
from trtbuild.shapes import notes

_PLACEHOLDER = re.compile(
    r"(unk|unknown|none|null|dynamic|dyn|dim|s|u|d|dynamicdimension)?[\W_\d]*", re.IGNORECASE
)
_RESERVED = frozenset({"min", "max", "floor", "ceil", "abs"})  # these appear in shape expressions
Spans = tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class _Axis:
    tensor: Variable
    index: int
    declared: int | str | None
    spans: Spans  # min, opt and max in each profile

    @property
    def sizes(self) -> set[int]:
        return {size for span in self.spans for size in span}

    @property
    def freed(self) -> bool:
        """Whether the model fixes a size that the profile does not keep to."""
        return isinstance(self.declared, int) and self.declared > 0 and self.sizes != {self.declared}


@dataclass
class _Names:
    by_identity: dict[Hashable, str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    numbers: dict[str, Iterator[int]] = field(default_factory=dict)

    def give(self, identity: Hashable, wanted: str, prefixed: str) -> str:
        """Axes of one identity share a name."""
        if identity not in self.by_identity:
            numbered = (f"{prefixed}_{n}" for n in self.numbers.setdefault(prefixed, itertools.count(2)))
            name = next(x for x in itertools.chain((wanted, prefixed), numbered) if x not in self.taken)
            self.by_identity[identity] = name
            self.taken.add(name)
        return self.by_identity[identity]


def explicit_batch(context: Context) -> None:
    """Take each input's rank from the profile where the model gives none, fix the axes that no profile
    varies, and name the rest. TensorRT takes equal names as equal sizes, so only axes that the model names
    alike and the profile ranges alike share a name.
    """
    inputs = context.model.graph.inputs
    by_input = [_axes(tensor, context.profiles) for tensor in inputs]
    seeks_batch = "free_batch" not in context.config.rewrite.skip
    batch = _freed_batch([axis for axes in by_input for axis in axes]) if seeks_batch else []
    names, holds_batch = _Names(), set(batch)
    freed: dict[str, int] = {}
    fixed: dict[str, dict[int, str | None]] = {}
    for tensor, axes in zip(inputs, by_input, strict=True):
        shape: list[int | str] = []
        for axis in axes:
            may_be_padded = context.config.pad and tensor.shape is not None
            left_free = isinstance(axis.declared, str | None) and (axis.index == 0 or may_be_padded)
            stays_free = axis.freed or left_free
            if len(axis.sizes) == 1 and (not stays_free or tensor.name in context.profiles[0].values):
                shape.append(min(axis.sizes))
                if not isinstance(axis.declared, int) and tensor.name not in context.profiles[0].values:
                    fixed.setdefault(tensor.name, {})[axis.index] = axis.declared
                continue
            shape.append(name := _name(axis, axes, axis in holds_batch, names))
            if axis.freed and isinstance(axis.declared, int):
                freed[name] = axis.declared
        if tensor.shape is None or list(tensor.shape) != shape:
            tensor.shape = shape
            context.changed([tensor.name], f"its shape is now [{', '.join(map(str, shape))}]")
    notes.write(context.model, notes.FIXED_AXES, fixed)
    if batch and (sizes := batch[0].tensor.shape):
        name = str(sizes[batch[0].index])
        context.notes["batch"] = {"names": [name], "size": freed.pop(name), "declared": True}
    if freed:
        context.notes["freed"] = freed


def _axes(tensor: Variable, profiles: list[Profile]) -> list[_Axis]:
    ranges = [profile.shapes[tensor.name] for profile in profiles]
    declared = [None] * len(ranges[0].min) if tensor.shape is None else tensor.shape
    return [
        _Axis(tensor, index, size, tuple((r.min[index], r.opt[index], r.max[index]) for r in ranges))
        for index, size in enumerate(declared)
    ]


def _freed_batch(axes: list[_Axis]) -> list[_Axis]:
    """The fixed axes that the profile frees and that hold the batch: one for each input at most."""
    leading = [axis for axis in axes if axis.freed and axis.index == 0]
    time_major = [
        a for a in axes if a.freed and a.index == 1 and a.declared == 1 and len(a.tensor.shape or ()) <= 3
    ]
    candidates = [axis for axis in leading if axis.declared == 1] or time_major or leading
    if not candidates:
        return []
    first = candidates[0]
    alike = [axis for axis in axes if (axis.declared, axis.spans) == (first.declared, first.spans)]
    return list({axis.tensor: axis for axis in reversed([first, *alike])}.values())[::-1]


def _name(axis: _Axis, siblings: list[_Axis], is_batch: bool, names: _Names) -> str:
    own = _identifier(axis.declared) if isinstance(axis.declared, str) else ""
    identity: Hashable = (axis.tensor, axis.index)
    if is_batch:
        wanted, identity = "batch", "the freed batch"
    elif own and not _PLACEHOLDER.fullmatch(own):
        wanted, identity = own, (axis.declared, axis.spans)
    else:
        wanted = _role(axis, siblings)
        if re.fullmatch(r"s\d+", own):  # torch.export's symbols say which sizes are equal, and nothing more
            identity = (own, axis.spans)
        elif axis.freed and axis.index:  # such as the length of token ids and of their mask
            identity = (axis.index, axis.declared, axis.spans)
    prefixed = _identifier(f"{axis.tensor.name.removesuffix(':0').rpartition('/')[2]}_{wanted}")
    return names.give(identity, wanted, prefixed)


def _identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")
    return f"n_{name}" if name[:1].isdigit() or keyword.iskeyword(name) or name in _RESERVED else name


def _role(axis: _Axis, siblings: list[_Axis]) -> str:
    rank = len(siblings)
    if axis.index == 0:
        return "batch"
    if rank in (4, 5):
        second, last = siblings[1].sizes, siblings[-1].sizes
        channels_last = len(last) == 1 and (len(second) > 1 or max(last) < max(second))
        sides = ["depth", "height", "width"][5 - rank :]
        return ([*sides, "channels"] if channels_last else ["channels", *sides])[axis.index - 1]
    varying = [other for other in siblings[1:] if len(other.sizes) > 1]
    return "length" if len(varying) <= 1 else f"axis{axis.index}"
