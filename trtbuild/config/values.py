"""The kinds of value that a config holds."""

import math
import os
import re
import unicodedata
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, ValidationInfo, WithJsonSchema

from trtbuild import files
from trtbuild.config.section import BadValueError as BadValueError
from trtbuild.config.section import Section as Section
from trtbuild.config.spelling import items_of, shown
from trtbuild.profiles import match_name

LARGEST_SIZE = 2**31 - 1
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\W\d]*|%)", re.IGNORECASE)
_BYTE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_PER_SECOND = {
    **dict.fromkeys(("us", "μs"), 1e6),
    **dict.fromkeys(("ms", "msec"), 1e3),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 1 / 60),
    **dict.fromkeys(("h", "hour", "hours"), 1 / 3600),
}
_LONGEST_TIME = 30 * 86400
_REAL_SIZES = "For an axis that varies, give its smallest, usual and largest size in min, opt and max."
_SHAPE_FORMS = "Write a shape as [1, 3, 224, 224] or 1x3x224x224."


@dataclass(frozen=True)
class Reading:
    """The validation context of a config that a user wrote: relative paths start at `folder`."""

    folder: Path


class ShellText(str):
    """Text from the command line, where a relative path starts at the current folder."""

    __slots__ = ()


def _quantity(value: object, expected: str, example: str) -> tuple[float, str]:
    text = unicodedata.normalize("NFKC", str(value)).strip() if isinstance(value, str | Real) else ""
    match = _QUANTITY.fullmatch(text)
    if not match or not math.isfinite(float(match[1])):
        raise BadValueError(f"Expected {expected}, but got {shown(value)}.", f"Write it like {example}.")
    return float(match[1]), match[2].lower()


def _number(value: object) -> float:
    number, unit = _quantity(value, "a number", "0.001 or 1e-3")
    if unit not in ("", "%"):
        raise BadValueError(f"Expected a number, but got {shown(value)}.", "Leave the unit out.")
    return number / 100 if unit else number


def _seconds(value: object) -> float:
    number, unit = _quantity(value, "a time", "5ms, 3s or 2min")
    if unit not in _PER_SECOND:
        raise BadValueError(f"'{unit}' is not a unit of time.", "Use us, ms, s, min or h.")
    seconds = number / _PER_SECOND[unit]
    if not 0 <= seconds <= _LONGEST_TIME:
        raise BadValueError(f"{shown(value)} is out of range.", "Give a time between 0 and 30 days.")
    return seconds


def _latency(value: object, info: ValidationInfo) -> float:
    number, unit = _quantity(value, "a time", "5ms")
    if info.context and not unit:
        raise BadValueError(f"{shown(value)} has no unit.", f"Write {number:g}ms or {number:g}s.")
    return _seconds(value)


def _byte_count(value: object, info: ValidationInfo) -> int:
    number, unit = _quantity(value, "an amount of memory", "512MiB or 4GiB")
    if not (match := re.fullmatch(r"(?:([kmgt])i?)?(?:b|bytes?)?", unit)):
        raise BadValueError(f"'{unit}' is not a unit of memory.", "Use B, KiB, MiB, GiB or TiB.")
    # trtexec reads a bare number as MiB, and TensorRT's API as bytes.
    if info.context and not unit and 0 < number < 1 << 20:
        raise BadValueError(
            f"{shown(value)} has no unit.", f"Write {number:g}MiB, {number:g}GiB or {number:g}B."
        )
    count = number * _BYTE_UNITS[match[1] or ""]
    if not 0 <= count <= 1 << 50:
        raise BadValueError(f"{shown(value)} is out of range.", "Give an amount between 0 and 1024TiB.")
    return round(count)


def _spell_bytes(count: int) -> str:
    unit = next((unit for unit in "tgmk" if count and count % _BYTE_UNITS[unit] == 0), "")
    return f"{count // _BYTE_UNITS[unit]}{unit.upper()}{'iB' if unit else 'B'}"


def _spell_seconds(seconds: float) -> str:
    return f"{seconds!r}".removesuffix(".0") + "s"


def _path(value: object, info: ValidationInfo) -> Path:
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else value
    if isinstance(text, int) and not isinstance(text, bool):
        text = str(text)
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise BadValueError(f"Expected a path, but got {shown(value)}.")
    folders = [info.context.folder if info.context else Path.cwd()]
    if isinstance(text, ShellText):
        folders.insert(0, Path.cwd())
    # Windows writes backslashes, and macOS decomposes accents.
    slashed = text.replace("\\", "/")
    spellings = [text, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    try:
        paths = [absolute(_file_name(spelling), folder) for folder in folders for spelling in spellings]
    except ValueError as error:
        raise BadValueError(f"{shown(value)} cannot be the name of a file.") from error
    return next(filter(os.path.lexists, paths), paths[0])


def hub_address(value: object) -> str | None:
    """`hf://...`, also from a Path, which keeps only one of the slashes."""
    found = re.fullmatch(r"hf:/+(.*)", str(value)) if isinstance(value, str | Path) else None
    return f"hf://{found[1]}" if found else None


def _file_name(text: str) -> str:
    """Files are named in UTF-8 even where the locale cannot spell them."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text


def absolute(path: str | os.PathLike[str], folder: Path) -> Path:
    """`path` as seen from `folder`. A link keeps its own name, which may say what the file is."""
    whole = folder / os.path.expanduser(path)  # noqa: PTH111 - pathlib raises for an unknown ~user
    if ".." not in whole.parts:
        return whole
    after = len(whole.parts) - whole.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*whole.parts[:after])), *whole.parts[after:])


def with_contents(settings: dict[str, Any], key: str) -> dict[str, Any]:
    """For a cache's key: of a file that a setting names, only the contents count."""
    file = settings.get(key)
    return {**settings, key: files.sha256(file) if file and file.is_file() else None}


def _integer(item: object, whole: object) -> int:
    if isinstance(item, float) and item.is_integer():
        item = int(item)
    # A leading zero is refused because "1,024" is one number to some and two to others.
    if isinstance(item, str) and re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30})", item.strip()):
        item = int(item)
    if isinstance(item, bool) or not isinstance(item, Integral):
        where = "" if item == whole else f" in {shown(whole)}"
        is_open = item is None or (isinstance(item, str) and bool(re.fullmatch(r"\?|[A-Za-z_]+", item)))
        remedy = _REAL_SIZES if is_open and where else _SHAPE_FORMS
        raise BadValueError(f"Expected a whole number, but got {shown(item)}{where}.", remedy)
    if abs(int(item)) > LARGEST_SIZE:
        raise BadValueError(f"{shown(item)} is too large.", f"A size is at most {LARGEST_SIZE}.")
    return int(item)


def integers(value: object) -> tuple[int, ...]:
    return tuple(_integer(item, value) for item in items_of(value))


def sizes(value: object) -> tuple[int, ...]:
    """A shape, from any of its spellings."""
    shape = integers(value)
    for axis, size in enumerate(shape):
        if size < 0:
            raise BadValueError(f"Axis {axis} is {size}, but this shape must hold real sizes.", _REAL_SIZES)
    return shape


def named_sizes(text: str) -> dict[str, tuple[int, ...]]:
    """Shapes as trtexec takes them: `input:1x3x224x224,'other:0':1x8`."""
    shapes: dict[str, tuple[int, ...]] = {}
    # A comma starts another input unless a size follows it: `a:1,3,b:2x3` is two inputs.
    for entry in re.split(r",(?=[^,]*:)", text):
        name, _, shape = entry.rpartition(":")
        if not (name := name.strip().strip("'\"")):
            raise BadValueError(f"{shown(entry)} names no input.", "Write it like input:1x3x224x224.")
        if match_name(name, shapes):
            raise BadValueError(f"'{name}' is given twice.", "Keep one of them.")
        try:
            shapes[name] = sizes(shape)
        except BadValueError as error:
            error.key = (name,)
            raise
    return shapes


def _described(kind: str, *types: str) -> WithJsonSchema:
    forms = [{"type": "array", "items": {"type": "integer"}} if t == "array" else {"type": t} for t in types]
    return WithJsonSchema({"anyOf": forms, "x-kind": kind})


_AS_TIME = PlainSerializer(_spell_seconds, when_used="json")
_AS_MEMORY = PlainSerializer(_spell_bytes, when_used="json")

Number = Annotated[float, BeforeValidator(_number), _described("number", "number", "string")]
Seconds = Annotated[float, BeforeValidator(_seconds), _AS_TIME, _described("time", "number", "string")]
Latency = Annotated[float, BeforeValidator(_latency), _AS_TIME, _described("time", "string")]
ByteCount = Annotated[
    int, BeforeValidator(_byte_count), _AS_MEMORY, _described("memory", "integer", "string")
]
ModelPath = Annotated[
    Path,
    BeforeValidator(lambda value, info: Path(value) if hub_address(value) else _path(value, info)),
    PlainSerializer(lambda path: hub_address(path) or str(path), str, when_used="json"),
    _described("path", "string"),
]
FilePath = Annotated[Path, BeforeValidator(_path), _described("path", "string")]
AS_A_SHAPE = _described("shape", "array", "string", "integer")
Sizes = Annotated[tuple[int, ...], BeforeValidator(sizes), AS_A_SHAPE]
Integers = Annotated[
    tuple[int, ...], BeforeValidator(integers), _described("integers", "array", "string", "integer")
]
