"""The ways in which people spell one key, one choice or one list."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_SYNONYMS = {
    "min": ("minimum", "minshape", "minshapes"),
    "opt": ("optimum", "optimal", "optshape", "optshapes", "optimalshape"),
    "max": ("maximum", "maxshape", "maxshapes"),
    "fp32": ("float32", "float", "f32", "single"),
    "fp16": ("float16", "half", "f16"),
    "bf16": ("bfloat16",),
    "int8": ("i8",),
    "tensorrt": ("trt", "classic"),
    "tensorrtrtx": ("rtx", "trtrtx"),
}
_MEANINGS = {synonym: word for word, synonyms in _SYNONYMS.items() for synonym in synonyms}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def fold(word: object) -> str:
    """The same text for every spelling of a word: `minShape`, `min_shape` and `MIN` all give "min"."""
    folded = re.sub(r"(?<=.)[-_ ](?=.)", "", str(word).strip().lower())
    return _MEANINGS.get(folded, folded)


def meant(word: object, choices: Iterable[str]) -> str | None:
    """The one of `choices` that `word` is a spelling of."""
    folded = fold(word)
    return next((choice for choice in choices if fold(choice) == folded), None)


def truth(value: object) -> bool | None:
    """What `true`, `yes`, `off` and the like mean; None for anything else."""
    if isinstance(value, str):
        return _TRUTHS.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def items_of(value: Any) -> list[Any]:
    """The members of a list, or of one typed as text: `1x3`, `(1, 3)`, `1,3` or `1 3`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        alone = len(value) == 1 and isinstance(value[0], str)
        return items_of(value[0]) if alone else list(value)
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


def shown(value: object) -> str:
    """A value as a message quotes it."""
    if isinstance(value, dict):
        return "a mapping"
    if value is None:
        return "nothing"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
