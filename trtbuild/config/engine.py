"""The `engine` section."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from trtbuild.config.document import TypedFloat
from trtbuild.config.section import BadValueError, Section
from trtbuild.config.spelling import shown
from trtbuild.config.values import ByteCount, FilePath, Seconds


def _capability(value: object) -> str:
    """8.6, 86, sm86 and sm_86 all mean "8.6"."""
    found = re.fullmatch(r"(?:sm_?)?([2-9]|1\d)\.?(\d)", str(value).strip().lower())
    if not found:
        raise BadValueError(f"{value} is not a compute capability.", "Write one as 8.6 or sm_86.")
    return f"{found[1]}.{found[2]}"


Capability = Annotated[str, BeforeValidator(_capability, json_schema_input_type=str | float)]


def _release(value: object) -> str:
    text = value.text if isinstance(value, TypedFloat) else str(value).strip().removeprefix("v")
    if not re.fullmatch(r"\d{1,2}(\.\d{1,4}){1,3}", text):
        raise BadValueError(f"{shown(value)} is not a release.", 'Write one as "8.6", "10.3" or "10.16.1".')
    return text


Release = Annotated[str, BeforeValidator(_release, json_schema_input_type=str | float)]


class EngineSection(Section):
    backend: Literal["auto", "tensorrt", "tensorrt-rtx"] = Field(
        "auto", description="Which builder to use; `auto` is classic TensorRT where that is installed."
    )
    version: Release | None = Field(
        None, description='The release of classic TensorRT to prepare for and to build with, such as "10.3".'
    )
    workspace: ByteCount | None = Field(None, description="The builder's limit on scratch memory.")
    plugins: list[FilePath] = Field([], description="Plugin libraries to load.")
    target_gpus: list[Capability] = Field(
        [], description="TensorRT-RTX: the compute capabilities to build for, such as 8.9."
    )
    hardware_compatibility: Literal["none", "same_compute_capability", "ampere_plus"] = Field(
        "none", description="Classic TensorRT: which other GPUs may load the engine."
    )
    version_compatible: bool = Field(False, description="Classic TensorRT: let later releases load it.")
    dla_core: int | None = Field(None, ge=0, le=15, description="Jetson: the DLA core to build for, from 0.")
    gpu_fallback: bool = Field(True, description="With `dla_core`: run on the GPU what the DLA cannot.")
    optimization_level: int | None = Field(
        None, ge=0, le=5, description="How hard the builder searches; TensorRT's default is 3."
    )
    tf32: bool = Field(True, description="Let FP32 products round to TF32, as TensorRT does by default.")
    list_kernels: bool = Field(
        True,
        description="Have the builder describe its kernels, for the report's `plan` and the two gates on it.",
    )
    max_size: ByteCount | None = Field(None, description="Fail if the engine's file is larger.")
    max_memory: ByteCount | None = Field(
        None, description="Fail if its weights and activations together need more GPU memory."
    )
    max_kernels: int | None = Field(None, ge=0, description="Fail if one inference launches more kernels.")
    timeout: Seconds | None = Field(
        None, gt=0, description="The longest that the builder may take; by default it grows with the graph."
    )
    bisect_time: Seconds = Field(
        60.0, ge=0, description="How long to search for the smallest failing subgraph."
    )

    @property
    def without_gates(self) -> "EngineSection":
        """A gate changes no engine, so it is in no cache key."""
        return self.model_copy(update=dict.fromkeys(("max_size", "max_memory", "max_kernels")))
