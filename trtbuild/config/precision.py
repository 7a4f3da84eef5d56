"""The `precision` and `data` sections."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator
from typing_extensions import Self

from trtbuild.config.section import BadValueError, Section
from trtbuild.config.values import FilePath, Number, Seconds, Sizes, with_contents

# As the report names them. A model may arrive in the last two.
QUANTIZED = ("int8", "fp8", "int8-weights", "int4-weights", "int4", "fp4")


def height_and_width(value: tuple[int, ...] | None) -> tuple[int, ...] | None:
    if value is not None and (len(value) not in (1, 2) or min(value) < 1):
        raise BadValueError("Images are resized to a height and a width.", "Write it as [224, 224].")
    return value and (value[0], value[-1])


class PrecisionSection(Section):
    type: Literal["fp32", "fp16", "bf16", "int8", "fp8", "int8-weights", "int4-weights", "auto"] = Field(
        "fp32", description="The type to compute in; `precision: fp16` is short for setting this."
    )
    keep_nodes: list[str] = Field([], description="Nodes to keep in FP32, by name; `*` matches any text.")
    keep_ops: list[str] = Field([], description="Operator types to keep in FP32, such as Softmax.")
    narrow_io: bool = Field(False, description="Make the FP32 inputs and outputs 16-bit too.")
    calibration: Literal["mse", "minmax", "entropy", "percentile"] = Field(
        "mse",
        description="How INT8 chooses each range. `mse` goes by the layer's output error, and smooths.",
    )
    calibration_cache: FilePath | None = Field(
        None, description="A calibration cache of TensorRT's, whose ranges INT8 takes in place of samples."
    )
    search_effort: Number = Field(
        1.0, gt=0, description="Scales the work that goes into finding the nodes that spoil the accuracy."
    )
    search_time: Seconds = Field(
        1800.0,
        ge=0,
        description="A safety stop for that search, which is reported if it strikes; 0 for no search.",
    )

    @classmethod
    def spelt_out(cls, data: Any) -> Any:
        keys = super().spelt_out(data)
        return {"type": "int8", **keys} if isinstance(keys, dict) and keys.get("calibration_cache") else keys

    @model_validator(mode="after")
    def _cache_is_for_int8(self) -> Self:
        if self.calibration_cache and self.type not in ("int8", "auto"):
            message = f"A calibration cache holds ranges for INT8, and the type is {self.type}."
            raise BadValueError(message, "Set `type: int8`, or remove the cache.", key=("calibration_cache",))
        return self

    @property
    def cache_key(self) -> dict[str, Any]:
        return with_contents(vars(self), "calibration_cache")


class DataSection(Section):
    locations = ("path", "labels")

    path: FilePath | None = Field(
        None,
        description="Samples: .npz, .npy, images or Polygraphy's JSON; for Hugging Face, text and audio.",
    )
    labels: FilePath | None = Field(
        None, description="For `verify.metric`: class folders, COCO's JSON, YOLO's text files or mask images."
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

    _height_and_width = field_validator("resize")(height_and_width)

    @field_validator("ranges")
    @classmethod
    def _low_then_high(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (low, high) in ranges.items():
            if not low <= high:
                message = f"The range of '{name}' runs from {low:g} down to {high:g}."
                raise BadValueError(message, "Write it as [low, high].", key=(name,))
        return ranges
