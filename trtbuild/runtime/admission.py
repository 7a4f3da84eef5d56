"""Which inputs an engine takes, and with which profile, decided before TensorRT sees them."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from trtbuild import records
from trtbuild.errors import ConfigError, listed, suggest
from trtbuild.profiles import Point, Profile, match_name, spell

Array = npt.NDArray[Any]


class Admission:
    def __init__(self, report: records.Report) -> None:
        self.profiles = [Profile.from_json(record) for record in report["profiles"]]
        self._proof = records.of(report, records.Shapes)["accepted"]
        self._last: tuple[Point, int] | None = None

    @functools.cached_property
    def _accepted(self) -> Any:
        from trtbuild.shapes import Accepted

        return Accepted.from_json(self._proof)

    def arrays(self, feed: Mapping[str, npt.ArrayLike]) -> dict[str, Array]:
        """`feed` as arrays under the engine's own names, all of them there."""
        known = self.profiles[0].shapes
        if not isinstance(feed, Mapping):
            raise ConfigError(f"An engine takes a dict of arrays, with the keys {listed(known)}.")
        found = {}
        for name, value in feed.items():
            if (own := match_name(str(name), known)) is None:
                raise ConfigError(f"The engine has no input '{name}'.", suggest(str(name), known))
            try:
                found[own] = np.asarray(value)
            except (ValueError, TypeError) as error:
                raise ConfigError(f"The input '{name}' is not an array on the host: {error}") from None
        if missing := [name for name in known if name not in found]:
            raise ConfigError(f"No value was given for {listed(missing)}.")
        return found

    def point(self, feed: Mapping[str, Array]) -> Point:
        carriers = {name for profile in self.profiles for name in profile.values}
        return Point(
            {name: array.shape for name, array in feed.items()},
            {name: tuple(feed[name].ravel().tolist()) for name in carriers},
        )

    def choose(self, feed: Mapping[str, Array]) -> int:
        """Of the profiles that take `feed`, the one that was tuned for the nearest size."""
        point = self.point(feed)
        if self._last and self._last[0] == point:
            return self._last[1]
        reasons = [self.why_not(point, index) for index in range(len(self.profiles))]
        fitting = [index for index, reason in enumerate(reasons) if reason is None]
        if not fitting:
            raise ConfigError(
                f"The engine does not take {point}.",
                "Resize or pad the input, or build again with a wider profile or with pad: true.",
                details=list(dict.fromkeys(filter(None, reasons))),
            )
        self._last = point, min(fitting, key=lambda index: _distance(point, self.profiles[index]))
        return self._last[1]

    def why_not(self, point: Point, index: int) -> str | None:
        profile = self.profiles[index]
        for name, span in profile.shapes.items():
            if not span.holds(point.shapes[name]):
                allowed = spell(span.min) + ("" if span.min == span.max else f" to {spell(span.max)}")
                return f"profile {index} takes '{name}' at {allowed}, not {spell(point.shapes[name])}"
        for name, span in profile.values.items():
            if not span.holds(point.values[name]):
                return (
                    f"profile {index} takes the values of '{name}' from {list(span.min)} to {list(span.max)}"
                )
        reason: str | None = self._accepted.why_not(point.shapes, point.values)
        return reason or None


def _distance(point: Point, profile: Profile) -> float:
    pairs = [(point.shapes[name], span.opt) for name, span in profile.shapes.items()]
    pairs += [(point.values[name], span.opt) for name, span in profile.values.items()]
    sizes = (pair for given, tuned in pairs for pair in zip(given, tuned, strict=True))
    return sum(abs(math.log(max(given, 1) / max(tuned, 1))) for given, tuned in sizes)
