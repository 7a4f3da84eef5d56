"""`preprocess` from an image processor's settings, checked against what that processor makes."""

from typing import Any

import numpy as np
from PIL import Image

from trtbuild.around import fitting
from trtbuild.around.ends import Front
from trtbuild.config.around import PreprocessSection
from trtbuild.errors import ConfigError
from trtbuild.outcome import Json
from trtbuild.sources.hf.interface import PIXELS, Interface

_USUAL_FRAME = (480, 640)
_GREY_LEVELS = 1.5  # on average; Pillow and torchvision differ by a few at edges
_BY_HAND = (
    "Write out resize, fit, mean and scale under `preprocess`, or remove it and prepare pictures yourself."
)


def filled(asked: PreprocessSection, found: Interface, frame: tuple[int, int] | None) -> PreprocessSection:
    """The config's own keys stand. A size that follows a picture's proportions is that for `frame`."""
    own = asked.model_dump(include=asked.model_fields_set)
    processor = found.network.processors.images if PIXELS in found.shapes else None
    if processor is None:
        if PIXELS in found.shapes and not {"mean", "scale"} & own.keys():
            raise ConfigError(
                "The model has no image processor to fill in `preprocess`.", _BY_HAND, key=("preprocess",)
            )
        return asked
    coarse = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    picture = Image.fromarray(coarse).resize((frame or _USUAL_FRAME)[::-1], Image.Resampling.BICUBIC)
    wanted = np.asarray(processor(picture, return_tensors="pt")[PIXELS][0])
    common = {"resize": wanted.shape[1:], "like": "pillow", **_levels(processor)}
    options = [PreprocessSection(**common, **each) for each in _fits(processor, wanted.shape[1:])]
    errors = [_error(each, np.asarray(picture), wanted) for each in options]
    if min(errors) > _GREY_LEVELS and not {"resize", "fit"} <= own.keys():
        message = f"`preprocess` would be {min(errors):.1f} grey levels off {type(processor).__name__}."
        raise ConfigError(message, _BY_HAND, key=("preprocess",))
    best = options[int(np.argmin(errors))].model_dump()
    return PreprocessSection(**best | ({"crop_from": None} if {"resize", "fit"} & own.keys() else {}) | own)


def _levels(processor: Any) -> Json:
    if timm := getattr(processor, "data_config", None):
        factor, mean, deviation, is_cubic = (
            1 / 255,
            timm["mean"],
            timm["std"],
            timm["interpolation"] == "bicubic",
        )
    else:
        factor = processor.rescale_factor if getattr(processor, "do_rescale", False) else 1
        normalizes = getattr(processor, "do_normalize", False)
        mean, deviation = (processor.image_mean, processor.image_std) if normalizes else (0, 1)
        is_cubic = getattr(processor, "resample", None) == Image.Resampling.BICUBIC
    return {
        "mean": (np.atleast_1d(mean) / factor).tolist(),
        "scale": (factor / np.atleast_1d(deviation)).tolist(),
        "interpolation": "cubic" if is_cubic else "linear",
        "channel_order": "bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb",
    }


def _fits(processor: Any, size: tuple[int, ...]) -> list[Json]:
    """Processors spell a crop in several ways, so each reading is tried."""
    share = getattr(processor, "data_config", {}).get("crop_pct") or getattr(processor, "crop_pct", None) or 1
    edge = getattr(processor, "size", None) and processor.size.get("shortest_edge")
    edges = sorted({side for side in (max(size), int(max(size) / share), edge or 0) if side >= max(size)})
    return [{"fit": "stretch"}, *({"fit": "crop", "crop_from": side} for side in edges)]


def _error(settings: PreprocessSection, picture: Any, wanted: Any) -> float:
    front = Front(PIXELS, PIXELS, "nchw", len(wanted), list(wanted.shape[1:]))
    theirs = wanted.transpose(1, 2, 0) / settings.scale + settings.mean
    return float(np.abs(fitting.grey_levels(picture[None], settings, front)[0] - theirs).mean())
