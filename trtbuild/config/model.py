"""The `model` section: what to read."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from trtbuild.config.section import BadValueError, Section
from trtbuild.config.values import FilePath, ModelPath, absolute

InputType = Literal["float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool"]
Task = Literal[
    "feature-extraction", "sentence-similarity", "fill-mask", "text-classification", "token-classification",
    "question-answering", "text-generation", "text2text-generation", "image-classification",
    "object-detection", "semantic-segmentation", "depth-estimation", "image-to-text", "audio-classification",
    "automatic-speech-recognition",
]  # fmt: skip


class ModelSection(Section):
    locations = ("path", "checkpoint", "handlers", "instance")

    path: ModelPath | None = Field(
        None, description="The model's file or folder, or `hf://ORG/NAME[@REVISION][/FILE.onnx]`."
    )
    task: Task | None = Field(
        None, description="What a Hugging Face model is for; by default it is read from it."
    )
    part: Literal["encoder", "decoder"] | None = Field(
        None, description="Build only this part of a Hugging Face model that has both."
    )
    inputs: list[str] | None = Field(None, description="Input tensors; the graph is cut at them.")
    outputs: list[str] | None = Field(None, description="Output tensors; the graph is cut at them.")
    opset: int | None = Field(
        None, ge=7, description="The opset to ask of the converter; 17 for TensorFlow, 18 for PyTorch."
    )
    checkpoint: FilePath | None = Field(
        None, description="The variables of a TensorFlow 1 graph; by default the checkpoint beside it."
    )
    signature: str | None = Field(
        None, description="The signature of a SavedModel; by default `serving_default`, or the only one."
    )
    custom_objects: dict[str, str] = Field(
        {}, description="Custom Keras layers, as `Name: layers.py:Name` or `Name: package.module:Name`."
    )
    handlers: list[FilePath] = Field(
        [], description="Python files with your own translations for the converter. They need `trust_code`."
    )
    input_types: dict[str, InputType] = Field(
        {}, description="Element types, by input, for a model that does not record them, such as TorchScript."
    )
    trust_code: bool = Field(
        False, description="Let pickles, Lambda bytecode, a repository's own code and `handlers` run."
    )
    instance: Any = Field(None, exclude=True, description="From Python: a model in memory.")

    @field_validator("custom_objects")
    @classmethod
    def _locate_code(cls, objects: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        folder = info.context.folder if info.context else Path.cwd()
        return {name: _located(name, target, folder) for name, target in objects.items()}


def _located(name: str, target: str, folder: Path) -> str:
    """`module:attribute`, with a file, or a module that lies beside the config, as an absolute path."""
    module, _, attribute = (f"{target}:{name}" if target.endswith(".py") else target).rpartition(":")
    is_file = module.endswith(".py")
    if not re.fullmatch(r"[\w.]+", attribute) or not (is_file or re.fullmatch(r"\w+(\.\w+)*", module)):
        raise BadValueError(
            f"'{target}' does not say where '{name}' is defined.",
            f"Write layers.py:{name} for a file, or package.module:{name} for an installed module.",
            key=(name,),
        )
    file = absolute(module if is_file else module.replace(".", "/") + ".py", folder)
    return f"{file if is_file or file.is_file() else module}:{attribute}"
