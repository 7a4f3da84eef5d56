"""The kinds of model that can be read, and what each needs."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtbuild.version import installed_version


@dataclass(frozen=True)
class Kind:
    """`reader` is the module whose `load` reads it in the child; `modules` must be installed."""

    title: str
    reader: str = ""
    extra: str = ""
    modules: tuple[str, ...] = ()


_TF = ("tensorflow", "tf2onnx")
_TORCH = ("torch", "onnxscript")
_HF = (*_TORCH, "transformers")
KINDS = {
    "onnx": Kind("ONNX model"),
    "frozen-graph": Kind("frozen TensorFlow graph", "tf.graph_file", "tf", _TF),
    "checkpoint": Kind("TensorFlow 1 checkpoint", "tf.graph_file", "tf", _TF),
    "saved-model": Kind("SavedModel", "tf.saved_model", "tf", _TF),
    "keras": Kind("Keras model", "tf.keras_model", "tf", _TF),
    "exported-program": Kind("PyTorch exported program", "pytorch.program", "torch", _TORCH),
    "torchscript": Kind("TorchScript model", "pytorch.script", "torch", ("torch",)),
    "torch-module": Kind("PyTorch module", "pytorch.module", "torch", _TORCH),
    "transformers": Kind("transformers model", "hf.model", "hf", _HF),
    "sentence-transformers": Kind(
        "sentence-transformers model", "hf.model", "hf", (*_HF, "sentence_transformers")
    ),
    "timm": Kind("timm model", "hf.model", "timm", (*_HF, "timm")),
}
# TensorFlow is distributed under several names; whichever is installed decides the result.
_PACKAGES = {
    "": (),
    "tf": ("tensorflow", "tensorflow-cpu", "tf2onnx"),
    "torch": _TORCH,
    "hf": (*_HF, "sentence-transformers", "timm"),
    "timm": (*_HF, "timm"),
}


@dataclass(frozen=True)
class Source:
    """`files` is all that the result depends on. A model in memory has none, and no `path`."""

    kind: str
    path: Path | None
    files: list[Path] = field(default_factory=list)
    graph: Path | None = None  # the file that holds the graph, where `path` is a folder or a prefix
    checkpoint: str | None = None  # a prefix, which may end in a separator: pathlib would drop that
    instance: Any = field(default=None, repr=False, compare=False)
    repository: Path | None = None  # a Hugging Face folder, with the model's tokenizer or processor
    revision: str | None = None
    sha256: str | None = None  # of the files, once they have been read
    token: str = field(default_factory=lambda: os.urandom(8).hex(), repr=False, compare=False)

    @property
    def is_onnx(self) -> bool:
        return self.kind == "onnx"

    @property
    def is_hugging_face(self) -> bool:
        return self.repository is not None and not self.is_onnx

    @property
    def title(self) -> str:
        return KINDS[self.kind].title

    @property
    def versions(self) -> dict[str, str | None]:
        """Of the installed distributions that can change the result."""
        names = _PACKAGES[KINDS[self.kind].extra] + (("keras", "tf-keras") if self.kind == "keras" else ())
        return {name: version for name in names if (version := installed_version(name))}

    @property
    def cache_key(self) -> object:
        return self.sha256 and [self.sha256, self.versions]
