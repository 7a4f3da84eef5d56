"""TorchScript, scripted or traced."""

import re
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from trtbuild.errors import ModelError, listed
from trtbuild.sources.pytorch import examples, exporters
from trtbuild.sources.pytorch.blockers import BlockedError
from trtbuild.sources.pytorch.loaded import LoadedTorch, leaves, output_names
from trtbuild.sources.pytorch.replaying import Replay, nodes_of
from trtbuild.sources.refusals import untrusted
from trtbuild.sources.request import Feed, Loaded, SourceSpec, first_line

# TorchScript cannot reach Python, but these two of its operators reach files.
_FILE_OPERATORS = re.compile(rb"(?<!\bself)\.[\s\\]*(save|from_file)\b")
# TorchScript's exporter writes these wrongly, as loops, or with sizes that depend on the data.
_BETTER_REPLAYED = re.compile(
    r"aten::(adaptive_max_pool\dd|cdist|embedding_bag|index_add|masked_scatter|repeat_interleave|scatter_reduce"
    r"|scaled_dot_product_attention|stft|linalg_det|logdet)_?"
)


def store(model: Any, request: SourceSpec) -> None:
    model.save(str(request.path))


def load(request: SourceSpec) -> Loaded:
    if not request.trust_code and (risks := _file_operators(request.path)):
        raise untrusted(request.name, risks)
    try:
        model = torch.jit.load(str(request.path), map_location="cpu").eval()
        arguments = model.forward.schema.arguments[1:]
    except (RuntimeError, AttributeError) as error:
        raise ModelError(
            f"PyTorch {torch.__version__} cannot load {request.name} as TorchScript with a forward method.",
            "Copy it again, or export it again without custom operators.",
            details=[first_line(error)],
        ) from error
    names = examples.input_names({a.name: not a.has_default_value() for a in arguments}, False, request)
    kinds = {argument.name: str(argument.type) for argument in arguments}
    if others := [name for name in names if kinds[name] not in ("Tensor", "Optional[Tensor]")]:
        raise ModelError(
            f"The argument {listed(others)} is of type {kinds[others[0]]}, and an engine takes only tensors.",
            "Give it a value in constants, or wrap the model in one that takes tensors.",
        )
    values = {a.name: a.default_value for a in arguments} | {
        name: torch.tensor(value) if "Tensor" in kinds[name] else value
        for name, value in request.constants.items()
    }
    flat = _Traceable(model, values)
    found = examples.find(model, flat.call, names, request, _recorded(request.path, list(kinds)))
    types = {name: tensor.dtype for name, tensor in found.tensors.items()}
    export = partial(_export, flat, found, request.handlers)
    return LoadedTorch(request, types, output_names(found.result), flat.call, export, found.warnings)


def _file_operators(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        code = [entry for entry in archive.infolist() if "/code/" in entry.filename.lower()]
        texts = [archive.read(entry) for entry in code if not entry.filename.endswith(".debug_pkl")]
    return [f"it calls torch.{name.decode()}" for text in texts for name in _FILE_OPERATORS.findall(text)]


def _recorded(path: Path, names: list[str]) -> Feed:
    """Tensors like the inputs that the model was traced with, if the file keeps them."""
    try:
        traced = torch.jit.load(str(path), map_location="cpu", _restore_shapes=True)
        kinds = [value.type() for value in list(traced.graph.inputs())[1:]]
    except (RuntimeError, TypeError):
        return {}
    known = {
        n: k
        for n, k in zip(names, kinds, strict=True)
        if isinstance(k, torch.TensorType) and k.sizes() is not None
    }
    return {
        name: torch.empty(kind.sizes(), dtype=kind.dtype(), device="meta") for name, kind in known.items()
    }


class _Traceable(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns only tensors. Tracing this keeps the script's own loops and branches."""

    def __init__(self, model: Any, values: Feed) -> None:
        super().__init__()
        self.model, self.values = model, values
        self.names: list[str] = []

    def call(self, tensors: Feed) -> Any:
        return self.model(*(self.values | tensors).values())

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(tensor for _, tensor in leaves(self.call(dict(zip(self.names, tensors, strict=True)))))


def _export(
    flat: _Traceable, found: examples.Examples, files: tuple[Path, ...], target: Path, opset: int
) -> tuple[str, list[str]]:
    """Only TorchScript's exporter keeps branches and loops, and only a replay gets our translations."""
    flat.names = list(found.tensors)

    def directly() -> tuple[str, list[str]]:
        script = torch.jit.trace(flat.eval(), tuple(found.tensors.values()), check_trace=False)
        return exporters.export_script(script, target, opset, found.tensors, found.varying), []

    def replayed() -> tuple[str, list[str]]:
        replay = _Traceable(Replay(flat.model), flat.values)
        replay.names = flat.names
        return exporters.export_module(replay.eval(), target, opset, found, files)

    failures = {}
    is_replayed_first = files or any(map(_is_better_replayed, nodes_of(flat.model.inlined_graph)))
    for way in (replayed, directly) if is_replayed_first else (directly, replayed):
        try:
            return way()
        except Exception as error:
            failures[way] = exporters.explained(error, opset)
    raise failures[replayed if isinstance(failures[replayed], BlockedError) else directly]


def _is_better_replayed(node: Any) -> bool:
    if node.kind() in ("aten::index_put", "aten::index_put_"):  # it adds only one of several values
        return bool(node.inputsAt(3).toIValue())
    if node.kind() in ("aten::avg_pool2d", "aten::avg_pool3d"):  # it ignores divisor_override
        return node.inputsAt(6).toIValue() is not None
    return bool(_BETTER_REPLAYED.fullmatch(node.kind()))
