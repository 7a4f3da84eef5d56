"""Whether the samples reached what they were meant to check, and a search for others that do."""

import dataclasses
import itertools
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtbuild import child, graph, progress
from trtbuild.cpu import probes, rounding
from trtbuild.cpu.runtime import Feed, LoadError, OnnxRunner
from trtbuild.errors import ModelError
from trtbuild.graph import Array, Builder, Model, Node
from trtbuild.samples import flow
from trtbuild.samples.sampling import Sampling
from trtbuild.samples.steering import Steered, Steering

_MOST_STEPS = 1024  # a made-up sample may never let a Loop end
_MOST_USUAL_SAMPLES = 64
_SAMPLES_A_BODY = 2
_KEPT_VALUES = 4096
_SAME = 1e-6


class Variation:
    """Which outputs were the same on every sample of a size, though they depend on the inputs' values."""

    def __init__(self, plan: Sampling) -> None:
        top = plan.model.graph
        reached = flow.dependents(
            plan.model, [x for x in top.inputs if x.name not in plan.profiles[0].values]
        )
        self.constant = dict.fromkeys(y.name for y in top.outputs if y in reached)
        self._first: dict[tuple[str, str], Array] = {}

    def observe(self, feed: Feed, outputs: Feed) -> bool:
        """Whether an output varied for the first time."""
        sizes = str([array.shape for array in feed.values()])
        varied = []
        for name in self.constant:
            if isinstance(outputs.get(name), np.ndarray) and outputs[name].dtype.kind != "O":
                outline = _outline(outputs[name])
                first = self._first.setdefault((name, sizes), outline)
                if first.shape != outline.shape or not np.allclose(first, outline, _SAME, 0):
                    varied.append(name)
        for name in varied:
            del self.constant[name]
        return bool(varied)


def _outline(output: Array) -> Array:
    """Enough of it to tell it from another. NaN is no evidence of anything."""
    step = -(-output.size // _KEPT_VALUES) or 1
    with np.errstate(all="ignore"):
        flat = output.ravel() if output.dtype.isbuiltin == 1 else output.ravel().astype(np.float32)
        sums = np.add.reduceat(flat, np.arange(0, flat.size, step), dtype=np.float64) if flat.size else flat
        return np.asarray(np.nan_to_num(np.concatenate([output.shape, flat[::step], sums], dtype=np.float64)))


@dataclass(frozen=True)
class Body:
    holder: Node
    role: str

    def __str__(self) -> str:
        return f"the {self.role.replace('_', ' ')} of {self.holder.label}"


def bodies(model: Model) -> dict[str, Body]:
    """By `probes.body_name`."""
    return {
        probes.body_name(node, body): Body(node, role)
        for node in graph.all_nodes(model.graph)
        if node.is_op("If", "Loop", "Scan")
        for role, body in node.attrs.items()
        if isinstance(body, graph.Graph)
    }


@dataclass(frozen=True)
class Explored:
    """`samples` are worth running beside the usual ones. `missed` are the bodies that those never enter."""

    samples: list[Steered]
    missed: dict[str, Body]

    def unreached(self, used: Iterable[Steered]) -> dict[str, Body]:
        reached = {name for sample in used for name in sample.reaches}
        return {name: body for name, body in self.missed.items() if name not in reached}


def explore(plan: Sampling, usual: Iterable[Feed], constant: Iterable[str], work: Path) -> Explored:
    """`constant` names the outputs that did not vary on the `usual` samples."""
    steering, missed, variation = Steering(plan), bodies(plan.model), Variation(plan)
    variation.constant = dict.fromkeys(constant)
    ladders = [*steering.other_integers(), *([sample] for sample in steering.less_orderly())]
    if not (missed or variation.constant or ladders):
        return Explored([], {})
    with _watching(plan, work) as watch:
        for feed in itertools.islice(usual, _MOST_USUAL_SAMPLES) if missed else ():
            if seen := watch.run(feed, usual=True):
                missed = {name: body for name, body in missed.items() if name not in seen[1]}
            if not missed:
                break
        samples = [sample for ladder in ladders for sample in itertools.islice(_running(watch, ladder), 1)]
        return Explored(samples + list(_search(steering, watch, missed, variation)), missed)


def _running(watch: "_Watch", samples: Iterable[Steered]) -> Iterator[Steered]:
    return (dataclasses.replace(each, reaches=seen[1]) for each in samples if (seen := watch.run(each.feed)))


def _search(
    steering: Steering, watch: "_Watch", missed: dict[str, Body], variation: Variation
) -> Iterator[Steered]:
    wanted = dict.fromkeys(missed, _SAMPLES_A_BODY)
    if not (wanted or variation.constant):
        return
    branches = [body.holder for body in missed.values() if body.holder.op == "If"]
    if variation.constant and (seen := watch.run(feed := steering.plan.feed(steering.point, 0))):
        variation.observe(feed, seen[0])
    for sample in itertools.chain(
        steering.other_sizes(branches) if branches else (), steering.other_values()
    ):
        progress.step(f"looking for samples that reach more: {sample.label}")
        if (seen := watch.run(sample.feed)) is None:
            continue
        outputs, reached = seen
        fresh = reached & wanted.keys()
        if variation.observe(sample.feed, outputs) or fresh:
            yield dataclasses.replace(sample, reaches=reached)
        wanted = {name: left for name, count in wanted.items() if (left := count - (name in fresh))}
        if not (wanted or variation.constant):
            return


class _Watch:
    """Runs a copy of the graph that also tells which bodies ran, and whose Loops all end."""

    def __init__(self, runner: OnnxRunner, names: list[str]) -> None:
        self.runner, self.names, self.loads = runner, names, True
        self.long: set[str] = set()  # Loops that take many steps on the usual samples too

    def run(self, feed: Feed, usual: bool = False) -> tuple[Feed, frozenset[str]] | None:
        if not self.loads:
            return None
        try:
            outputs = self.runner(feed)
        except child.ChildTimeoutError:
            raise
        except ModelError as error:
            self.loads = not isinstance(error, LoadError)
            return None
        steps = dict(zip(self.names, outputs.popitem()[1].tolist(), strict=True))
        endless = {name for name, step in steps.items() if step >= _MOST_STEPS - 1} - self.long
        self.long |= endless if usual else set()
        return (
            None
            if endless and not usual
            else (outputs, frozenset(n for n, step in steps.items() if step >= 0))
        )


@contextmanager
def _watching(plan: Sampling, work: Path) -> Iterator[_Watch]:
    model = graph.clone(plan.model)
    rounding.make_twin(model)
    for node in [node for node in graph.all_nodes(model.graph) if node.is_op("Loop")]:
        edit, count = Builder.at(model, node), node.input(0)
        most = edit.const(_MOST_STEPS, np.int64)
        node.inputs[0] = (
            most if count is None else edit.op("Where", edit.op("Less", count, most), count, most)
        )
    graph.tidy(model)
    names = [probe.name for probe in probes.instrument(model, lambda _: ())]
    folder = work / "watched"
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as opened:
        opened.callback(shutil.rmtree, folder, ignore_errors=True)
        path = graph.save(model, folder / "model.onnx")[0]
        yield _Watch(opened.enter_context(OnnxRunner(path, plan.config.limits.run_time)), names)
