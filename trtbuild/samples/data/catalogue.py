"""List the samples in the files, without reading their contents."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trtbuild import progress
from trtbuild.config.around import PreprocessSection
from trtbuild.config.precision import DataSection
from trtbuild.errors import ConfigError, Error
from trtbuild.graph import DType, Model
from trtbuild.profiles import Profile
from trtbuild.samples.data.arrays import array_entries
from trtbuild.samples.data.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, find_files
from trtbuild.samples.data.polygraphy_json import json_entries
from trtbuild.samples.data.samples import SampleLocation, Samples, unreadable
from trtbuild.samples.data.signature import Signature


def catalogue(
    data: DataSection,
    root: Path,
    model: Model,
    profiles: Sequence[Profile],
    preprocess: PreprocessSection | None,
) -> Samples:
    files = find_files(root, data.labels).samples
    names = [file.name if file == root else file.relative_to(root).as_posix() for file in files]
    signature = Signature({x.name: _fed_as(x.dtype) for x in model.graph.inputs}, tuple(profiles))
    if files[0].suffix.lower() in IMAGE_SUFFIXES:
        from trtbuild.samples.data.images import image_entries

        if preprocess:
            _refuse_image_settings(
                data, "does nothing beside `preprocess`, which gets each picture as a frame"
            )
        return Samples(files, image_entries(files, names, data, signature, preprocess), signature)
    _refuse_image_settings(
        data, f"applies only to images; arrays such as {names[0]} go to the model as they are"
    )
    entries: list[SampleLocation] = []
    stacks = []
    for done, (file, name) in enumerate(zip(files, names, strict=True)):
        progress.step("Listing samples", done, len(files))
        try:
            is_array = file.suffix.lower() in ARRAY_SUFFIXES
            found = array_entries(file, name, signature) if is_array else json_entries(file, name)
        except Error:
            raise
        except Exception as error:  # numpy, zipfile and zlib each have their own for a damaged file
            raise unreadable(name, error) from error
        entries += found
        if is_array and found[0].name != name:
            stacks.append((file, name))
    if stacks and len(stacks) <= len(files) / 2:  # among single samples, a stack is one of the wrong shape
        array_entries(*stacks[0], signature, stacks=False)
    return Samples(files, entries, signature)


def _refuse_image_settings(data: DataSection, why: str) -> None:
    """To ignore them would calibrate on other values than the user meant."""
    for key in ("mean", "scale", "channel_order", "resize"):
        if getattr(data, key) != DataSection.model_fields[key].default:
            raise ConfigError(
                f"`data.{key}` {why}.",
                "Remove the key, and save the samples as the engine takes them.",
                key=("data", key),
            )


def _fed_as(dtype: DType | None) -> DType:
    """ONNX Runtime cannot be fed BF16, so the graph that it runs takes FP32 there."""
    return np.dtype(np.float32) if dtype is None or dtype.name == "bfloat16" else dtype
