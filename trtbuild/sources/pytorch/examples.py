"""Example inputs for a model that records neither their shapes nor their types."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from trtbuild.errors import ConfigError, Key, ModelError, listed
from trtbuild.profiles import match_name, spell
from trtbuild.sources.request import Feed, SourceSpec, last_line, unknown_name

_INTEGER_NAME = re.compile(
    r"(?i)(^|_)(ids?|idx|index|indices|tokens?|lengths?|lens?|positions?)$|attention_mask"
)
_MOST_ATTEMPTS = 16


@dataclass
class Examples:
    tensors: Feed
    varying: dict[str, list[int]]
    result: Any
    warnings: list[str]


def input_names(parameters: dict[str, bool], open_ended: bool, request: SourceSpec) -> list[str]:
    """The arguments that become inputs. `parameters` says of each whether it is required."""
    named: dict[str, Key] = {name: ("constants", name) for name in request.constants}
    named |= {name: ("model", "input_types", name) for name in request.input_types}
    given: dict[str, Key] = {
        name: ("model", "inputs", index) for index, name in enumerate(request.inputs or [])
    }
    given |= {
        name: wanted.key
        for name, wanted in request.shapes.items()
        if "*" not in name and not match_name(name, given)
    }
    for name, key in (named | given).items():
        if not open_ended and not match_name(name, parameters):
            raise unknown_name(name, "input", parameters, key)
    names = [
        name
        for name, required in parameters.items()
        if required or match_name(name, given) or request.wanted(name)
    ]
    names += [name for name in given if not match_name(name, parameters)]
    return [name for name in names if name not in request.constants] or list(parameters)[:1]


def find(
    model: Any, call: Callable[[Feed], Any], names: list[str], request: SourceSpec, recorded: Feed
) -> Examples:
    """Inputs on which `call` runs. `recorded` holds those that a trace was made with."""
    unknown = [name for name in names if not request.wanted(name) and name not in recorded]
    if unknown and request.shapes:
        raise ConfigError(
            f"The model does not record the shape of {listed(unknown)}, and no profile gives it.",
            "Add it to the profile, or give it a value in constants.",
            key=("profiles", 0),
        )
    floats = next((p.dtype for p in _weights(model) if p.is_floating_point()), torch.float32)
    first_error = None
    for guess, free_axes in _guesses(model) if unknown else [((), [])]:
        shapes, varying = {}, {}
        for name in names:
            if wanted := request.wanted(name):
                shapes[name] = request.examples[request.spelling(name) or name]
                varying[name] = [axis for axis, size in enumerate(wanted.dims) if size is None]
            else:
                shapes[name], varying[name] = (
                    (recorded[name].shape, []) if name in recorded else (guess, free_axes)
                )
        for dtypes in _types(names, floats, request, recorded):
            tensors = {name: _example(shapes[name], dtype) for name, dtype in zip(names, dtypes, strict=True)}
            try:
                with torch.no_grad():
                    result = call({name: tensor.clone() for name, tensor in tensors.items()})
            except MemoryError:
                raise
            except Exception as error:
                first_error = first_error or (error, tensors)
                continue
            warning = f"The model records no input shapes; {spell(guess)} is a guess. A profile settles it."
            return Examples(tensors, varying, result, [warning] if unknown else [])
    if unknown or not first_error:
        raise ConfigError(
            f"The model does not record the shape of {listed(unknown)}.",
            "Give it in profiles, or with --shapes.",
            key=("profiles",),
        )
    cause, tensors = first_error
    tried = ", ".join(
        f"{name}={spell(t.shape)} {str(t.dtype).removeprefix('torch.')}" for name, t in tensors.items()
    )
    raise ModelError(
        f"PyTorch cannot run the model at {tried}.",
        "Check the profile's shapes, and the types in model.input_types.",
        details=[last_line(cause)],
    ) from cause


def _weights(model: Any) -> Iterator[Any]:
    return iter(model.parameters() if hasattr(model, "parameters") else ())


def _guesses(model: Any) -> Iterator[tuple[tuple[int, ...], list[int]]]:
    """Shapes that the first weight suggests, with their free axes, so that `init` has something to show."""
    first = next((weight for weight in _weights(model) if weight.ndim >= 2), None)
    if first is not None and first.ndim > 2:
        spatial = first.ndim - 2
        for side in (224, 32, 28) if spatial < 3 else (16,):
            yield (2, first.shape[1], *[side] * spatial), [0, *range(2, 2 + spatial)]
    elif first is not None:
        yield (2, first.shape[1]), [0]
        yield (2, 16), [0, 1]


def _types(names: list[str], floats: Any, request: SourceSpec, recorded: Feed) -> Iterator[tuple[Any, ...]]:
    """Choices of element types, the likeliest first."""
    options = []
    for name in names:
        if given := match_name(name, request.input_types):
            options.append([getattr(torch, request.input_types[given])])
        elif name in recorded:
            options.append([recorded[name].dtype])
        elif _INTEGER_NAME.search(name):
            options.append([torch.int64, floats, torch.bool])
        else:
            options.append([floats, torch.int64, torch.bool])
    picks = itertools.islice(itertools.product(*(range(len(each)) for each in options)), 4096)
    for pick in sorted(picks, key=sum)[:_MOST_ATTEMPTS]:
        yield tuple(each[index] for each, index in zip(options, pick, strict=True))


def _example(shape: tuple[int, ...], dtype: Any) -> Any:
    if dtype.is_floating_point:
        return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    return torch.ones(shape, dtype=dtype)
