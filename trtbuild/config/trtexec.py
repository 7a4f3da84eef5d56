"""A config made of a model's path and trtexec's flags, so that a first try needs no file."""

import os
from collections.abc import Sequence
from typing import Any

from trtbuild.config.loading import Loaded, Origins, from_mapping
from trtbuild.config.section import BadValueError
from trtbuild.config.text import located
from trtbuild.config.values import named_sizes
from trtbuild.errors import ConfigError
from trtbuild.profiles import CORNERS, Shape, match_name


def for_model(
    path: str | os.PathLike[str],
    *,
    min_shapes: str | None = None,
    opt_shapes: str | None = None,
    max_shapes: str | None = None,
    shapes: str | None = None,
    precision: str | None = None,
    overrides: Sequence[str] = (),
) -> Loaded:
    """As in trtexec, `shapes` is the profile when no other is given, and otherwise what is timed."""
    data: dict[str, Any] = {"model": os.fspath(path), "precision": precision}
    origins = Origins(flags={("model", "path"): ""})
    profile: dict[str, dict[str, Shape]] = {}
    for corner, text in zip(CORNERS, (min_shapes, opt_shapes, max_shapes), strict=True):
        for spelt, shape in parse_shapes(text, f"--{corner}Shapes").items():
            name = match_name(spelt, profile) or spelt
            profile.setdefault(name, {})[corner] = shape
            origins.flags.setdefault(("profiles", 0, name), f"--{corner}Shapes {name}")
            origins.flags["profiles", 0, name, corner] = f"--{corner}Shapes {name}"
    timed = parse_shapes(shapes, "--shapes")
    if profile and timed:
        data["benchmark"] = {"shapes": [timed]}
        origins.flags["benchmark", "shapes"] = "--shapes"
    for name, shape in timed.items():
        if not match_name(name, profile):
            profile[name] = {"opt": shape}
            origins.flags["profiles", 0, name] = f"--shapes {name}"
    for name, corners in profile.items():
        _check_complete(name, corners)
    data["profiles"] = [profile] if profile else []
    return from_mapping(data, overrides, origins)


def parse_shapes(text: str | None, flag: str) -> dict[str, Shape]:
    """Read `input:1x3x224x224,'other:0':1x8`, the value of `flag`."""
    try:
        return {} if text is None else named_sizes(text)
    except BadValueError as error:
        raise located(ConfigError(str(error), error.remedy), " ".join([flag, *map(str, error.key)])) from None


def _check_complete(name: str, corners: dict[str, Shape]) -> None:
    missing = [f"--{corner}Shapes" for corner in CORNERS if corner not in corners]
    if missing and list(corners) != ["opt"]:
        raise ConfigError(
            f"'{name}' is missing from {' and '.join(missing)}.",
            "Give all of --minShapes, --optShapes and --maxShapes, or one fixed shape with --shapes.",
        )
