"""The `preprocess` and `postprocess` sections: what is put into the engine before and after the model."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator
from typing_extensions import Self

from trtbuild.config.precision import height_and_width
from trtbuild.config.section import BadValueError, Section
from trtbuild.config.values import FilePath, Number, Sizes, with_contents

Head = Literal["yolov5", "yolov8", "yolov10", "detr", "rtdetr", "boxes_scores"]
MOST_DETECTIONS = 3840  # what one TopK gives


class FrameSection(Section):
    dtype: Literal["uint8", "float32"] = Field("uint8", description="The type of its pixels, of 0 to 255.")
    layout: Literal["nhwc", "nchw"] = Field("nhwc", description="Where its channels are.")
    channel_order: Literal["rgb", "bgr"] = Field("rgb", description="OpenCV reads pictures as `bgr`.")


class PreprocessSection(Section):
    input: str | None = Field(None, description="The input that takes frames, if the model has several.")
    frame: FrameSection = Field(
        default_factory=FrameSection.model_construct, description="What the caller sends; profiles size it."
    )
    resize: Sizes | None = Field(
        None, description="The height and width that the model takes; by default its own, or the frame's."
    )
    fit: Literal["stretch", "crop", "letterbox"] = Field(
        "stretch",
        description="What happens to a frame of other proportions. `crop` and `letterbox` centre it.",
    )
    crop_from: int | None = Field(
        None, ge=1, description="With `crop`: resize the shorter side to this first, such as 256 for 224."
    )
    fill: int = Field(114, ge=0, le=255, description="With `letterbox`: the grey level of the border.")
    like: Literal["opencv", "pillow", "torchvision"] = Field(
        "opencv", description="Whose resizing and rounding of sizes to match. transformers uses `pillow`."
    )
    interpolation: Literal["linear", "cubic"] = Field("linear", description="The resizing filter.")
    layout: Literal["nchw", "nhwc"] | None = Field(
        None, description="Where the model has its channels; by default it is read from the input's shape."
    )
    channel_order: Literal["rgb", "bgr"] = Field("rgb", description="The order that the model takes.")
    mean: list[Number] = Field(
        [0.0], min_length=1, description="Subtracted from each pixel: one number, or one per model channel."
    )
    scale: list[Number] = Field([1.0], min_length=1, description="Multiplies pixels after `mean`; likewise.")

    _height_and_width = field_validator("resize")(height_and_width)

    def for_the_model(self, frames: tuple[int, ...]) -> tuple[int, ...]:
        """The likeliest shape of the model's input, where the model does not say."""
        batch, *rest = frames
        channels, *sides = rest if self.frame.layout == "nchw" else (rest[2], *rest[:2])
        channels, sides = min(channels, 3), list(self.resize or sides)
        return (batch, *sides, channels) if self.layout == "nhwc" else (batch, channels, *sides)

    @model_validator(mode="after")
    def _crops_from_enough(self) -> Self:
        if self.crop_from and (self.fit != "crop" or (self.resize and self.crop_from < max(self.resize))):
            raise BadValueError(
                "`crop_from` is the size that a crop is taken from.",
                "Set `fit: crop`, and make it at least as large as each side of `resize`.",
                key=("crop_from",),
            )
        return self


class DetectionsSection(Section):
    head: Head = Field(description="How the model's outputs are laid out.")
    score: Number = Field(0.25, description="A box is kept if its best class scores above this.")
    iou: Number = Field(0.45, ge=0, le=1, description="NMS drops a box that overlaps a better one by more.")
    max: int = Field(100, ge=1, le=MOST_DETECTIONS, description="The most boxes for one frame.")
    boxes: str | None = Field(None, description="The output that holds the boxes, if that is not clear.")
    scores: str | None = Field(None, description="The output that holds the scores, likewise.")
    box_format: Literal["xyxy", "yxyx", "cxcywh"] | None = Field(
        None, description="The order of a box's numbers; by default the head's."
    )
    normalized: bool | None = Field(
        None,
        description="Whether boxes are in shares of the model's input, not pixels; by default the head's.",
    )
    classes: int | None = Field(
        None,
        ge=1,
        description="How many of the scores are classes, if masks' or points' numbers follow them.",
    )

    @classmethod
    def spelt_out(cls, data: Any) -> Any:
        return {"head": data} if isinstance(data, str) else super().spelt_out(data)


class PostprocessSection(Section):
    detections: DetectionsSection | None = Field(None, description="Decode, filter and suppress boxes.")
    top_k: int | None = Field(None, ge=1, le=MOST_DETECTIONS, description="Keep a classifier's best classes.")
    argmax: bool = Field(False, description="Keep the best class of each pixel or row.")
    output: str | None = Field(
        None, description="For `top_k` and `argmax`: the output, if there are several."
    )
    labels: list[str] = Field([], description="The classes' names; by default those in the model's metadata.")
    labels_file: FilePath | None = Field(None, description="Or a text file with one name on each line.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        chosen = [name for name in ("detections", "top_k", "argmax") if getattr(self, name)]
        if len(chosen) > 1:
            raise BadValueError(f"`{chosen[0]}` and `{chosen[1]}` exclude each other.", "Keep one of them.")
        if self.labels and self.labels_file:
            raise BadValueError("`labels` and `labels_file` exclude each other.", "Keep one of them.")
        return self

    @property
    def changes_outputs(self) -> bool:
        return bool(self.detections or self.top_k or self.argmax)

    @property
    def cache_key(self) -> dict[str, Any]:
        return with_contents(vars(self), "labels_file")


def bounds(value: Any) -> int | dict[str, int]:
    """One size, or one for each tensor that is named."""
    for name, size in value.items() if isinstance(value, Mapping) else [(None, value)]:
        if isinstance(size, bool) or not isinstance(size, int) or not 0 < size < (1 << 31) - 1:
            raise BadValueError(
                f"Expected a whole number above 0, but got {size!r:.40}.",
                "Write `bounds: 1000`, or `bounds: {TENSOR: 1000}`.",
                key=() if name is None else (str(name),),
            )
    return {str(name): size for name, size in value.items()} if isinstance(value, Mapping) else int(value)
