"""The kinds of value that a config holds, and the base of its sections."""

import math
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from trtbuild.config.spelling import meant, shown
from trtbuild.errors import Key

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
_SHAPE_FORMS = "Write a shape as [1, 3, 224, 224] or 1x3x224x224."


class BadValueError(ValueError):
    """What a validator raises. `key` leads from the validated value to the part at fault."""

    def __init__(self, message: str, remedy: str = "", key: Key = ()) -> None:
        super().__init__(message)
        self.remedy = remedy
        self.key = key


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


def _items(value: Any) -> list[Any]:
    """The members of a list, or of one typed as text: `1x3`, `(1, 3)`, `1,3` or `1 3`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        alone = len(value) == 1 and isinstance(value[0], str)
        return _items(value[0]) if alone else list(value)
    if not isinstance(value, str):
        return [value]
    text = unicodedata.normalize("NFKC", value).strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip().removesuffix(",").strip()
        if not text:
            return []
    if text == "scalar":
        return []
    return re.split(r"\s*,\s*|(?<=[\d?])\s*[xX*\u00d7]\s*|(?<=[A-Z])x|\s+", text)


def _integer(item: object, whole: object) -> int:
    if isinstance(item, float) and item.is_integer():
        item = int(item)
    # A leading zero is refused because "1,024" is one number to some and two to others.
    if isinstance(item, str) and re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30})", item.strip()):
        item = int(item)
    if isinstance(item, bool) or not isinstance(item, Integral):
        where = "" if item == whole else f" in {shown(whole)}"
        raise BadValueError(f"Expected a whole number, but got {shown(item)}{where}.", _SHAPE_FORMS)
    if abs(int(item)) > LARGEST_SIZE:
        raise BadValueError(f"{shown(item)} is too large.", f"A size is at most {LARGEST_SIZE}.")
    return int(item)


def integers(value: object) -> tuple[int, ...]:
    return tuple(_integer(item, value) for item in _items(value))


def sizes(value: object) -> tuple[int, ...]:
    """A shape, from any of its spellings."""
    shape = integers(value)
    for axis, size in enumerate(shape):
        if size < 0:
            raise BadValueError(
                f"Axis {axis} is {size}, but this shape must hold real sizes.",
                "For an axis that varies, give its smallest, usual and largest size in min, opt and max.",
            )
    return shape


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
FilePath = Annotated[Path, BeforeValidator(_path), _described("path", "string")]
Sizes = Annotated[tuple[int, ...], BeforeValidator(sizes), _described("shape", "array", "string", "integer")]
Integers = Annotated[
    tuple[int, ...], BeforeValidator(integers), _described("integers", "array", "string", "integer")
]


def bare(annotation: Any) -> Any:
    """A field's type without `| None` and without its validators."""
    if get_origin(annotation) is Annotated:
        return bare(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not type(None)]
        return bare(members[0]) if len(members) == 1 else annotation
    return annotation


def _as_declared(value: Any, annotation: Any, key: Key) -> Any:
    """Forgive what can mean only one thing: a choice in capitals, a list of one without its brackets."""
    kind = bare(annotation)
    origin, members = get_origin(kind), get_args(kind)
    if origin is Literal and isinstance(value, str):
        return meant(value, (member for member in members if isinstance(member, str))) or value
    if origin is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_as_declared(item, members[0], (*key, index)) for index, item in enumerate(items)]
    if origin is dict and isinstance(value, Mapping):
        return {str(name): _as_declared(item, members[1], (*key, str(name))) for name, item in value.items()}
    if origin is tuple and ... not in members and isinstance(value, str):
        return _items(value)
    if kind is str and isinstance(value, int) and not isinstance(value, bool):
        return str(value)  # exporters number their tensors
    if kind is int and isinstance(value, bool):
        raise BadValueError(f"Expected a number, but got {shown(value)}.", key=key)
    return value


class Section(BaseModel):
    """A mapping of known keys. A key left empty has its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def respelt(cls, data: Mapping[Any, Any]) -> dict[str, Any]:
        """`data` with each key that this section knows in its declared spelling."""
        result: dict[str, Any] = {}
        for key, value in data.items():
            name = key if key in cls.model_fields else meant(key, cls.model_fields) or str(key)
            if name in result:
                raise BadValueError(f"'{name}' is given twice.", "Keep one of them.", key=(str(key),))
            result[name] = value
        return result

    @classmethod
    def spelt_out(cls, data: Any) -> Any:
        """`data` with this section's shorthands written in full."""
        return cls.respelt(data) if isinstance(data, Mapping) else data

    @model_validator(mode="before")
    @classmethod
    def _forgive(cls, data: Any) -> Any:
        data = cls.spelt_out(data)
        if not isinstance(data, Mapping):
            return data
        fields = cls.model_fields
        return {
            key: _as_declared(value, fields[key].annotation, (key,)) if key in fields else value
            for key, value in data.items()
            if value is not None or key not in fields
        }
