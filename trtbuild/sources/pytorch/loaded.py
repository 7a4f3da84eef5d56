"""A PyTorch model in the child: convert it, and run it as the reference."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch

from trtbuild import graph, progress
from trtbuild.errors import ConfigError, ModelError
from trtbuild.outcome import Json
from trtbuild.profiles import Point, match_name
from trtbuild.sources.naming import set_interface
from trtbuild.sources.pytorch import compat
from trtbuild.sources.request import Conversion, Feed, SourceSpec, last_line, unknown_name

DEFAULT_OPSET = 18


@dataclass
class LoadedTorch:
    """`call` takes tensors by input name. `export` writes an ONNX file with the inputs and the flat outputs
    in order, and returns the exporter's name and its warnings. `types` are the inputs' element types."""

    request: SourceSpec
    types: dict[str, Any]
    outputs: list[str]
    call: Callable[[Feed], Any]
    export: Callable[[Path, int], tuple[str, list[str]]]
    warnings: list[str] = field(default_factory=list)
    limits: Json = field(default_factory=dict)
    title: str = f"PyTorch {torch.__version__}"

    def __post_init__(self) -> None:
        request = self.request
        self.outputs = [f"{name}_output" if name in self.types else name for name in self.outputs]
        self.fixed = {
            n: self._constant(n, value) for n, value in request.constants.items() if n in self.types
        }
        self.inputs = _spelt(request.inputs or [], "input", list(self.types))
        self.inputs |= {n: n for n in self.types if n not in self.fixed and n not in self.inputs.values()}
        self.chosen = _spelt(request.outputs or self.outputs, "output", self.outputs)

    def _constant(self, name: str, value: Any) -> Any:
        try:
            return torch.as_tensor(value, dtype=self.types[name])
        except (TypeError, ValueError, RuntimeError):
            raise ConfigError(
                f"The value of '{name}' is not of type {self.types[name]}.", key=("constants", name)
            ) from None

    def convert(self, target: Path) -> Conversion:
        progress.step("exporting with PyTorch")
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            raw = Path(folder, "exported.onnx")
            exporter, warnings = self.export(raw, self.request.opset or DEFAULT_OPSET)
            model = graph.load(raw)
            self.rename(model)
            graph.save(model, target)
        if self.request.opset not in (None, model.opset):
            warnings.append(
                f"PyTorch cannot write this model in opset {self.request.opset}, and used {model.opset}."
            )
        inputs = [tensor.name for tensor in model.graph.inputs]
        limits = {name: self.limits[own] for name, own in self.inputs.items() if own in self.limits}
        return Conversion(
            exporter, model.opset, inputs, list(self.chosen), [], self.warnings + warnings, limits
        )

    def rename(self, model: graph.Model) -> None:
        """Apply the config's names, constants and choice of outputs to what the exporter wrote."""
        top = model.graph
        if len(top.outputs) != len(self.outputs):
            raise ModelError(
                f"The model returns {len(self.outputs)} tensors, but PyTorch exported {len(top.outputs)}.",
                "Wrap it in a module that returns a tuple of tensors, and nothing else.",
            )
        made = dict(zip(self.outputs, top.outputs, strict=True))
        exported = {tensor.name: tensor for tensor in top.inputs}
        for name in self.fixed.keys() & exported.keys():
            constant = graph.Constant(model.fresh_name(name), to_numpy(self.fixed[name]))
            graph.redirect(exported[name], constant)
            made = {key: constant if tensor is exported[name] else tensor for key, tensor in made.items()}
        # The older exporter drops an input that nothing reads. One that the profiles size is put back.
        for name, own in self.inputs.items():
            if own not in exported and (wanted := self.request.wanted(name)):
                dtype = to_numpy(torch.zeros((), dtype=self.types[own])).dtype
                shape = [size or f"unread_{len(exported)}_{axis}" for axis, size in enumerate(wanted.dims)]
                exported[own] = graph.Variable(own, dtype, shape)
        inputs = {name: exported[own] for name, own in self.inputs.items() if own in exported}
        set_interface(model, inputs, {name: made[own] for name, own in self.chosen.items()})
        _name_axes(model)

    def run(self, feed: Feed) -> Feed:
        compat.sort_stably()
        tensors = {
            own: _to_torch(feed[name], self.types[own]) for name, own in self.inputs.items() if name in feed
        }
        try:
            with torch.no_grad():
                results = dict(
                    zip(self.outputs, (t for _, t in leaves(self.call(tensors | self.fixed))), strict=True)
                )
        except MemoryError:
            raise
        except Exception as error:
            shapes = Point({name: np.shape(value) for name, value in feed.items()})
            raise ModelError(
                f"{self.title} cannot run the model at {shapes}.", details=[last_line(error)]
            ) from error
        return {name: to_numpy(results[own]) for name, own in self.chosen.items()}


def _spelt(names: list[str], what: str, known: list[str]) -> dict[str, str]:
    for index, name in enumerate(names):
        if not match_name(name, known):
            raise unknown_name(name, what, known, ("model", f"{what}s", index))
    return {name: match_name(name, known) or name for name in names}


def _name_axes(model: graph.Model) -> None:
    """Name the batch, number the other symbols for `explicit_batch` to name, and forget the derived ones."""
    names: dict[str, str | int] = {}
    for tensor in model.graph.inputs:
        for axis, size in enumerate(tensor.shape or ()):
            if isinstance(size, str) and size.isdigit():  # a symbol that the exporter found to be fixed
                names[size] = int(size)
            elif isinstance(size, str) and size.isidentifier() and size not in names:
                is_batch = axis == 0 and "batch" not in names.values()
                names[size] = "batch" if is_batch else f"s{len(names)}"
    for tensor in model.graph.inputs:
        if tensor.shape:
            tensor.shape = [names.get(size) if isinstance(size, str) else size for size in tensor.shape]
    # Where axes vary, the sizes that the exporter records may be those of its example, as after an LSTM.
    for node in graph.all_nodes(model.graph) if names else ():
        for tensor in node.outputs:
            tensor.shape = tensor.shape and [None] * len(tensor.shape)


def leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Every tensor in a model's result, with the keys that lead to it."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, int | float):
        yield path, torch.tensor(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list | tuple):
        for key, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from leaves(item, (*path, key))
    elif dataclasses.is_dataclass(value):
        for each in dataclasses.fields(value):
            yield from leaves(getattr(value, each.name), (*path, each.name))


def output_names(result: Any) -> list[str]:
    """Keys where the model gives them; otherwise `output`, or `output_0`, `output_1` and so on."""
    paths = [path for path, _ in leaves(result)]
    if not paths:
        raise ModelError("The model returns no tensor.", "Wrap it in a module that returns its tensors.")
    if len(paths) == 1 and not any(isinstance(key, str) for key in paths[0]):
        return ["output"]
    return ["_".join(map(str, path if isinstance(path[0], str) else ("output", *path))) for path in paths]


def to_numpy(tensor: Any) -> graph.Array:
    """An engine has no complex type, so it takes and gives pairs of reals on a last axis."""
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().float().numpy().astype(ml_dtypes.bfloat16))
    return np.asarray(tensor.detach().numpy())


def _to_torch(array: graph.Array, dtype: Any) -> Any:
    """A copy, since a model may write to its input."""
    tensor = torch.tensor(array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array)
    return torch.view_as_complex(tensor.to(dtype.to_real())) if dtype.is_complex else tensor.to(dtype)
