"""The `precision` and `data` sections."""

from typing import Literal

from pydantic import Field

from trtbuild.config.values import FilePath, Number, Section


class PrecisionSection(Section):
    type: Literal["fp32", "fp16", "bf16", "int8"] = Field("fp32", description="The type to compute in.")


class DataSection(Section):
    path: FilePath | None = Field(None, description="Samples for verification and calibration.")
    ranges: dict[str, tuple[Number, Number]] = Field({}, description="Bounds of random data, by input.")
    seed: int = Field(0, ge=0, description="The seed of random data and sizes.")
