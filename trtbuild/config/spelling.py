"""The ways in which people spell one key or one choice."""

import re
from collections.abc import Iterable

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


def shown(value: object) -> str:
    """A value as a message quotes it."""
    if isinstance(value, dict):
        return "a mapping"
    if value is None:
        return "nothing"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
