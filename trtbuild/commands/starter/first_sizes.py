"""The sizes that a person would first try for each free axis, before anyone knows whether they run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from trtbuild import shapes
from trtbuild.graph import Constant, Model, Node, Tensor, Variable, all_nodes
from trtbuild.ops import COPIERS, GATHERS, operator
from trtbuild.outcome import Json
from trtbuild.passes.axes import SOUND, is_batch
from trtbuild.profiles import CORNERS, Profile, Range, Shape, match_name
from trtbuild.walk import reach

_TRAINING = re.compile(r"train|learning_phase", re.IGNORECASE)
_CARRIES_VALUES = COPIERS | {"Add", "Cast", "Concat", "Div", "Max", "Min", "Mul", "Sub"}
_MOST_VALUES = 8
_NEARBY_NODES = 24


@dataclass(frozen=True)
class Wish:
    min: int
    opt: int
    max: int
    is_batch: bool = False
    lowest: int = 1  # the search for sizes that run stays within these two
    highest: int = 1 << 16

    def within(self, low: int, high: int | None) -> "Wish":
        highest = max(self.highest, self.max, low) if high is None else high
        opt = min(max(self.opt, low), highest)
        least = self.min if self.min < opt else opt // 2
        most = self.max if self.max > opt else 2 * opt
        return Wish(max(least, low, 1), opt, min(most, highest), self.is_batch, max(low, 1), highest)


@dataclass(frozen=True)
class Wished:
    profile: Profile
    free: dict[tuple[str, int], Wish]  # by input and axis, where the model leaves the size open


# Powers of two, which the strides of most networks divide.
_SIDE, _VOLUME_SIDE, _CHANNELS = Wish(128, 256, 512), Wish(32, 64, 96), Wish(3, 3, 3)
_TOKENS, _STEPS, _VALUE = Wish(1, 128, 512), Wish(8, 64, 256), Wish(4, 16, 64)
_SAMPLES = Wish(8000, 16000, 80000)  # from half a second to five, at 16 kHz


def wished_profile(model: Model, usual: dict[str, Shape], limits: Json) -> Wished:
    """Each free axis of the model's inputs must have its name.

    `usual` holds the shapes that the user gave, and `limits` the range that the source allows on each axis.
    """
    by_name: dict[str, Wish] = {}
    for tensor in sorted(model.graph.inputs, key=lambda x: not match_name(x.name, usual)):
        given = usual.get(match_name(tensor.name, usual) or "")
        for axis, dim in enumerate(tensor.shape or ()):
            if isinstance(dim, str) and dim not in by_name:
                wish = _wish(tensor, axis, dim)
                by_name[dim] = _around(given[axis], wish) if given else wish
    for tensor in model.graph.inputs:
        for dim, limit in zip(tensor.shape or (), limits.get(tensor.name, ()), strict=False):
            if isinstance(dim, str) and limit:
                by_name[dim] = by_name[dim].within(*limit)
    wished = Wished(Profile({}), {})
    for tensor in model.graph.inputs:
        axes = [by_name[dim] if isinstance(dim, str) else _fixed(dim or 0) for dim in tensor.shape or ()]
        span = wished.profile.shapes[tensor.name] = _range(axes)
        wished.free.update(
            {(tensor.name, at): axes[at] for at, dim in enumerate(tensor.shape or ()) if isinstance(dim, str)}
        )
        if span.min == span.max and _carries_shape(tensor, span.min):
            wished.profile.values[tensor.name] = _range([_VALUE] * (span.min[0] if span.min else 1))
    return wished


def guess_ranks(model: Model) -> list[str]:
    """Give each input that has no rank the usual one that most nodes can take, and return their names."""
    rankless = [tensor for tensor in model.graph.inputs if tensor.shape is None and not tensor.other_type]

    def faults(tensor: Variable, rank: int) -> int:
        tensor.shape = [None] * rank
        analysis = shapes.infer(model)
        return sum(analysis.fixed(demand.condition) == 0 for demand in analysis.demands) + len(
            analysis.unproved
        )

    for tensor in rankless:
        kernels = [len(weight.shape) for weight in _conv_weights(tensor)]
        ranks = dict.fromkeys([*kernels, *([0] if tensor.dtype == bool else []), 2, 3, 4, 1, 5])
        tensor.shape = [None] * min(ranks, key=lambda rank: faults(tensor, rank))
    return [tensor.name for tensor in rankless]


def training_switches(model: Model) -> dict[str, bool | float]:
    """The inputs that only training needs, each with its value for inference."""
    is_random = any(node.op == "Dropout" or node.op.startswith("Random") for node in all_nodes(model.graph))
    found: dict[str, bool | float] = {}
    for tensor in model.graph.inputs:
        if tensor.shape or tensor.dtype is None:
            continue
        name = tensor.name.lower()
        decides = is_random and any(node.op in ("If", "Dropout") for node in _nearby(tensor))
        if tensor.dtype.kind == "b" and (decides or _TRAINING.search(name)):
            found[tensor.name] = False
        elif tensor.dtype.kind == "f" and is_random and ("keep" in name or "drop" in name):
            found[tensor.name] = float("keep" in name)
    return found


def _range(wishes: list[Wish]) -> Range:
    return Range(*(tuple(getattr(wish, corner) for wish in wishes) for corner in CORNERS))


def _fixed(size: int) -> Wish:
    return Wish(size, size, size)


def _around(size: int, wish: Wish) -> Wish:
    if wish.is_batch:
        return Wish(1, size, max(wish.max, 2 * size), True)
    return _fixed(size) if wish is _CHANNELS else Wish(max(size // 2, 1), size, 2 * size)


def _wish(tensor: Variable, axis: int, name: str) -> Wish:
    rank = len(tensor.shape or ())
    if rank > 1 and is_batch(name, axis):
        return Wish(1, 1, {4: 4, 5: 2}.get(rank, 8), True)
    if rank in (4, 5) and not re.search("seq|len|past", name, re.IGNORECASE):
        if "channel" in name.lower():
            return _CHANNELS
        return _SIDE if rank == 4 else _VOLUME_SIDE
    if tensor.dtype is not None and tensor.dtype.kind in "iub" and rank > 1:
        return _TOKENS
    return _SAMPLES if axis == rank - 1 and _is_sound(tensor) else _STEPS


def _is_sound(tensor: Variable) -> bool:
    """A waveform meets a Fourier transform, or a wide one-dimensional kernel over one channel."""
    wide = (len(w.shape) == 3 and w.shape[1] == 1 and w.shape[2] >= 8 for w in _conv_weights(tensor))
    spectral = (node.op in ("STFT", "DFT") for node in _nearby(tensor))
    return bool(SOUND.search(tensor.name)) or any(wide) or any(spectral)


def _conv_weights(tensor: Variable) -> list[Constant]:
    weights = (node.input(1) for node in _nearby(tensor) if node.is_op("Conv", "ConvTranspose"))
    return [weight for weight in weights if isinstance(weight, Constant)][:1]


def _nearby(tensor: Tensor) -> list[Node]:
    """The first few nodes that the tensor's values reach, nearest first."""
    nodes = tensor.consumers
    for node in nodes:
        if len(nodes) > _NEARBY_NODES:
            break
        if node.op != "Shape":
            nodes += [later for made in node.outputs for later in made.consumers if later not in nodes]
    return nodes


def _carries_shape(tensor: Variable, shape: Shape) -> bool:
    if tensor.dtype is None or tensor.dtype.kind != "i" or len(shape) > 1 or sum(shape) > _MOST_VALUES:
        return False

    def onward(x: Tensor) -> Iterator[Tensor]:
        for node in x.outputs:
            if node.op in _CARRIES_VALUES and (node.op not in GATHERS or node.input(0) is x):
                yield from node.outputs

    return any(
        node.input(index) is x
        for x in reach([tensor], onward)
        for node in x.outputs
        for index in operator(node.op).sizes
    )
