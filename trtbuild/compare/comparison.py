"""Measure how far outputs are from their reference, over many samples, and judge that."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from trtbuild import records
from trtbuild.compare.parts import Part, Parts
from trtbuild.config.precision import QUANTIZED
from trtbuild.config.schema import VerifySection
from trtbuild.cpu.runtime import Feed
from trtbuild.outcome import Json
from trtbuild.profiles import spell

Array = npt.NDArray[Any]
_ATOL, _RTOL, _MIN_TOP1 = 1e-4, 1e-3, 0.98
_MIN_COSINE = {"fp16": 0.999, "bf16": 0.99, **dict.fromkeys(QUANTIZED, 0.99)}
_RESEMBLES = 0.9
_NOISE_OVERALL, _NOISE_AT_WORST, _MASK_VALUES = 2e-4, 1e-2, 9e3
_TIES_IN_INTEGERS = 1e-4  # the share of an argmax's results that rounding may tip
_NO_DIRECTION = 1e-6  # an output that is all but zero has no direction to compare
_SMALL_OUTPUT = 1 << 16
_FEW_ROWS = 50  # with fewer, a single near-tie would decide a 98% verdict
_CLASS_NAME = re.compile(r"logit|prob|softmax|class|label", re.IGNORECASE)
_FEATURE_NAME = re.compile(r"embed|feat|hidden|pool|box|state|latent", re.IGNORECASE)


@dataclass(frozen=True)
class Tolerance:
    """A limit that is None is not applied."""

    atol: float | None = None
    rtol: float | None = None
    min_cosine: float | None = None
    min_top1: float | None = None
    by_default: bool = False  # atol and rtol are not the user's own
    forgive_near_ties: bool = False
    by_metric: frozenset[str] = frozenset()  # the outputs that the task's metric judges
    for_those: "Tolerance | None" = None

    def leaving_to_a_metric(self, asked: VerifySection, outputs: frozenset[str]) -> "Tolerance":
        """In a narrow type these need only resemble the source's, unless the config sets limits."""
        if self.min_cosine is None:
            return self
        loose = replace(self, min_cosine=_or(asked.min_cosine, _RESEMBLES), min_top1=asked.min_top1)
        return replace(self, by_metric=outputs, for_those=loose)

    def on(self, output: str) -> "Tolerance":
        return self.for_those if self.for_those and output in self.by_metric else self

    @classmethod
    def of(cls, asked: VerifySection, precision: str) -> "Tolerance":
        reduced = precision in _MIN_COSINE
        judged_otherwise = reduced or asked.min_cosine is not None or asked.min_top1 is not None
        elementwise = not judged_otherwise or asked.atol is not None or asked.rtol is not None
        least_cosine = _MIN_COSINE.get(precision, None if elementwise else _MIN_COSINE["fp16"])
        return cls(
            atol=_or(asked.atol, _ATOL) if elementwise else None,
            rtol=_or(asked.rtol, _RTOL) if elementwise else None,
            min_cosine=_or(asked.min_cosine, least_cosine),
            min_top1=_or(asked.min_top1, _MIN_TOP1 if reduced else None),
            by_default=asked.atol is None and asked.rtol is None,
            forgive_near_ties=asked.min_top1 is None,
        )

    @property
    def angle(self) -> float:
        """The distance between two unit vectors that just meet `min_cosine`."""
        return math.sqrt(2 * (1 - (1.0 if self.min_cosine is None else self.min_cosine)))

    def to_json(self) -> Json:
        limits = {
            "min_cosine_beside_metric": self.for_those and self.for_those.min_cosine,
            "atol": self.atol,
            "rtol": self.rtol,
            "min_cosine": self.min_cosine,
            "min_top1": self.min_top1,
        }
        return {name: limit for name, limit in limits.items() if limit is not None}


def _or(value: float | None, default: float | None) -> float | None:
    return default if value is None else value


@dataclass
class OutputErrors:
    """The worst seen so far for one output."""

    max_abs: float = 0.0
    max_rel: float = 0.0
    cosine: float = 1.0
    relative_l2: float = 0.0
    rows: int = 0  # of class scores, or entries of an integer output
    flipped: int = 0
    clearly_flipped: int = 0
    finite: int = 0
    elements: int = 0
    integer: bool = False
    least_similar_at: str = ""
    faults: list[str] = field(default_factory=list)  # wrong under any tolerance
    outliers: list[str] = field(default_factory=list)  # beyond atol and rtol
    excused: bool = False  # values beyond them were taken for rounding noise
    scales: Parts = field(default_factory=Parts)

    @property
    def parts(self) -> list[Part]:
        """Those that differ at all."""
        return [part for part in self.scales.found() if part.distance > _NO_DIRECTION * math.sqrt(part.count)]

    @property
    def least_cosine(self) -> float:
        return min([self.cosine, *(part.cosine for part in self.parts)])

    @property
    def top1(self) -> float | None:
        return 1 - self.flipped / self.rows if self.rows else None


class Comparison:
    def __init__(self, tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self.outputs: dict[str, OutputErrors] = {}

    def add(self, expected: Feed, got: Feed, where: str) -> None:
        for name, wanted in expected.items():
            errors = self.outputs.setdefault(name, OutputErrors())
            if name not in got:
                errors.faults.append("is missing")
            elif np.shape(got[name]) != np.shape(wanted):
                shapes = f"{spell(np.shape(got[name]))} where the reference has {spell(np.shape(wanted))}"
                errors.faults.append(f"has the shape {shapes}, at {where}")
            else:
                with np.errstate(all="ignore"):
                    self._measure(name, errors, np.asarray(wanted), np.asarray(got[name]), where)

    def _measure(self, name: str, errors: OutputErrors, wanted: Array, got: Array, where: str) -> None:
        errors.elements += wanted.size
        if wanted.dtype.kind in "iubOUS":
            _measure_discrete(errors, wanted, got, where, _TIES_IN_INTEGERS * self.tolerance.by_default)
            return
        wanted, got = wanted.astype(np.float64, order="C"), got.astype(np.float64, order="C")
        odd = ~(np.isfinite(wanted) & np.isfinite(got))
        if not odd.any():
            _count_flips(name, errors, wanted, got)
        else:
            if count := np.count_nonzero(odd & (wanted != got) & ~(np.isnan(wanted) & np.isnan(got))):
                errors.faults.append(
                    f"has {count} NaN or infinite values that differ from the reference, at {where}"
                )
            wanted, got = np.where(odd, 0, wanted), np.where(odd, 0, got)
        errors.finite += wanted.size - int(np.count_nonzero(odd))
        if not wanted.size:
            return
        distance = _measure_distance(errors, wanted.ravel(), got.ravel(), where)
        if self.tolerance.atol is not None and distance.any():
            self._find_outliers(errors, np.abs(wanted.ravel()), distance, where)
        matters = self.tolerance.min_cosine is not None or errors.excused or wanted.size <= _SMALL_OUTPUT
        if matters and not _sums_to_one(wanted):
            errors.scales.add(wanted, got, distance.reshape(wanted.shape))

    def _find_outliers(self, errors: OutputErrors, size: Array, distance: Array, where: str) -> None:
        atol, rtol = self.tolerance.atol or 0.0, self.tolerance.rtol or 0.0
        if self.tolerance.by_default:  # or an output of tiny values could be anything
            atol *= float(np.clip(size.max(), 0.01, 1))
        beyond = distance > atol + rtol * size
        if not beyond.any():
            return
        if self.tolerance.by_default and _is_float_noise(size, distance, beyond):
            errors.excused = True
        else:
            count = f"{np.count_nonzero(beyond)} of {size.size} values (atol {atol:.2g}, rtol {rtol:.2g})"
            errors.outliers.append(f"differs by up to {distance.max():.3g} in {count}, at {where}")

    def failures(self, tolerance: Tolerance | None = None) -> list[str]:
        """One sentence for each output that misses the tolerance, or a looser one given here."""
        found = {
            name: _failure(errors, (tolerance or self.tolerance).on(name))
            for name, errors in self.outputs.items()
        }
        return [f"output '{name}' {failure}" for name, failure in found.items() if failure]

    def forgiven(self, tolerance: Tolerance | None = None) -> list[str]:
        """One warning for each output that passes only because its near-ties are not counted."""
        tolerance = tolerance or self.tolerance
        literal = replace(tolerance, forgive_near_ties=False)
        return [
            f"The output '{name}' {failure}. It passes because the misses are near-ties, and {errors.rows}"
            " rows are too few to judge by. Give more samples, or set verify.min_top1 to count every miss."
            for name, errors in self.outputs.items()
            if (failure := _failure(errors, literal.on(name))) and not _failure(errors, tolerance.on(name))
        ]

    def to_json(self, tolerance: Tolerance | None = None) -> dict[str, records.Difference]:
        return {
            name: {
                "max_abs": _plain(errors.max_abs),
                "max_rel": _plain(errors.max_rel),
                "cosine": _plain(errors.cosine),
                "top1": errors.top1,
                "parts": [{"part": part.label, "cosine": _plain(part.cosine)} for part in errors.parts],
                "passed": not _failure(errors, (tolerance or self.tolerance).on(name)),
            }
            for name, errors in self.outputs.items()
        }


def _plain(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _is_float_noise(size: Array, distance: Array, beyond: Array) -> bool:
    """Rounding follows the size of the whole output, so it takes a few values near zero past any atol."""
    counted = beyond | (size < _MASK_VALUES)  # a mask's huge values would excuse anything
    size, distance = size[counted], distance[counted]
    overall = np.linalg.norm(distance) <= _NOISE_OVERALL * np.linalg.norm(size)
    return bool(overall and distance.max() <= _NOISE_AT_WORST * size.max())


def _measure_distance(errors: OutputErrors, wanted: Array, got: Array, where: str) -> Array:
    distance: Array = np.abs(got - wanted)
    errors.max_abs = max(errors.max_abs, float(distance.max()))
    errors.max_rel = max(errors.max_rel, float((distance / np.maximum(np.abs(wanted), _ATOL)).max()))
    if distance.max() > _NO_DIRECTION:
        lengths = float(np.linalg.norm(wanted)), float(np.linalg.norm(got))
        cosine = min(1.0, float(wanted @ got) / (lengths[0] * lengths[1])) if all(lengths) else 0.0
        relative = float(np.linalg.norm(distance)) / max(lengths)
        if relative >= errors.relative_l2:
            errors.relative_l2, errors.least_similar_at = relative, where
        errors.cosine = min(errors.cosine, cosine)
    return distance


def _measure_discrete(errors: OutputErrors, wanted: Array, got: Array, where: str, ties: float) -> None:
    if wanted.dtype == np.uint64 and got.dtype == np.int64:  # TensorRT's stand-in holds the same bits
        got = got.view(np.uint64)
    different = int(np.count_nonzero(wanted != got))
    errors.integer = True
    errors.finite += wanted.size
    errors.rows += wanted.size
    errors.flipped += different
    errors.clearly_flipped += different
    if different > ties * wanted.size:
        errors.outliers.append(f"differs in {different} of {wanted.size} values, at {where}")
    if different and wanted.dtype.kind in "iub":
        _measure_distance(errors, wanted.astype(np.float64).ravel(), got.astype(np.float64).ravel(), where)


def _count_flips(name: str, errors: OutputErrors, wanted: Array, got: Array) -> None:
    if wanted.ndim > 2 and math.prod(wanted.shape[2:]) == 1:
        wanted, got = wanted.reshape(wanted.shape[:2]), got.reshape(wanted.shape[:2])
    if not _holds_class_scores(name, wanted):
        return
    chosen = np.take_along_axis(wanted, got.argmax(-1)[..., None], -1)[..., 0]
    margin = wanted.max(-1) - chosen
    errors.rows += margin.size
    errors.flipped += int(np.count_nonzero(margin))
    errors.clearly_flipped += int(np.count_nonzero(margin > 0.02 * np.ptp(wanted, axis=-1)))


def _sums_to_one(scores: Array) -> bool:
    return bool(scores.ndim and scores.min() >= 0 and np.allclose(scores.sum(-1), 1, atol=1e-3))


def _holds_class_scores(name: str, scores: Array) -> bool:
    if not scores.size or not scores.ndim or scores.shape[-1] < 2:
        return False
    if _sums_to_one(scores):
        return True
    if _CLASS_NAME.search(name):
        return scores.ndim <= 3
    return scores.ndim == 2 and not _FEATURE_NAME.search(name)


def _failure(errors: OutputErrors, tolerance: Tolerance) -> str | None:
    if errors.faults:
        return errors.faults[0]
    if errors.outliers and (tolerance.atol is not None or (errors.integer and tolerance.min_top1 is None)):
        return errors.outliers[0]
    if tolerance.min_cosine is not None and not errors.integer:
        figures = [(errors.cosine, errors.relative_l2, f"at {errors.least_similar_at}")]
        figures += [(part.cosine, part.relative, f"in {part.label}") for part in errors.parts]
        for cosine, relative, where in figures:
            if cosine < tolerance.min_cosine:
                shown = math.floor(cosine * 1e6) / 1e6  # down, or it could read as the limit itself
                return f"has a cosine similarity of {shown:.6f}, below {tolerance.min_cosine:g}, {where}"
            if relative > 2 * tolerance.angle:  # cosine cannot see a wrong scale
                return f"is off by {relative:.1%} of its length, {where}"
    for part in errors.parts if errors.excused and tolerance.atol is not None else ():
        if part.distance > _ATOL * math.sqrt(part.count) + _RTOL * part.wanted:
            return f"is off by {part.relative:.1%} in {part.label}, which is small beside the rest"
    if tolerance.min_top1 is not None and errors.rows:
        lenient = tolerance.forgive_near_ties and errors.rows < _FEW_ROWS
        if (
            1 - (errors.clearly_flipped if lenient else errors.flipped) / errors.rows
            < tolerance.min_top1 - 1e-9
        ):
            return f"has a top-1 agreement of {errors.top1:.1%}, below {tolerance.min_top1:.1%}"
    return None
