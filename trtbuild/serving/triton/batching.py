"""Whether Triton may batch a model.

A `max_batch_size` above 0 lets Triton send any batch from 1 up, join the requests of different clients
along the first axis, and split every output along it. All three must be sound.
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtbuild import graph, records
from trtbuild.config.precision import DataSection
from trtbuild.cpu.rounding import runnable
from trtbuild.cpu.runtime import Feed, OnnxRunner
from trtbuild.errors import ModelError
from trtbuild.profiles import Point, Profile
from trtbuild.report import facts
from trtbuild.report.verdict import stage
from trtbuild.samples.seeded import random_feed
from trtbuild.serving.triton.joining import largest_joined
from trtbuild.shapes import Accepted

_RUN_SECONDS = 300


@dataclass(frozen=True)
class Batching:
    size: int
    reason: str = ""  # why the size is 0, or less than the profiles' largest batch


def batching(report: records.Report, onnx: Path) -> Batching:
    profiles = [Profile.from_json(record) for record in report["profiles"]]
    if reason := _axis_fault(report, profiles):
        return Batching(0, reason)
    first = report["inputs"][0]["name"]
    if max(profile.shapes[first].max[0] for profile in profiles) == 1:
        return Batching(0, "the batch is always 1")
    accepted = Accepted.from_json(stage(report, "shapes")["accepted"])
    singles = (_with_batch(profile.at("min"), 1) for profile in profiles)
    if not (single := next((point for point in singles if accepted.accepts(point.shapes)), None)):
        return Batching(0, "a batch of 1 does not run")
    largest, limit = largest_joined(accepted, str(accepted.signature.shapes[first][0]))
    if largest < 2:
        return Batching(0, limit)
    reason = _mixing(report, onnx, _with_batch(single, 2))
    return Batching(0, reason) if reason else Batching(largest, limit)


def _axis_fault(report: records.Report, profiles: list[Profile]) -> str:
    if carriers := [name for profile in profiles for name in profile.values]:
        return f"the input '{carriers[0]}' carries a shape"
    leading = [tensor["shape"][0] for tensor in report["inputs"] if tensor["shape"]]
    if not (symbol := next((dim for dim in leading if isinstance(dim, str)), None)):
        return "no input has a first axis that varies"
    mention = re.compile(rf"\b{re.escape(symbol)}\b")
    for role in ("input", "output"):
        for tensor in report["inputs" if role == "input" else "outputs"]:
            shape = tensor["shape"] or [None]
            if shape[0] != symbol:
                return f"the first axis of the {role} '{tensor['name']}' is not the batch"
            if any(mention.search(str(dim)) for dim in shape[1:]):
                return f"another axis of the {role} '{tensor['name']}' depends on the batch"
    return ""


def _with_batch(point: Point, batch: int) -> Point:
    return Point({name: (batch, *shape[1:]) for name, shape in point.shapes.items()})


def _mixing(report: records.Report, onnx: Path, pair: Point) -> str:
    """Run one sample alone, then beside different neighbours in different places. Shapes cannot show this."""
    data = DataSection(ranges=report["config"]["data"]["ranges"])
    try:
        model = graph.load(onnx)
        first, other = (random_feed(model, pair, data, seed) for seed in (1, 2))
        second: Feed = {name: np.concatenate([other[name][:1], first[name][:1]]) for name in first}
        with (
            tempfile.TemporaryDirectory() as work,
            OnnxRunner(runnable(onnx, Path(work)), _RUN_SECONDS) as run,
        ):
            alone, before, after = map(run, ({name: first[name][:1] for name in first}, first, second))
    except ModelError:
        return "ONNX Runtime cannot run the graph, to show that the samples of a batch stay apart"
    noise = 1e-4 if facts.precision(report) in ("", "fp32") else 2e-2
    for name in alone:
        here = alone[name][0].astype(np.float64)
        scale = np.abs(here[np.isfinite(here)]).max(initial=0)
        for there in (before[name][0].astype(np.float64), after[name][1].astype(np.float64)):
            if here.shape != there.shape or not np.allclose(here, there, 0, noise * scale, equal_nan=True):
                return f"a sample's '{name}' depends on the rest of its batch"
    return ""
