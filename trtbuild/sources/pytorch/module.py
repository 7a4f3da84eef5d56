"""An nn.Module, from memory or from a trusted pickle."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from trtbuild.errors import Error, ModelError
from trtbuild.sources.pytorch import examples, exporters
from trtbuild.sources.pytorch.loaded import LoadedTorch, leaves, output_names
from trtbuild.sources.refusals import EXPORT_TORCH
from trtbuild.sources.request import Feed, Loaded, SourceSpec, first_line


def store(module: Any, request: SourceSpec) -> None:
    """cloudpickle copies the classes that a child could not import, such as those of `__main__`."""
    import cloudpickle

    try:
        torch.save(getattr(module, "_orig_mod", module), request.path, pickle_module=cloudpickle)
    except OSError:
        raise
    except Exception as error:
        raise ModelError(
            "The module cannot be copied to the process that converts it.",
            "Export it with torch.export.export, and pass the result.",
            details=[first_line(error)],
        ) from error


def load(request: SourceSpec) -> Loaded:
    module = _unpickled(request)
    parameters = list(inspect.signature(module.forward).parameters.values())
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = {p.name: p.default is p.empty for p in named}
    takes_any = not named or any(p.kind == p.VAR_POSITIONAL for p in parameters)
    names = examples.input_names(required, takes_any, request) or ["input"]
    # A flag or a number stays a Python value, so that the model can branch on it.
    constants = {name: torch.tensor(v) if isinstance(v, list) else v for name, v in request.constants.items()}
    call = partial(_call, module, parameters, constants)
    found = examples.find(module, call, names, request, {})
    types = {name: tensor.dtype for name, tensor in found.tensors.items()}
    exporting = partial(export, Flat(module, call, names).eval(), found, request.handlers)
    return LoadedTorch(request, types, output_names(found.result), call, exporting, found.warnings)


def _unpickled(request: SourceSpec) -> Any:
    try:
        module = torch.load(request.path, map_location="cpu", weights_only=False)
    except Exception as error:
        raise ModelError(
            f"PyTorch cannot unpickle {request.name}.",
            "Its classes must be importable (see PYTHONPATH); or export it with torch.export.save.",
            details=[first_line(error)],
        ) from error
    if isinstance(module, dict):  # a training checkpoint that holds the module itself
        held = {key: value for key, value in module.items() if isinstance(value, torch.nn.Module)}
        module = held.get("model", next(iter(held.values())) if len(held) == 1 else None)
    if not isinstance(module, torch.nn.Module):
        raise ModelError(f"{request.name} does not hold one PyTorch module.", EXPORT_TORCH)
    parallel = isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel)
    return (module.module if parallel else module).eval()


def _call(module: Any, parameters: list[inspect.Parameter], constants: Feed, tensors: Feed) -> Any:
    """Pass by position as far as possible, as hooks expect, and the rest by name."""
    rest, positional = tensors | constants, []
    for parameter in parameters:
        if parameter.kind == parameter.VAR_POSITIONAL:
            declared = {each.name for each in parameters}
            positional += [rest.pop(name) for name in tensors if name in rest and name not in declared]
        elif parameter.name in rest and parameter.kind != parameter.KEYWORD_ONLY:
            positional.append(rest.pop(parameter.name))
        else:
            break
    return module(*positional, **rest)


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns nothing but tensors, in order."""

    def __init__(self, module: Any, call: Callable[[Feed], Any], names: list[str]) -> None:
        super().__init__()
        self.model, self.call, self.names = module, call, names

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(tensor for _, tensor in leaves(self.call(dict(zip(self.names, tensors, strict=True)))))


def export(
    flat: Flat, found: examples.Examples, files: tuple[Path, ...], target: Path, opset: int
) -> tuple[str, list[str]]:
    try:
        return exporters.export_module(flat, target, opset, found, files)
    except Error:
        raise
    except Exception as error:
        failure = exporters.explained(error, opset, flat.names)
        if exporters.depends_on_data(error):  # a trace would keep one branch, and be silently wrong
            raise failure from error
    try:
        exporter = exporters.export_script(flat, target, opset, found.tensors, found.varying)
    except Exception as error:
        if later := re.search(r"added in version (\d+)", str(error)):
            remedy = f"Set `model.opset: {later[1]}`, at which it may be traced instead. {failure.remedy}"
            failure = ModelError(failure.message, remedy, details=failure.details)
        raise failure from error
    return exporter, [
        f"torch.export failed ({failure.details[0]}), so the module was traced. "
        "A trace keeps only the Python branches that its example input took."
    ]
