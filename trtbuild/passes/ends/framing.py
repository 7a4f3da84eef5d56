"""What the model is given when the profiles size the caller's frames."""

from dataclasses import dataclass
from typing import TypeVar

from trtbuild.around.ends import CHANNELS, Layout, picture_layout
from trtbuild.config.around import PreprocessSection
from trtbuild.config.profiles import InputProfile
from trtbuild.errors import ConfigError, listed, suggest
from trtbuild.graph import Variable
from trtbuild.profiles import CORNERS, Range, Shape, match_name, spell
from trtbuild.text import dims

T = TypeVar("T")
_KEY = "preprocess"
_Entries = dict[str, InputProfile]


@dataclass(frozen=True)
class Framing:
    """`frames` has the caller's shapes in each profile, as (batch, channels, height, width)."""

    name: str
    layout: Layout
    channels: int
    size: tuple[int, int] | None
    frames: list[Range]
    for_the_model: list[_Entries]


def in_layout(sizes: tuple[T, ...], layout: Layout) -> tuple[T, ...]:
    """From channels first."""
    return sizes if layout == "nchw" else (sizes[0], sizes[2], sizes[3], sizes[1])


def channels_first(sizes: tuple[T, ...], layout: Layout) -> tuple[T, ...]:
    return sizes if layout == "nchw" else (sizes[0], sizes[3], sizes[1], sizes[2])


def framing(inputs: list[Variable], asked: PreprocessSection, profiles: list[_Entries]) -> Framing:
    tensor = _input(inputs, asked)
    declared = tuple(tensor.shape or [None] * 4)
    layout = asked.layout or picture_layout(declared) or "nchw"
    batch, channels, *own = channels_first(declared, layout)
    if isinstance(channels, int) and channels not in CHANNELS:
        raise ConfigError(
            f"The input '{tensor.name}' is {dims(declared)}, not {layout.upper()} with 1 or 3 channels.",
            "Correct preprocess.layout, or remove `preprocess`.",
            key=(_KEY, "layout") if asked.layout else (_KEY,),
        )
    fixed = [side for side in own if isinstance(side, int)]
    size = (wanted[0], wanted[1]) if len(wanted := asked.resize or fixed) == 2 else None
    if size is None and asked.fit != "stretch":
        raise ConfigError(f"`fit: {asked.fit}` needs a size to fit to.", "Set `resize`.", key=(_KEY, "fit"))
    usual = size and (batch if isinstance(batch, int) else 1, channels if channels == 1 else 3, *size)
    frames = [_frames(tensor.name, asked, entries, n, usual) for n, entries in enumerate(profiles or [{}])]
    count = channels if isinstance(channels, int) else min(frames[0].opt[1], 3)
    _check_channels(asked, {span.at(corner)[1] for span in frames for corner in CORNERS}, count)
    inner = []
    for entries, span in zip(profiles or [{}], frames, strict=True):
        corners = {c: in_layout((span.at(c)[0], count, *(size or span.at(c)[2:])), layout) for c in CORNERS}
        inner.append({**entries, match_name(tensor.name, entries) or tensor.name: InputProfile(**corners)})
    return Framing(tensor.name, layout, count, size, frames, inner)


def _input(inputs: list[Variable], asked: PreprocessSection) -> Variable:
    known = {x.name: x for x in inputs}
    pictures = [x for x in inputs if x.shape is None or len(x.shape) == 4]
    if asked.input is not None:
        if (name := match_name(asked.input, known)) is None:
            message = f"The model has no input named '{asked.input}'."
            raise ConfigError(message, suggest(asked.input, known), key=(_KEY, "input"))
        pictures = [x for x in pictures if x.name == name]
    if len(pictures) > 1:
        message = f"Each of {listed(x.name for x in pictures)} could take the frames."
        raise ConfigError(message, "Name one in preprocess.input.", key=(_KEY,))
    if not pictures:
        have = ", ".join(f"'{x.name}' {dims(x.shape)}" for x in inputs)
        message = f"`preprocess` feeds an input of four axes, a batch of pictures. The model has {have}."
        raise ConfigError(message, "Remove `preprocess`, or export the model with a batch axis.", key=(_KEY,))
    return pictures[0]


def _frames(name: str, asked: PreprocessSection, entries: _Entries, index: int, usual: Shape | None) -> Range:
    layout, spelt = asked.frame.layout, match_name(name, entries)
    example = spell(in_layout((1, 3, 720, 1280), layout))
    remedy = f"With `preprocess`, a profile sizes the frames that the caller sends, such as {example}."
    if spelt is None and usual:
        return Range(usual, usual, usual)
    corners = [(getattr(entries[spelt], corner) if spelt else None) or () for corner in CORNERS]
    if any(len(shape) != 4 or 0 in shape for shape in corners):
        raise ConfigError(
            f"No profile gives '{name}' the four sizes of a frame.", remedy, key=("profiles", index)
        )
    span = Range(*(channels_first(shape, layout) for shape in corners))
    if span.min[1] != span.max[1] or span.min[1] not in (*CHANNELS, 4):
        raise ConfigError(
            f"{spell(corners[1])} is not a batch of {layout.upper()} frames with 1, 3 or 4 channels.",
            f"{remedy} Their layout is preprocess.frame.layout.",
            key=("profiles", index, spelt or name),
        )
    return span


def _check_channels(asked: PreprocessSection, given: set[int], taken: int) -> None:
    if len(given) > 1 or (taken == 1 and given != {1}):
        message = (
            f"Frames of {' or '.join(map(str, sorted(given)))} channels cannot feed the model's {taken}."
        )
        raise ConfigError(message, "Give the frames the model's channels in each profile.", key=("profiles",))
    for key in ("mean", "scale"):
        if len(numbers := getattr(asked, key)) not in (1, taken):
            message = (
                f"`preprocess.{key}` has {len(numbers)} numbers, but the model takes {taken} channel(s)."
            )
            raise ConfigError(message, "Give one number, or one per channel.", key=(_KEY, key))
