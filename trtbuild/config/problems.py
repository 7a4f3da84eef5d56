"""pydantic's findings, in the words of someone who edits a YAML file."""

import difflib
from typing import Literal, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from trtbuild.config.keys import dotted, every_key, names_in, type_at
from trtbuild.config.spelling import fold, meant, shown
from trtbuild.errors import ConfigError, Key, listed, suggest

NO_MODEL = "The config names no model.", "Add a line such as `model: model.onnx`."
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "string": "text",
    "list": "a list",
    "tuple": "a list",
    "dict": "a mapping of `name: value`",
    "model": "a mapping of `key: value`",
}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
# What other tools call a setting.
_ELSEWHERE = {
    **dict.fromkeys(("fp16", "bf16", "int8", "dtype"), "precision"),
    **dict.fromkeys(("min", "opt", "max", "shape", "inputshape", "inputshapes"), "profiles"),
    "onnx": "model",
}
_NO_SUCH_SETTING: dict[Key, str] = {
    (
        "data",
        "std",
    ): "Pixels become (pixel - mean) * scale, so give `scale` as 1 / std, on a range of 0 to 255.",
    **{(key,): "The output folder is not in the config: give it with -o." for key in ("out", "output")},
}
_EXAMPLES = {
    ("data", "ranges"): "ranges: {NAME: [0, 255]}",
    ("constants",): "constants: {is_training: false}",
    ("benchmark", "enabled"): "benchmark: {duration: 3s}",
    ("verify", "enabled"): "verify: {atol: 1e-4}",
}


def problems(error: ValidationError) -> list[ConfigError]:
    """Unknown keys come first, since a misspelt key also leaves the right one missing."""
    found = error.errors(include_url=False)
    unknown = [finding for finding in found if finding["type"] == "extra_forbidden"]
    rest = [f for f in found if f["type"] != "extra_forbidden" and not (unknown and f["type"] == "missing")]
    distinct: dict[tuple[Key, str], ConfigError] = {}
    for problem in map(_problem, unknown + rest):
        # One shape that stands for min, opt and max is wrong once, not three times.
        distinct.setdefault((problem.key[:-1], problem.message), problem)
    return list(distinct.values())


def _problem(finding: ErrorDetails) -> ConfigError:
    key, kind, context = finding["loc"], finding["type"], finding.get("ctx", {})
    got = shown(finding["input"])
    if kind == "extra_forbidden":
        return unknown_key(key)
    if kind == "value_error":
        cause = context["error"]
        return ConfigError(str(cause), getattr(cause, "remedy", ""), key=key + getattr(cause, "key", ()))
    if kind == "missing":
        if key == ("model",):
            return ConfigError(*NO_MODEL)
        what = "A value" if isinstance(key[-1], int) else f"'{key[-1]}'"
        return ConfigError(f"{what} is missing.", key=key[:-1])
    if kind == "literal_error" and get_origin(type_at(key)) is Literal:
        choices = [str(choice) for choice in get_args(type_at(key))]
        return ConfigError(f"{got} is not a choice here.", f"Choose from: {listed(choices, 30)}.", key=key)
    if bound := next((name for name in _BOUNDS if name in context), None):
        return ConfigError(f"This must be {_BOUNDS[bound]} {context[bound]}, but it is {got}.", key=key)
    if expected := _EXPECTED.get(kind.split("_")[0]):
        quote = kind == "string_type" and isinstance(finding["input"], float | bool)
        remedy = "Put quotes round it." if quote else ""
        if example := next((text for start, text in _EXAMPLES.items() if key[: len(start)] == start), None):
            remedy = f"Write it like `{example}`."
        if names := names_in(type_at(key)):
            remedy = f"Its keys are: {listed(names, 30)}."
        return ConfigError(f"Expected {expected}, but got {got}.", remedy, key=key)
    return ConfigError(f"{finding['msg']}.", key=key)


def unknown_key(key: Key) -> ConfigError:
    return ConfigError(f"Unknown key {shown(str(key[-1]))}.", _hint(str(key[-1]), key[:-1]), key=key)


def _hint(word: str, parent: Key) -> str:
    choices = names_in(type_at(parent))
    if ":" in word and meant(word.partition(":")[0], choices):
        return "Put a space after the colon."
    if hint := _NO_SUCH_SETTING.get((*parent, fold(word))):
        return hint
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.75):
        return f"Did you mean '{nearest[0]}'?"
    if homes := [dotted(key) for key in every_key() if fold(key[-1]) == fold(word)]:
        return f"Did you mean {' or '.join(map(repr, homes))}? Check the indentation."
    if not parent and fold(word) in _ELSEWHERE:
        return f"Did you mean '{_ELSEWHERE[fold(word)]}'?"
    return suggest(word.lower(), choices, most=30)
