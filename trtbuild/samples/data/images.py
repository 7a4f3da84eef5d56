"""Pictures as samples: resized, then (pixel - mean) * scale, in the input's layout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trtbuild.config.around import PreprocessSection
from trtbuild.config.precision import DataSection
from trtbuild.errors import ConfigError, listed
from trtbuild.graph import Array, DType
from trtbuild.profiles import Range, Shape, spell
from trtbuild.samples.data.files import KEY
from trtbuild.samples.data.samples import unreadable
from trtbuild.samples.data.signature import Signature, is_float

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_CHANNEL_AXIS = {"nchw": -3, "nhwc": -1}


@dataclass(frozen=True)
class Recipe:
    data: DataSection
    input: str
    dtype: DType
    shape: Shape  # of one sample
    layout: str
    spans: tuple[Range, ...] = ()  # for frames, which keep their own size where a profile holds it

    @property
    def channels(self) -> int:
        return self.shape[_CHANNEL_AXIS[self.layout]]

    @property
    def batch(self) -> int:
        return self.shape[0] if len(self.shape) == 4 else 1

    def _sides(self, shape: Shape) -> Shape:
        return shape[-2:] if self.layout == "nchw" else shape[-3:-1]

    def _size_for(self, own: Shape) -> Shape:
        """The nearest that a profile holds, in the picture's proportions if that can be."""
        options = []
        for span in (span for span in self.spans if span.min[0] <= self.batch <= span.max[0]):
            low, high = (np.array(self._sides(corner)) for corner in (span.min, span.max))
            gain = min(max(1, *(low / own)), *(high / own))
            options.append(tuple(np.rint(np.multiply(own, gain)).clip(low, high).astype(int).tolist()))
        return min(
            options,
            key=lambda size: np.abs(np.log(np.divide(size, own))).sum(),
            default=self._sides(self.shape),
        )

    def prepare(self, path: Path, like: Array | None = None) -> Array:
        """`like` is the first picture of its batch."""
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
        height, width = self._size_for(picture.size[::-1]) if like is None else self._sides(like.shape)
        white = _deep_white(picture.mode, opened.format)
        if white:  # Pillow would clip these at 255
            picture = Image.fromarray(np.asarray(picture, np.float32) * np.float32(255 / white))
        picture = picture.convert("F" if white else _MODES[self.channels])
        resized = picture.resize((width, height), Image.Resampling.BILINEAR)
        pixels: Array = np.asarray(resized, np.float32).reshape(height, width, -1)
        if white and self.channels > 1:
            pixels = np.dstack([pixels, pixels, pixels, np.full_like(pixels, 255)][: self.channels])
        if self.data.channel_order == "bgr" and self.channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self.channels]]
        pixels = (pixels - np.array(self.data.mean, np.float32)) * np.array(self.data.scale, np.float32)
        if not is_float(self.dtype):
            pixels = np.rint(pixels).astype(np.int64)
        return np.asarray(pixels.transpose(2, 0, 1) if self.layout == "nchw" else pixels)


def _deep_white(mode: str, file_format: str | None) -> int | None:
    """For a grey picture of more than 8 bits, the value that becomes 255. At 32 bits values are kept."""
    if mode.startswith("I;16") or (mode == "I" and file_format in ("PNG", "PPM")):
        return 65535
    return 255 if mode in ("F", "I") else None


@dataclass(frozen=True, slots=True)
class ImageEntry:
    name: str
    files: tuple[Path, ...]
    recipe: Recipe

    def read(self) -> dict[str, Array]:
        pictures: list[Array] = []
        for path in self.files:
            try:
                pictures.append(self.recipe.prepare(path, *pictures[:1]))
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                raise unreadable(self.name if len(self.files) == 1 else path.name, error) from error
        batch = np.stack([pictures[row % len(pictures)] for row in range(self.recipe.batch)])
        return {self.recipe.input: batch if len(self.recipe.shape) == 4 else batch[0]}


def image_entries(
    files: Sequence[Path],
    names: Sequence[str],
    data: DataSection,
    signature: Signature,
    preprocess: PreprocessSection | None = None,
) -> list[ImageEntry]:
    """A sample is the smallest batch that the model takes; the last one repeats its own pictures to fill."""
    if preprocess:
        data = data.model_copy(update=preprocess.frame.model_dump(include={"layout", "channel_order"}))
    recipe = _recipe(data, signature)
    if preprocess:
        recipe = replace(recipe, spans=tuple(profile.shapes[recipe.input] for profile in signature.profiles))
    entries = []
    for start in range(0, len(files), recipe.batch):
        group = files[start : start + recipe.batch]
        name = names[start] + (f" to {names[start + len(group) - 1]}" if len(group) > 1 else "")
        entries.append(ImageEntry(name, tuple(group), recipe))
    return entries


def _recipe(data: DataSection, signature: Signature) -> Recipe:
    if len(signature.dtypes) != 1:
        raise ConfigError(
            f"Images can feed a model with one input, but this one has {listed(signature.dtypes)}.",
            "Save the samples as .npz files with one array per input, or freeze the others in `constants`.",
            key=KEY,
        )
    ((name, dtype),) = signature.dtypes.items()
    layout = _layout(data, name, signature.profiles[0].shapes[name].opt)
    shapes = []
    for profile in signature.profiles:
        span = profile.shapes[name]
        shape = list(span.opt)
        if len(shape) == 4:
            shape[0] = max(span.min[0], 1)
        if data.resize:
            shape[slice(-2, None) if layout == "nchw" else slice(-3, -1)] = data.resize
        shapes.append(tuple(shape))
    if not (fitting := [shape for shape in shapes if signature.takes({name: shape})]):
        raise ConfigError(
            f"The resized images would give '{name}' the shape {spell(shapes[0])}, which no profile holds.",
            "Give `data.resize` as [height, width] within a profile, or leave it out.",
            key=("data", "resize"),
        )
    recipe = Recipe(data, name, dtype, fitting[0], layout)
    for key, numbers in (("mean", data.mean), ("scale", data.scale)):
        if len(numbers) not in (1, recipe.channels):
            raise ConfigError(
                f"`data.{key}` has {len(numbers)} numbers, but '{name}' has {recipe.channels} channel(s).",
                "Give one number, or one per channel.",
                key=("data", key),
            )
    return recipe


def _layout(data: DataSection, name: str, shape: Shape) -> str:
    fitting = [
        layout
        for layout, axis in _CHANNEL_AXIS.items()
        if len(shape) in (3, 4) and shape[axis] in _MODES and data.layout in (None, layout)
    ]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise ConfigError(
            f"The input '{name}' ({spell(shape)}) could have its channels first or last.",
            "Set `data.layout` to nchw or nhwc.",
            key=("data", "layout"),
        )
    raise ConfigError(
        f"The input '{name}' ({spell(shape)}) is not {(data.layout or 'nchw or nhwc').upper()} "
        "with 1, 3 or 4 channels, so images cannot feed it.",
        "Correct `data.layout`, or save the samples as .npy or .npz files.",
        key=("data", "layout") if data.layout else KEY,
    )
