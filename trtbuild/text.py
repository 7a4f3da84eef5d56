"""Numbers and names as a person reads them."""

import math
import re
from collections.abc import Mapping, Sequence

# Control characters, the marks that reorder or break a line, and the surrogates that no encoding takes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")


def visible(text: object) -> str:
    """One line in which every character shows: an escape code in a name is spelt out, not obeyed."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5 or unit == "GB":
            break
        count /= 1000
    return f"{count:.0f} {unit}" if unit == "B" or count >= 99.95 else f"{count:.1f} {unit}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s"


def figure(value: object) -> str:
    """Three significant digits. A report holds what is not finite as text or as null."""
    if value is None:
        return "-"
    if not isinstance(value, int | float) or not math.isfinite(value):
        return str(value)
    if 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.3g}"


def share(value: object, digits: int = 6) -> str:
    """A cosine or an agreement, rounded down, so that only a perfect one reads as 1."""
    if not isinstance(value, int | float) or not math.isfinite(value):
        return figure(value)
    return f"{math.floor(round(value * 10**digits, 4)) / 10**digits:.{digits}f}"


def dims(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "[rank unknown]"
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def typed(tensor: Mapping[str, Sequence[object] | None]) -> str:
    return f"{tensor['dtype']} {dims(tensor['shape'])}"
