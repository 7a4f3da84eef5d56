"""Starter configs that size axes by name."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from trtbuild import config, sources
from trtbuild.commands.starter import writing
from trtbuild.config.dims import BATCH, PAST, SEQUENCE, TOTAL, Corners, Dims, Sizing, corners
from trtbuild.errors import ConfigError
from trtbuild.graph import Model
from trtbuild.passes.axes import axes_of
from trtbuild.passes.match_profiles import match_profiles
from trtbuild.profiles import Profile
from trtbuild.shapes.caches import caches_of
from trtbuild.sources import hub, repository

_DECODING: Dims = {BATCH: (1, 1, 2), SEQUENCE: (1, 32, 256), PAST: (0, 32, 255)}
_USUAL: Corners = (1, 128, 512)


def for_hugging_face(path: Path, overrides: Sequence[str], home: Path | None) -> str | None:
    """None for any other model. Its library knows its sizes, so nothing is exported."""
    given = config.for_model(path, overrides=overrides).config
    if (
        not hub.may_be_there(given.model.path)
        or not (source := sources.identify(given.model)).is_hugging_face
    ):
        return None
    part = "encoder" if hub.has_parts(source, given.model) else None
    asked = given.model_copy(update={"model": given.model.model_copy(update={"part": part})})
    with tempfile.TemporaryDirectory(prefix="trtbuild-") as work:
        found = repository.completion(source, asked, Path(work))
    return writing.for_hugging_face(given, home, found["task"], found["usual"])


def for_a_decoder(model: Model) -> Dims | None:
    """Its past starts at 0, which no search for sizes that run would choose."""
    axes = [axis for each in axes_of(model).values() for axis in each or () if axis.size is None]
    roles = dict.fromkeys(axis.role for axis in axes)
    if not caches_of(model) or "" in roles or SEQUENCE not in roles:
        return None
    return {role: _DECODING.get(role, _USUAL) for role in roles if role != TOTAL}


def profiles_of(model: Model, sizes: Dims) -> list[Profile]:
    return match_profiles(model.graph.inputs, Sizing(axes_of(model)).profiles([sizes], []))


def shortened(model: Model, profile: Profile) -> Dims | None:
    """The same profile by the names of its axes, if those can say it."""
    sizes: Dims = {}
    for name, axes in axes_of(model).items():
        span = profile.shapes[name]
        for axis, *each in zip(axes or (), span.min, span.opt, span.max, strict=False):
            if axis.size is None and axis.role:
                sizes.setdefault(axis.role, corners(each))
    try:
        return sizes if profiles_of(model, sizes) == [profile] else None
    except ConfigError:
        return None
