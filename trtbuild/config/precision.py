"""The `precision` and `data` sections."""

from typing import Literal

from pydantic import Field, field_validator

from trtbuild.config.section import BadValueError, Section
from trtbuild.config.values import FilePath, Number, Seconds, Sizes


def height_and_width(value: tuple[int, ...] | None) -> tuple[int, ...] | None:
    if value is not None and (len(value) not in (1, 2) or min(value) < 1):
        raise BadValueError("Images are resized to a height and a width.", "Write it as [224, 224].")
    return value and (value[0], value[-1])


class PrecisionSection(Section):
    type: Literal["fp32", "fp16", "bf16", "int8"] = Field(
        "fp32", description="The type to compute in; `precision: fp16` is short for setting this."
    )
    keep_nodes: list[str] = Field([], description="Nodes to keep in FP32, by name; `*` matches any text.")
    keep_ops: list[str] = Field([], description="Operator types to keep in FP32, such as Softmax.")
    narrow_io: bool = Field(False, description="Make the FP32 inputs and outputs 16-bit too.")
    calibration: Literal["minmax", "entropy", "percentile"] = Field(
        "minmax", description="How INT8 chooses the range of each activation."
    )
    search_effort: Number = Field(
        1.0, gt=0, description="Scales the work that goes into finding the nodes that spoil the accuracy."
    )
    search_time: Seconds = Field(
        1800.0,
        ge=0,
        description="A safety stop for that search, which is reported if it strikes; 0 for no search.",
    )


class DataSection(Section):
    locations = ("path", "labels")

    path: FilePath | None = Field(
        None, description="Samples for verification and calibration: .npz, .npy, images or Polygraphy's JSON."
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
