"""Build a case, and hold the result to the source at sizes and values that `verify` did not use."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import trtbuild
from fuzz import parsers
from fuzz.cases import Case
from fuzz.running import FailsError, Feed, Session
from trtbuild import engine, graph, shapes
from trtbuild.cpu import rounding

# wrong: it passed, and differs. traceback: a failure that trtbuild did not foresee.
# unchecked: it differs from what was meant, at a size that the report lists as unchecked.
# mismatch: `verify` stopped a wrong result. refused: any other error.
FAULTS = ("wrong", "traceback")
_TRIALS = 8
_NUDGE = {"fp32": 2e-6, "fp16": 4e-3}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    why: str = ""
    fired: frozenset[str] = field(default_factory=frozenset)
    trials: int = 0


def judge(case: Case, folder: Path, until: str = "verify") -> Outcome:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    onnx.save(case.source, folder / "source.onnx")
    config = {"model": str(folder / "source.onnx"), **case.config}
    (folder / "job.yaml").write_text(json.dumps(config | {"model": "source.onnx"}))
    try:
        result = trtbuild.build(config, folder / "out", until=until, cache=False)
    except trtbuild.Error as error:
        unforeseen = (
            "bug in trtbuild" in error.message
            or "fault in trtbuild" in error.remedy
            or "failed: " in error.message[:40]
        )
        differs = error.message.startswith(("The result does not match", "The final graph fails"))
        return Outcome(
            "traceback" if unforeseen else "mismatch" if differs else "refused", " ".join(str(error).split())
        )
    except Exception as error:
        return Outcome("traceback", repr(error))
    fired = frozenset(entry["pass"] for entry in result.report["stages"]["rewrite"]["rewrites"])
    if case.release and (unread := _unread(result.onnx, case.release, fired)):
        return unread
    trials = 0
    try:
        final = Session(rounding.runnable(result.onnx, folder))
    except FailsError as error:
        return Outcome("unjudged", str(error), fired)
    unpromised = any("other sizes" in each["what"] for each in result.report["stages"]["verify"]["unchecked"])
    for feed, reference, is_source in _trials(case, result):
        try:
            got = final(feed)
        except FailsError as error:
            return Outcome("wrong", f"it fails at {_spelt(feed)}: {error}", fired)
        if name := _differing(reference(got), got, case.precision):
            verdict = "unchecked" if unpromised and not is_source else "wrong"
            return Outcome(verdict, f"'{name}' differs at {_spelt(feed)}", fired)
        trials += 1
    return Outcome("right" if trials else "unjudged", "", fired, trials)


def _unread(path: Path, release: str, fired: frozenset[str]) -> Outcome | None:
    """What the parser of that release does not read is a fault, unless trtbuild knows it for a blocker."""
    if not (found := parsers.objections(onnx.load(path), release)):
        return None
    model = graph.load(path)
    refused = engine.Backend("tensorrt", release, can_start=False).refusals(model, shapes.infer(model), [])
    known = {each.partition(":")[0] for each in found} <= {node.op for node in refused}
    return Outcome("refused" if known else "wrong", "; ".join(found), fired)


def ends_as(verdict: str, folder: Path, until: str, case: Case) -> bool:
    return judge(case, folder, until).verdict == verdict


def _trials(case: Case, result: trtbuild.Result) -> Iterator[tuple[Feed, Callable[[Feed], Feed], bool]]:
    """Inputs that the build accepts, with the right outputs, and whether those are the source's own."""
    generator = np.random.default_rng([case.seed, 1])
    warnings = " ".join(result.report["warnings"])
    batch = result.report["stages"]["rewrite"]["notes"].get("batch")
    source, meaning = _loaded(case.source), _loaded(case.meaning)
    for trial in range(_TRIALS):
        sizes = {name: int(generator.integers(low, high + 1)) for name, (low, _, high) in case.spans.items()}
        feed = case.feed(generator, sizes, 3 if case.precision == "fp32" and trial % 2 else 1)
        if not result.accepts({name: array.shape for name, array in feed.items()}):
            continue
        by_accident = "only by broadcasting" in warnings and sizes["n"] == 1
        is_source = not (case.overrules or by_accident) and _runs(source, feed)
        parts = [feed] if is_source or not batch else _in_batches(feed, batch, result.report["inputs"])
        reference = source if is_source else meaning
        if not is_source and (
            "`pad` is approximate" in warnings or not all(_runs(meaning, x) for x in parts)
        ):
            continue
        runs = [reference(part) for part in parts]
        if runs and all(
            _is_steady(reference, *pair, case.precision, generator) for pair in zip(parts, runs, strict=True)
        ):
            yield feed, partial(_joined, runs), is_source


def _loaded(model: onnx.ModelProto) -> Session | None:
    with suppress(FailsError):
        return Session(model)
    return None


def _runs(session: Session | None, feed: Feed) -> bool:
    with suppress(FailsError):
        return session is not None and bool(session(feed))
    return False


def _in_batches(feed: Feed, batch: dict, inputs: list[dict]) -> list[Feed]:
    """A freed batch means separate runs of the size that the source has. Empty if that does not divide it."""
    axes = {x["name"]: x["shape"].index(dim) for x in inputs for dim in x["shape"] if dim in batch["names"]}
    count, size = next((feed[name].shape[axis] for name, axis in axes.items()), 0), batch["size"]
    parts = [range(start, start + size) for start in range(0, count, size)] if count % size == 0 else []
    return [feed | {name: feed[name].take(rows, axis) for name, axis in axes.items()} for rows in parts]


def _joined(runs: list[Feed], got: Feed) -> Feed:
    """Along the axis on which the result is longer than one run."""
    joined = {}
    for name, first in runs[0].items():
        longer = [
            axis
            for axis, pair in enumerate(zip(first.shape, got[name].shape, strict=False))
            if pair[0] < pair[1]
        ]
        joined[name] = np.concatenate([run[name] for run in runs], longer[0]) if longer else runs[-1][name]
    return joined


def _is_steady(
    reference: Session, feed: Feed, expected: Feed, precision: str, generator: np.random.Generator
) -> bool:
    """Where rounding alone can tip a comparison or a floor, two right graphs may differ."""
    for _ in range(6):
        nudged = {
            name: x + _NUDGE[precision] * generator.standard_normal(x.shape) if x.dtype.kind == "f" else x
            for name, x in feed.items()
        }
        if _differing(expected, reference(nudged), precision, 0.5):
            return False
    return all(np.isfinite(array).all() for array in expected.values())


def _differing(expected: Feed, got: Feed, precision: str, share: float = 1.0) -> str | None:
    for name, wanted in expected.items():
        if wanted.shape != got[name].shape:
            return name
        if wanted.dtype.kind != "f":
            flips = np.sum(wanted != (got[name].view(np.uint64) if wanted.dtype == np.uint64 else got[name]))
            close = flips <= (max(1, wanted.size // 10) if precision == "fp16" and share == 1 else 0)
        else:
            tolerance = share * (2e-3 if precision == "fp32" else 0.1)
            scale = max(float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)), 0.1)
            close = np.allclose(got[name], wanted, tolerance, tolerance * scale, equal_nan=True)
        if not close:
            return name
    return None


def _spelt(feed: Feed) -> str:
    return ", ".join(f"{name}={'x'.join(map(str, array.shape))}" for name, array in feed.items())
