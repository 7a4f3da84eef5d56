"""The `engine` section."""

from typing import Literal

from pydantic import Field

from trtbuild.config.values import ByteCount, FilePath, Section


class EngineSection(Section):
    backend: Literal["auto", "tensorrt", "tensorrt-rtx"] = Field("auto", description="Which builder to use.")
    workspace: ByteCount | None = Field(None, description="The builder's limit on scratch memory.")
    plugins: list[FilePath] = Field([], description="Plugin libraries to load.")
