"""Turn the inputs under `constants` into constants."""

from typing import Any

import numpy as np

from trtbuild.errors import ConfigError, suggest
from trtbuild.graph import Array, Builder, Constant, Variable, all_constants, redirect, type_name
from trtbuild.profiles import match_name, spell
from trtbuild.rewrite.context import Context


def freeze(context: Context) -> None:
    """Give each input under `constants` its value, and take initializers out of the list of inputs."""
    model = context.model
    overridable = set(model.overridable)
    defaults = {c.name: c for c in all_constants(model.graph) if c.name in overridable}
    known: dict[str, Variable | Constant] = {**defaults, **{x.name: x for x in model.graph.inputs}}
    for name, value in context.config.constants.items():
        if not (match := match_name(name, known)):
            raise ConfigError(
                f"The model has no input named '{name}'.", suggest(name, known), key=("constants", name)
            )
        tensor = known[match]
        edit = Builder(model, model.graph, match)
        constant = edit.const(_typed(name, value, tensor))
        redirect(tensor, constant)
        if isinstance(tensor, Variable):
            del known[match]
            edit.define(tensor, "Identity", constant)
        context.changed([match], f"frozen to {str(value)[:60]}, as the config asks")
    model.graph.inputs = [tensor for tensor in model.graph.inputs if tensor.producer is None]
    if model.overridable:
        context.changed(model.overridable, "initializers are no longer listed as inputs")
        model.overridable = []


def _typed(name: str, value: Any, tensor: Variable | Constant) -> Array:
    declared = "any shape" if tensor.shape is None else spell([size or "?" for size in tensor.shape])
    mismatch = ConfigError(
        f"{str(value)[:60]} does not fit the input '{tensor.name}' ({type_name(tensor.dtype)}, {declared}).",
        "Give a value of that type and shape; a single value fills a fixed shape.",
        key=("constants", name),
    )
    try:
        typed = np.array(value, tensor.dtype)
        if value is None or (typed.dtype.kind in "iub" and not np.array_equal(typed, value)):
            raise mismatch
    except (ValueError, TypeError, OverflowError):
        raise mismatch from None
    if tensor.shape is None:
        return typed
    if not typed.ndim:
        return np.full([size if isinstance(size, int) else 1 for size in tensor.shape], typed)
    if typed.ndim != len(tensor.shape) or any(
        isinstance(size, int) and size != given for size, given in zip(tensor.shape, typed.shape, strict=True)
    ):
        raise mismatch
    return typed
