"""The sizes nearest to an opt that does not run, beyond its profile too.

Exact passes write the profile's sizes into the graph, so the question is asked before they run. The answer
is kept in the model for the proof, which may never need it.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence

from trtbuild.graph import Model
from trtbuild.profiles import Point, Profile, Range
from trtbuild.shapes import notes
from trtbuild.shapes.analysis import Analysis, infer
from trtbuild.shapes.proof.accepted import Accepted, accepted_by
from trtbuild.shapes.proof.space import Space
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbols import is_placeholder

_KEY = "trtbuild.nearest_sizes"


def remember_nearest_sizes(model: Model, analysis: Analysis, profiles: Sequence[Profile]) -> None:
    """Call this once the inputs have their shapes, and before any pass relies on the profiles."""
    fixed_axes = json.loads(notes.text_of(model, notes.FIXED_AXES) or "{}")
    accepted, found = accepted_by(analysis, profiles), {}
    for profile in profiles:
        if accepted.failure(opt := profile.at("opt")):
            with _freed(model, fixed_axes):
                found[str(opt)] = [[point.shapes, point.values] for point in _beyond(model, profile)]
    notes.write(model, notes.FIXED_AXES, None)
    notes.write(model, _KEY, found)


def nearest_anywhere(model: Model, profile: Profile) -> list[Point]:
    remembered = json.loads(notes.text_of(model, _KEY) or "{}").get(str(profile.at("opt")))
    if remembered is None:
        return _beyond(model, profile)
    return [
        Point(*({x: tuple(sizes) for x, sizes in part.items()} for part in entry)) for entry in remembered
    ]


def around_opt(accepted: Accepted, profile: Profile, space: Space) -> list[Point]:
    """The nearest valid points below and above opt, or failing both, in any direction."""
    opt = accepted.env(profile.at("opt"))
    below = {name: (low, min(high, opt[name])) for name, (low, high) in space.ranges.items()}
    above = {name: (max(low, opt[name]), high) for name, (low, high) in space.ranges.items()}
    found = [env for box in (below, above) if (env := space.nearest(opt, box)) is not None]
    if not found and (env := space.nearest(opt)) is not None:
        found = [env]
    points = [accepted.point(env, profile) for env in found]
    return [point for index, point in enumerate(points) if point not in points[:index]]


def runs_at_or_above(model: Model, profile: Profile, name: str, size: int) -> bool:
    """Whether padding has somewhere to take that size, while the others stay at opt."""
    accepted = _unlimited(model, profile)
    opt = accepted.env(profile.at("opt"))
    box = {other: (each, each) for other, each in opt.items()} | {name: (size, LARGEST_SIZE)}
    return accepted.space(accepted.profiles[0]).nearest(opt | {name: size}, box) is not None


def _unlimited(model: Model, profile: Profile) -> Accepted:
    """An analysis holds only inside its profiles, so sizes beyond them need one of their own."""

    def opened(span: Range) -> Range:
        return Range(tuple(min(size, 1) for size in span.min), span.opt, (LARGEST_SIZE,) * len(span.opt))

    wide = Profile(
        *({x: opened(span) for x, span in part.items()} for part in (profile.shapes, profile.values))
    )
    return accepted_by(infer(model, [wide]), [wide])


def _beyond(model: Model, profile: Profile) -> list[Point]:
    accepted = _unlimited(model, profile)
    (wide,) = accepted.profiles
    return [point for point in around_opt(accepted, wide, accepted.space(wide)) if _runs(model, point)]


def _runs(model: Model, point: Point) -> bool:
    """At one size, the analysis can follow what it had to leave open over a range."""
    alone = [
        Profile(*({x: Range(n, n, n) for x, n in part.items()} for part in (point.shapes, point.values)))
    ]
    return accepted_by(infer(model, alone), alone).failure(point) is None


@contextlib.contextmanager
def _freed(model: Model, fixed_axes: dict[str, dict[str, str | None]]) -> Iterator[None]:
    declared = {tensor: tensor.shape for tensor in model.graph.inputs}
    try:
        for tensor, shape in declared.items():
            if shape is not None and (names := fixed_axes.get(tensor.name)):
                tensor.shape = [_named(names, axis, size) for axis, size in enumerate(shape)]
        yield
    finally:
        for tensor, shape in declared.items():
            tensor.shape = shape


def _named(names: dict[str, str | None], axis: int, size: int | str | None) -> int | str | None:
    """Axes that share a name move together only if they have the same size."""
    if str(axis) not in names:
        return size
    name = names[str(axis)]
    return None if is_placeholder(name) else f"{name} at {size}"
