"""Match the config's profiles to the model's inputs."""

import math
from collections.abc import Iterable

from trtbuild.config.dims import UnsizedError
from trtbuild.config.profiles import InputProfile, Span
from trtbuild.errors import ConfigError, Key, ModelError, suggest
from trtbuild.graph import Variable
from trtbuild.profiles import CORNERS, Profile, Range, Shape, match_name, spell


def match_profiles(inputs: list[Variable], asked: list[dict[str, InputProfile]]) -> list[Profile]:
    """One profile for each that the config gives, or one for a static model, covering every input."""
    for tensor in inputs:
        if tensor.dtype is None:
            kind = tensor.other_type.WhichOneof("value") if tensor.other_type else None
            raise ModelError(
                f"The input '{tensor.name}' is not a tensor of a known type"
                + (f": it is a {kind.removesuffix('_type')}." if kind else "."),
                "TensorRT takes only tensors. Export it with tensor inputs, or cut it with model.inputs.",
            )
    profiles = [_match(inputs, entries, index) for index, entries in enumerate(asked or [{}])]
    for index, profile in enumerate(profiles):
        for name, span in profile.shapes.items():
            first = profiles[0].shapes[name]
            if len(span.min) != len(first.min) or (name in profile.values) != (name in profiles[0].values):
                raise ConfigError(
                    f"'{name}' has another rank or form here than in the first profile.",
                    "An engine's input has one rank: give it the same number of dimensions in every profile.",
                    key=("profiles", index, name),
                )
    return profiles


def check_input_names(inputs: list[Variable], names: Iterable[str], key: Key) -> None:
    known = dict.fromkeys(tensor.name for tensor in inputs)
    for name in names:
        if not match_name(name, known):
            raise ConfigError(
                f"The model has no input named '{name}'.", suggest(name, known), key=(*key, name)
            )


def _match(inputs: list[Variable], entries: dict[str, InputProfile], index: int) -> Profile:
    known = {tensor.name for tensor in inputs}
    check_input_names(inputs, entries, ("profiles", index))
    spelt: dict[str, str] = {}
    for name in entries:
        key: Key = ("profiles", index, name)
        match = match_name(name, known) or name
        if spelt.setdefault(match, name) != name:
            raise ConfigError(
                f"'{name}' and '{spelt[match]}' are the same input.", "Keep one of them.", key=key
            )
    profile = Profile({})
    for tensor in inputs:
        entry = entries[spelt[tensor.name]] if tensor.name in spelt else InputProfile.model_construct()
        key = ("profiles", index, spelt[tensor.name]) if tensor.name in spelt else ("profiles", index)
        span = profile.shapes[tensor.name] = _shapes(tensor, entry, key)
        if entry.values:
            profile.values[tensor.name] = _values(tensor, span, entry.values, key)
    return profile


def _declared(tensor: Variable) -> str:
    return "[" + ", ".join(str(size or "?") for size in tensor.shape or ()) + "]"


def _shapes(tensor: Variable, entry: InputProfile, key: Key) -> Range:
    if entry.min is not None and entry.opt is not None and entry.max is not None:
        if tensor.shape is not None and len(tensor.shape) != len(entry.min):
            raise ConfigError(
                f"The profile gives '{tensor.name}' {len(entry.min)} dimensions ({spell(entry.opt)}), "
                f"but it has rank {len(tensor.shape)}: {_declared(tensor)}.",
                _rank_remedy(tensor, entry.min, entry.opt, entry.max),
                key=key,
            )
        return Range(entry.min, entry.opt, entry.max)
    fixed = tuple(size for size in tensor.shape or () if isinstance(size, int))
    if tensor.shape is not None and len(fixed) == len(tensor.shape):
        return Range(fixed, fixed, fixed)
    if entry.values:
        return Range(*[(len(entry.values.min),)] * 3)
    what = "has no declared shape" if tensor.shape is None else f"has the dynamic shape {_declared(tensor)}"
    raise UnsizedError(
        f"The input '{tensor.name}' {what}, and no profile gives its sizes.",
        f"Add `profiles: [{{{tensor.name}: {{min: [...], opt: [...], max: [...]}}}}]` to the config, or "
        "`dims`, or let `trtbuild init MODEL` write one.",
        key=key,
    )


def _rank_remedy(tensor: Variable, *corners: Shape) -> str:
    assert tensor.dtype is not None
    if tensor.dtype.kind not in "iu" or list(tensor.shape or ()) != [len(corners[0])]:
        return "Give one size for each dimension, the batch included."
    span = ", ".join(f"{corner}: {list(sizes)}" for corner, sizes in zip(CORNERS, corners, strict=True))
    return f"If it carries a shape, write `{tensor.name}: {{values: {{{span}}}}}` in a config's profile."


def _values(tensor: Variable, span: Range, values: Span, key: Key) -> Range:
    assert tensor.dtype is not None
    if tensor.dtype.kind not in "iu" or span.min != span.max or len(values.min) != math.prod(span.min):
        raise ConfigError(
            f"`values` does not fit '{tensor.name}', which is {tensor.dtype} {_declared(tensor)}.",
            "`values` is for an integer input that carries a shape: give one value for each element.",
            key=(*key, "values"),
        )
    return Range(values.min, values.opt, values.max)
