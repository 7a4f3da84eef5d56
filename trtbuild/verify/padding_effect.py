"""Measure what `pad` does to the results: the source at a size that runs, against the same input padded."""

import math
from dataclasses import dataclass, field

import numpy as np

from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.config.schema import VerifySection
from trtbuild.errors import CheckError
from trtbuild.outcome import Json, Unchecked
from trtbuild.profiles import Point
from trtbuild.shapes import Accepted
from trtbuild.shapes.proof.search import holding
from trtbuild.verify import adapters
from trtbuild.verify.checking import Comparisons, RefusedError

_REACH = 4096


@dataclass
class Effect:
    """`outputs` has each one's `relative` and `max_abs` change, and the `node` that lets the zeros count."""

    details: Json = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)


def measure(check: Comparisons, unpadded: Accepted) -> Effect:
    plan, notes = check.plan, check.references.notes
    blends = notes.get("pad_blends")  # absent from a build that an earlier release stopped
    if check.surroundings.front:
        return _unmeasured(blends, "it is not measured behind `preprocess`")
    pairs = (
        _two_sizes(unpadded, notes.get("pad_axes", {}), point)
        for point in (plan.profiles[0].at("opt"), *plan.points.values())
    )
    pair = next((pair for pair in pairs if pair and plan.fits(pair[1].shapes)), None)
    if pair is None:
        return _unmeasured(blends, "the source runs at no two sizes in the profile to compare")
    feed = plan.feed(pair[0], 0)
    larger = adapters.padded_to(feed, pair[1])
    try:
        exact = check.answer(feed, str(pair[0])).outputs
        padded = adapters.real_cells(check.answer(larger, str(pair[1])).outputs, notes, feed, larger)
    except RefusedError as refusal:
        return _unmeasured(blends, f"it could not be measured. {refusal.message}")
    comparison = Comparison(Tolerance.of(VerifySection(), "fp32"))
    comparison.add(exact, adapters.cropped(padded, exact), f"{pair[0]} padded to {pair[1]}")
    effect = Effect({"from": str(pair[0]), "to": str(pair[1]), "outputs": {}})
    for name, errors in comparison.outputs.items():
        node, moved = (blends or {}).get(name), bool(errors.outliers or errors.faults)
        relative = errors.relative_l2 if math.isfinite(errors.relative_l2) and not errors.faults else None
        effect.details["outputs"][name] = {
            "relative": relative,
            "max_abs": np.nan_to_num(errors.max_abs).item(),
            "node": node,
        }
        if moved and blends is not None and node is None:
            difference = (errors.faults or errors.outliers)[0]
            raise CheckError(
                f"`pad` would change the caller's part of the output '{name}': it {difference}.",
                "Remove `pad`, and give the model only sizes that run.",
            )
        if moved or node:
            change = "changes" if relative is None else f"moves by {relative:.2%} of its length"
            effect.warnings.append(
                f"`pad` is approximate: {node or 'the model'} sees the zeros, and the output '{name}' "
                f"{change} when {pair[0]} is padded to {pair[1]}."
            )
    return effect


def _unmeasured(blends: dict[str, str] | None, why: str) -> Effect:
    warnings = [
        f"`pad` is approximate: {node} sees the zeros." for node in dict.fromkeys((blends or {}).values())
    ]
    return Effect({}, warnings, [Unchecked("the effect of `pad`", why)])


def _two_sizes(unpadded: Accepted, padded_names: dict[str, str], near: Point) -> tuple[Point, Point] | None:
    """Both run, and on each padded axis the sizes between them do not."""
    if (start := unpadded.round_up(near)) is None:
        return None
    profile = next(
        each for each in unpadded.profiles if all(each.shapes[x].holds(s) for x, s in start.shapes.items())
    )
    space, low, high = unpadded.space(profile), unpadded.env(start), unpadded.env(start)
    for leader in dict.fromkeys(padded_names.values()):
        alike = [name for name in padded_names if padded_names[name] == leader]
        first, last = space.ranges[leader]
        sizes = np.arange(max(first, low[leader] - _REACH), min(last, low[leader] + _REACH) + 1)
        valid = sizes[holding(space.conditions, high | dict.fromkeys(alike, sizes), sizes.shape)]
        gaps = np.flatnonzero(np.diff(valid) > 1)
        if gaps.size or valid.size > 1:
            at = gaps[np.abs(valid[gaps] - low[leader]).argmin()] if gaps.size else 0
            low |= dict.fromkeys(alike, int(valid[at]))
            high |= dict.fromkeys(alike, int(valid[at + 1]))
    return None if low == high else (unpadded.point(low, profile), unpadded.point(high, profile))
