"""The `model` section: what to read."""

from typing import Any

from pydantic import Field

from trtbuild.config.values import FilePath, Section


class ModelSection(Section):
    path: FilePath | None = Field(None, description="The model's file or folder.")
    inputs: list[str] | None = Field(None, description="Input tensors; the graph is cut at them.")
    outputs: list[str] | None = Field(None, description="Output tensors; the graph is cut at them.")
    opset: int | None = Field(None, ge=7, description="The opset to ask of the converter.")
    checkpoint: FilePath | None = Field(None, description="The variables of a TensorFlow 1 graph.")
    signature: str | None = Field(None, description="The signature of a SavedModel.")
    custom_objects: dict[str, str] = Field(
        {}, description="Custom Keras layers, as `Name: module:attribute`."
    )
    trust_code: bool = Field(False, description="Allow pickles and Lambda bytecode in the model to run.")
    instance: Any = Field(None, exclude=True, description="From Python: a model in memory.")
