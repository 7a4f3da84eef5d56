"""The `precision` and `data` sections."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from trtbuild.config.values import FilePath, Number, Seconds, Section, Sizes

_SPELLINGS = {
    "float32": "fp32", "float": "fp32", "single": "fp32", "f32": "fp32",
    "float16": "fp16", "half": "fp16", "f16": "fp16",
    "bfloat16": "bf16", "i8": "int8",
}  # fmt: skip


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


class PrecisionSection(Section):
    type: Literal["fp32", "fp16", "bf16", "int8"] = Field(
        "fp32", description="The type to compute in; `precision: fp16` is short for setting this."
    )
    keep_nodes: list[str] = Field([], description="Nodes to keep in FP32, by name; `*` matches any text.")
    keep_ops: list[str] = Field([], description="Operator types to keep in FP32, such as Softmax.")
    narrow_io: bool = Field(False, description="Make the FP32 inputs and outputs 16-bit too.")
    calibration: Literal["minmax", "entropy", "percentile"] = Field(
        "percentile", description="How INT8 chooses the range of each activation."
    )
    search_time: Seconds = Field(
        300.0, ge=0, description="How long to search for the nodes that spoil the accuracy; 0 for no search."
    )

    @model_validator(mode="before")
    @classmethod
    def _type_alone(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @field_validator("type", mode="before")
    @classmethod
    def _usual_spelling(cls, value: Any) -> Any:
        return _SPELLINGS.get(value.lower(), value.lower()) if isinstance(value, str) else value

    @field_validator("calibration", mode="before")
    @classmethod
    def _one_word(cls, value: Any) -> Any:
        return value.lower().replace("-", "").replace("_", "") if isinstance(value, str) else value

    @field_validator("keep_nodes", "keep_ops", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return _as_list(value)


class DataSection(Section):
    path: FilePath | None = Field(
        None, description="Samples for verification and calibration: .npz, .npy, images or Polygraphy's JSON."
    )
    ranges: dict[str, tuple[Number, Number]] = Field({}, description="Bounds of random data, by input.")
    seed: int = Field(0, ge=0, description="The seed of random data and sizes.")
    resize: Sizes | None = Field(
        None, description="The height and width that images are resized to; by default the profile's opt."
    )
    channel_order: Literal["rgb", "bgr"] = Field("rgb", description="The order of an image's channels.")
    layout: Literal["nchw", "nhwc"] | None = Field(
        None, description="Where an image's channels go; by default it is read from the input's shape."
    )
    mean: list[Number] = Field(
        [0.0], min_length=1, description="Subtracted from pixels of 0 to 255: one number, or one per channel."
    )
    scale: list[Number] = Field(
        [1.0], min_length=1, description="Multiplies pixels after `mean`: one number, or one per channel."
    )

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @field_validator("channel_order", "layout", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("mean", "scale", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return _as_list(value)

    @field_validator("resize", mode="before")
    @classmethod
    def _square(cls, value: Any) -> Any:
        return [value, value] if isinstance(value, int) else value

    @field_validator("resize")
    @classmethod
    def _height_and_width(cls, value: Sizes | None) -> Sizes | None:
        if value is not None and (len(value) != 2 or min(value) < 1):
            raise ValueError("give a height and a width, such as [224, 224]")
        return value

    @field_validator("ranges")
    @classmethod
    def _low_then_high(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (low, high) in ranges.items():
            if not low <= high:
                raise ValueError(f"the range of '{name}' must be [low, high], not [{low:g}, {high:g}]")
        return ranges
