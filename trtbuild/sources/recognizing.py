"""From the `model` section to a `Source`, without importing any framework."""

import dataclasses
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from trtbuild.config.model import ModelSection
from trtbuild.config.values import hub_address
from trtbuild.errors import ConfigError, ModelError, listed, suggest
from trtbuild.sources import checkpoints, handlers, hub
from trtbuild.sources.refusals import ACCEPTED, EXPORT_TORCH, SAVE_KERAS, refusal, untrusted
from trtbuild.sources.sniffing import contains, sniff
from trtbuild.sources.source import KINDS, Source

_PATH = ("model", "path")
_VARIABLE_OPS = (b"\x12\x0aVariableV2", b"\x12\x0bVarHandleOp", b"\x12\x08Variable")
_VARIABLE_TEXTS = (b'"VariableV2"', b'"VarHandleOp"', b'op: "Variable"')
_ONLY_FOR = {
    "checkpoint": ("checkpoint",),
    "signature": ("saved-model",),
    "custom_objects": ("keras",),
    "input_types": ("torchscript", "torch-module", "keras"),
    "task": ("transformers", "sentence-transformers", "timm"),
    "part": ("transformers",),
}
_SCHEMES = ("http", "https", "s3", "gs")
_MOST_FILES_TO_SNIFF = 200


def identify(model: ModelSection) -> Source:
    try:
        if address := hub_address(model.path):
            source = _on_the_hub(address, model)
        else:
            source = _in_memory(model.instance) if model.path is None else _on_disk(model.path, model)
    except OSError as error:
        raise ModelError(f"{error.filename or model.path} cannot be read: {error.strerror}.") from error
    for key, kinds in _ONLY_FOR.items():
        if getattr(model, key) and source.kind not in kinds:
            raise ConfigError(
                f"model.{key} is for a {KINDS[kinds[0]].title}, and does not apply to this {source.title}.",
                "Remove the key.",
                key=("model", key),
            )
    if model.part and not hub.has_parts(source, model):
        raise ConfigError(
            "The model does not have an encoder and a decoder.", "Remove the key.", key=("model", "part")
        )
    _check_handlers(source, model)
    if source.files:
        return dataclasses.replace(source, files=source.files + _code_files(model) + model.handlers)
    return source


def _check_handlers(source: Source, model: ModelSection) -> None:
    if model.handlers and source.is_onnx:
        raise ConfigError(
            "model.handlers is for a converter, and an ONNX model needs none.",
            "Remove the key.",
            key=handlers.KEY,
        )
    for index, file in enumerate(model.handlers):
        if not file.is_file() or not os.access(file, os.R_OK):
            raise ConfigError(
                f"{file} is not a file that can be read.",
                "Correct model.handlers; in a config file it is relative to that file.",
                key=(*handlers.KEY, index),
            )
    if model.handlers and source.path and not model.trust_code:
        raise ConfigError(
            f"model.handlers would run the code in {listed(file.name for file in model.handlers)}.",
            "If you trust its author and the model's, set model.trust_code: true.",
            key=handlers.KEY,
        )


def _in_memory(instance: object) -> Source:
    classes = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(instance).__mro__}
    if classes & {("keras", "Model"), ("tf_keras", "Model")}:
        kind = "keras"
    elif classes & {("torch", "ScriptModule"), ("torch", "ScriptFunction")}:
        kind = "torchscript"
    elif ("torch", "ExportedProgram") in classes:
        kind = "exported-program"
    elif ("torch", "Module") in classes:
        kind = "torch-module"
    else:
        raise ConfigError(
            f"The model is of type {type(instance).__name__}, which trtbuild cannot take from memory.",
            "Give a path, a torch.nn.Module, a torch ExportedProgram or a Keras model.",
            key=("model",),
        )
    return Source(kind, None, instance=instance)


def _on_the_hub(address: str, model: ModelSection) -> Source:
    folder, file, revision = hub.fetch(address, model.trust_code)
    source = _in_repository(folder, file or hub.own_onnx(folder), model)
    return dataclasses.replace(source, revision=revision)


def _in_repository(folder: Path, onnx: Path | None, model: ModelSection) -> Source:
    if onnx is None:
        return hub.source_in(folder, model)
    source = _on_disk(onnx, model)
    return dataclasses.replace(source, files=source.files + hub.companions(folder), repository=folder)


def _check_spelling(path: Path) -> None:
    """ONNX refers to weight files, and the frameworks take paths, only in UTF-8."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise ConfigError(
            f"The path {os.fsencode(path).decode(errors='backslashreplace')} cannot be read as UTF-8.",
            "Rename the file or folder; or, if the name is UTF-8 and the locale is not, set PYTHONUTF8=1.",
            key=_PATH,
        ) from None


def _on_disk(path: Path, model: ModelSection) -> Source:
    _check_spelling(path)
    if path.is_dir():
        return _folder(path, model)
    if not path.exists():
        if checkpoints.exists(str(path)) or Path(f"{path}.meta").is_file():
            return _checkpoint(path, str(path), model)
        raise _missing(path, _PATH, "The model")
    if not path.is_file():
        raise ModelError(f"{path} is not a plain file or a folder.", "Save the model to a file first.")
    word = sniff(path)
    if word == "onnx":
        return Source("onnx", path, [path, *_onnx_weights(path)])
    if word in ("graph", "meta-graph"):
        return _graph(path, model)
    if word == "saved-model":
        return _saved_model(path, path)
    if word == "torch-module" and not model.trust_code:
        raise untrusted(str(path), ["it is a whole PyTorch module, saved as a pickle"], _EXPORT_INSTEAD)
    if word in KINDS:
        return Source(word, path, [path])
    if word in ("checkpoint-table", "checkpoint-state") or ".data-0" in path.name:
        prefix = checkpoints.prefix_of(path)
        if prefix is None:
            raise ModelError(f"{path} names a checkpoint that is not beside it.", "Copy the whole folder.")
        return _checkpoint(path, prefix, model)
    raise refusal(path, word)


_EXPORT_INSTEAD = "Or have the module exported with torch.export.save, as a .pt2 file."


def _missing(path: Path, key: tuple[str, str], what: str) -> ConfigError:
    if path.is_symlink():
        message = f"{what} {path} is a link to {path.readlink()}, which leads to no file."
        return ConfigError(message, "Mend the link, or give the file's own path.", key=key)
    if any(part.endswith(":") and part[:-1] in _SCHEMES for part in path.parts):
        return ConfigError(
            f"{what} is a URL, and trtbuild fetches only hf://.", "Download it first.", key=key
        )
    if "${" in str(path):
        message = f"{what} {path} does not exist: variables are not expanded in a config."
        return ConfigError(message, f'Let the shell do that: --set {".".join(key)}="$NAME/..."', key=key)
    beside = sorted(file.name for file in path.parent.iterdir()) if path.parent.is_dir() else []
    nearest = suggest(path.name, beside)
    remedy = f"Correct {'.'.join(key)}; in a config file it is relative to that file."
    return ConfigError(
        f"{what} {path} does not exist.", f"{nearest} {remedy}" if nearest.endswith("?") else remedy, key=key
    )


def _onnx_weights(path: Path) -> list[Path]:
    if not contains(path, b"\x0a\x08location"):
        return []
    from trtbuild.graph import weight_files

    return weight_files(path)


def _folder(folder: Path, model: ModelSection) -> Source:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (graph := folder / name).is_file():
            if (word := sniff(graph)) == "graph":
                return _graph(graph, model)
            if word != "saved-model":
                raise refusal(graph, word)
            return _saved_model(folder, graph)
    parts = [folder / name for name in ("config.json", "metadata.json", "model.weights.h5")]
    if all(part.is_file() for part in parts):
        return Source("keras", folder, parts)
    if (prefix := _named_checkpoint(model) or checkpoints.latest(folder)) is not None:
        return _checkpoint(folder, prefix, model)
    if hub.settings(folder):
        return _in_repository(folder, hub.own_onnx(folder), model)
    words = _survey(folder)
    models = [file.name for file, word in words.items() if word in (*KINDS, "graph", "meta-graph")]
    models += sorted(file.parent.name for file in folder.glob("*/saved_model.pb"))
    if not models and {"safetensors", "state-dict"} & set(words.values()):
        raise ModelError(f"The folder {folder} holds PyTorch weights, but no graph.", EXPORT_TORCH)
    raise ModelError(
        f"The folder {folder} is neither a SavedModel nor a checkpoint.",
        f"Point model.path at a model in it: {listed(models)}." if models else ACCEPTED,
    )


def _survey(folder: Path) -> dict[Path, str]:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    return {file: sniff(file) for file in files[:_MOST_FILES_TO_SNIFF]}


def _saved_model(path: Path, graph: Path) -> Source:
    prefix = str(graph.parent / "variables" / "variables")
    if not _has_variables(graph):
        return Source("saved-model", path, [graph], graph)
    if not checkpoints.exists(prefix):
        raise ModelError(
            f"The SavedModel in {graph.parent} is missing its variables.",
            f"Copy the whole folder: the weights are in variables/, beside {graph.name}.",
        )
    return Source("saved-model", path, [graph, *checkpoints.files(prefix)], graph, prefix)


def _has_variables(graph: Path) -> bool:
    return contains(graph, *_VARIABLE_OPS, *_VARIABLE_TEXTS)


def _named_checkpoint(model: ModelSection) -> str | None:
    if model.checkpoint is None:
        return None
    if (prefix := checkpoints.prefix_of(model.checkpoint)) is not None:
        return prefix
    if not model.checkpoint.exists():
        raise _missing(model.checkpoint, ("model", "checkpoint"), "The checkpoint")
    raise ModelError(
        f"{model.checkpoint} is not a TensorFlow checkpoint.",
        "Set model.checkpoint to the name of its .index file, less that suffix.",
    )


def _graph(path: Path, model: ModelSection) -> Source:
    traces = ("checkpoint", "*.index", "*.data-*", "*.meta")
    may_be_restored = model.checkpoint or any(any(path.parent.glob(pattern)) for pattern in traces)
    if not may_be_restored or not _has_variables(path):  # the second test reads the whole file
        return Source("frozen-graph", path, [path], path)
    prefix = _named_checkpoint(model)
    if prefix is None:
        prefix = str(path)[: -len(".meta")] if path.name.endswith(".meta") else None
    if prefix is None or not (model.checkpoint or checkpoints.exists(prefix)):
        # Only a .meta file that was saved apart from any step may take another step's variables.
        other = checkpoints.latest(path.parent)
        prefix = other if prefix is None or (other or "").startswith(f"{prefix}-") else prefix
    if prefix is None:  # the variables may be leftovers that the outputs do not need
        return Source("frozen-graph", path, [path], path)
    return Source("checkpoint", path, [path, *checkpoints.files(prefix)], path, prefix)


def _checkpoint(path: Path, prefix: str, model: ModelSection) -> Source:
    prefix = _named_checkpoint(model) or prefix
    variables = checkpoints.files(prefix)
    graph = Path(f"{prefix}.meta")
    if not graph.is_file():
        graph = _graph_beside(path if path.is_dir() else path.parent)
    if (word := sniff(graph)) not in ("graph", "meta-graph"):
        raise refusal(graph, word)
    return Source("checkpoint", path, [graph, *variables], graph, prefix)


def _graph_beside(folder: Path) -> Path:
    words = _survey(folder)
    if saved := [file for file, word in _survey(folder.parent).items() if word == "saved-model"]:
        raise ModelError(f"{folder} is part of a SavedModel.", f"Point model.path at {saved[0].parent}.")
    graphs = [
        file for file, word in words.items() if word in ("graph", "meta-graph") and _has_variables(file)
    ]
    if len(graphs) > 1:
        raise ConfigError(
            f"{folder} holds several graphs: {listed(graph.name for graph in graphs)}.",
            "Point model.path at one of them.",
            key=_PATH,
        )
    if not graphs:
        raise ModelError(
            f"The checkpoint in {folder} is weights-only: no .meta or graph.pbtxt file lies beside it.",
            f"For TensorFlow 1, point model.path at the graph and model.checkpoint here. "
            f"For Keras: {SAVE_KERAS}",
        )
    return graphs[0]


def _code_files(model: ModelSection) -> list[Path]:
    """The files that define the custom layers, found without importing them."""
    files = []
    for name, target in model.custom_objects.items():
        module = target.rpartition(":")[0]
        file = Path(module) if module.endswith(".py") else _module_file(module)
        if file and not file.is_file():
            raise ConfigError(f"{file} does not exist.", key=("model", "custom_objects", name))
        files += [file] if file else []
    return list(dict.fromkeys(files))


def _module_file(module: str) -> Path | None:
    folders, spec = list(sys.path), None
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, folders)):
            return None
        folders = [str(Path(folder, part)) for folder in folders]
    return Path(spec.origin) if spec and spec.origin else None
