"""The sizes at which an engine is checked and timed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trtbuild import records
from trtbuild.errors import ConfigError, suggest
from trtbuild.outcome import Json
from trtbuild.profiles import CORNERS, Point, Profile, Shape, match_name

if TYPE_CHECKING:
    from trtbuild.config.benchmark import BenchmarkSection


@dataclass(frozen=True)
class Spot:
    """`corners` says which of its profile's corners the point is, if any."""

    point: Point
    profile: int
    corners: tuple[str, ...] = ()

    def to_json(self) -> Json:
        record: Json = {"shapes": {name: list(shape) for name, shape in self.point.shapes.items()}}
        if self.point.values:
            record["values"] = {name: list(values) for name, values in self.point.values.items()}
        return record | {"profile": self.profile, "corners": list(self.corners)}


def corners(profiles: Sequence[Profile]) -> list[Spot]:
    spots = []
    for index, profile in enumerate(profiles):
        points = {corner: profile.at(corner) for corner in CORNERS}
        for corner, point in points.items():
            same = tuple(name for name, other in points.items() if other == point)
            if corner == same[0]:
                spots.append(Spot(point, index, same))
    return spots


def to_time(report: records.Report, config: BenchmarkSection) -> list[Spot]:
    asked = [_asked(report, shapes, index) for index, shapes in enumerate(config.shapes)]
    return asked or corners([Profile.from_json(record) for record in report["profiles"]])


def _asked(report: records.Report, shapes: Mapping[str, Shape], index: int) -> Spot:
    """An input that is left out takes its profile's opt."""
    from trtbuild.runtime.admission import Admission

    admission, key = Admission(report), ("benchmark", "shapes", index)
    known, given = admission.profiles[0].shapes, {}
    for name, shape in shapes.items():
        if (found := match_name(name, known)) is None:
            raise ConfigError(f"The model has no input '{name}'.", suggest(name, known), key=(*key, name))
        given[found] = tuple(shape)
    reasons = []
    for number, profile in enumerate(admission.profiles):
        opt = profile.at("opt")
        point = Point(opt.shapes | given, opt.values)
        reasons.append(admission.why_not(point, number))
        if reasons[-1] is None:
            return Spot(point, number)
    raise ConfigError(
        f"The engine does not take the shapes in benchmark.shapes[{index}].",
        "Choose sizes that run, inside one profile.",
        details=list(dict.fromkeys(filter(None, reasons))),
        key=key,
    )
