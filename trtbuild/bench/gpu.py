"""With a GPU: compare the engine with the verified ONNX, and then time it."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from trtbuild import device, graph, progress, records, shapes
from trtbuild.bench import on_gpu
from trtbuild.bench.on_gpu import Query
from trtbuild.bench.points import Spot
from trtbuild.compare import ranking
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.config import Config
from trtbuild.cpu import rounding
from trtbuild.cpu.determinism import quantizes, random_outputs
from trtbuild.cpu.runtime import Feed, OnnxRunner
from trtbuild.engine.plugins import still_needed
from trtbuild.engine.worker import Worker
from trtbuild.errors import CheckError, Error, NotLoadedError, listed
from trtbuild.graph import Model
from trtbuild.runtime.admission import Admission
from trtbuild.samples.data.files import is_raw
from trtbuild.samples.sampling import Case, Sampling
from trtbuild.samples.seeded import random_feed
from trtbuild.shapes import notes
from trtbuild.target import AMPERE

_MOST_SAMPLES = 8
_LOAD_SECONDS = 600  # TensorRT-RTX compiles its kernels as it loads


class Trial:
    def __init__(self, plan: Path, onnx: Path, report: records.Report, config: Config, work: Path) -> None:
        self._plan, self._onnx, self._work = plan.absolute(), onnx, work
        self._report, self._config = report, config
        self._model = graph.load(onnx)
        self._rankings = ranking.rankings(self._model)
        built = records.of(report, records.Engine)
        self._worker = Worker(built["requires"]["backend"], still_needed(config.engine.plugins, built))
        self.warnings: list[str] = []

    def run(self, spots: Sequence[Spot]) -> records.Benchmark:
        gpu = device.gpus()[0]
        self._try_loading()
        check = self._check(gpu) if self._config.verify.enabled else self._unchecked("`verify: false` is set")
        queries = [Query(spot, random_feed(self._model, spot.point, self._config.data, 0)) for spot in spots]
        settings = self._config.benchmark
        limit = self._time_limit(len(queries)) + len(queries) * (settings.warm_up + settings.duration)
        timed = self._worker.call(on_gpu.time_all, self._plan, self._report, queries, settings, timeout=limit)
        return {"device": gpu.name, "capability": gpu.level, "check": check, **timed}

    def _try_loading(self) -> None:
        """Apart from running it, so that even a crash here is known to say nothing about the engine."""
        try:
            self._worker.call(on_gpu.answer, self._plan, self._report, [], timeout=_LOAD_SECONDS)
        except Error as error:
            raise NotLoadedError(error.message, error.remedy, details=error.details) from error

    def _time_limit(self, runs: int) -> float:
        return _LOAD_SECONDS + runs * self._config.limits.run_time

    def _unchecked(self, reason: str) -> records.Check:
        self.warnings.append(f"The engine's outputs were not checked: {reason.rstrip('.')}.")
        return {"passed": None, "reason": reason}

    def _check(self, gpu: device.Gpu) -> records.Check:
        admission = Admission(self._report)
        cases = self._cases(admission)
        try:
            references = self._references(cases)
        except Error as error:  # a plugin's operator, say
            return self._unchecked(error.message)
        if not references:
            return self._unchecked("even the smallest size needs more than limits.verify_memory")
        # Each profile has kernels of its own, so a case runs in every profile that takes it.
        runs = [
            (f"{case.label} (profile {index})", Query(Spot(point, index), case.feed), expected)
            for case, expected in zip(cases, references, strict=True)
            for point in [admission.point(case.feed)]
            for index in range(len(admission.profiles))
            if admission.why_not(point, index) is None
        ]
        progress.step("checking the engine's outputs")
        queries = [query for _, query, _ in runs]
        limit = self._time_limit(len(runs))
        answers = self._worker.call(on_gpu.answer, self._plan, self._report, queries, timeout=limit)
        comparison = Comparison(Tolerance.of(self._config.verify, _precision(self._report, self._model, gpu)))
        for (label, _, expected), got in zip(runs, answers, strict=True):
            outputs = {y.name: expected[y.name] for y in self._model.graph.outputs if y.name in expected}
            comparison.add(
                outputs,
                ranking.realigned(self._rankings, expected, outputs, got, comparison.tolerance)[0],
                label,
            )
        if (failures := comparison.failures()) and comparison.tolerance.atol is None and self._selects:
            return self._unchecked(f"roundings decide which entries it keeps, and its {failures[0]}")
        if failures:
            raise CheckError(
                "The engine's outputs do not match the ONNX model that it was built from.",
                "Try engine.tf32: false, a wider precision, or another release of TensorRT. If the"
                " difference is acceptable, loosen the tolerances under `verify`.",
                details=failures,
            )
        self.warnings += comparison.forgiven()
        return {
            "passed": True,
            "tolerance": comparison.tolerance.to_json(),
            "samples": [label for label, _, _ in runs],
            "outputs": comparison.to_json(),
        }

    @property
    def _selects(self) -> bool:
        """An engine cannot be given the graph's decisions, as a narrow graph is in `verify`."""
        has_boxes = self._config.postprocess and self._config.postprocess.detections
        return bool(has_boxes or notes.read(self._model, notes.SELECTS))

    def _cases(self, admission: Admission) -> list[Case]:
        config = self._config
        if (path := config.data.path) and (not path.exists() or is_raw(path)):
            why = "holds text or audio" if path.exists() else "is not here"
            self.warnings.append(f"{path} {why}, so the engine is checked on random data.")
            config = config.model_copy(update={"data": config.data.model_copy(update={"path": None})})
        accepted = shapes.Accepted.from_json(records.of(self._report, records.Shapes)["accepted"])
        plan = Sampling(self._model, config, admission.profiles, accepted)
        self.warnings += map(str, plan.left_out)
        return list(itertools.islice(plan, len(plan.points) + _MOST_SAMPLES))

    def _references(self, cases: list[Case]) -> list[Feed]:
        if random := random_outputs(self._model):
            self.warnings.append(f"The engine's {listed(random)} cannot be checked, being random.")
        references, path = [], self._onnx
        if self._rankings:
            ranking.expose(model := graph.load(path), self._rankings)
            path = graph.save(model, self._work / "ranked.onnx")[0]
        with OnnxRunner(rounding.runnable(path, self._work), self._config.limits.run_time) as reference:
            for index, case in enumerate(cases):
                progress.step("running the ONNX model", index, len(cases))
                references.append(
                    {name: got for name, got in reference(case.feed).items() if name not in random}
                )
        return references


def _precision(report: records.Report, model: Model, gpu: device.Gpu) -> str:
    """The precision whose tolerances apply. TF32 rounds products to FP16's ten bits."""
    stated = records.of(report, records.Precision)["precision"]
    if stated != "fp32":
        return stated
    if quantizes(model):
        return "int8"
    return (
        "fp16"
        if records.of(report, records.Engine)["settings"]["tf32"] and gpu.capability >= AMPERE
        else "fp32"
    )
