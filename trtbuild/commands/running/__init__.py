"""`trtbuild run`: a build's results on the user's own files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from trtbuild import child, config, files, folder, graph, progress, records
from trtbuild.around import counts
from trtbuild.commands.running.presenting import Presenter
from trtbuild.config import Config
from trtbuild.config.precision import DataSection
from trtbuild.cpu import rounding
from trtbuild.cpu.runtime import OnnxRunner, Runner
from trtbuild.engine.fit import compatibility
from trtbuild.errors import ConfigError, Error, ModelError
from trtbuild.outcome import Json
from trtbuild.profiles import Profile
from trtbuild.runtime.admission import Admission
from trtbuild.runtime.loading import load
from trtbuild.samples.data import Samples, open_samples
from trtbuild.samples.data.files import IMAGE_SUFFIXES, KEY, find_files, is_raw

RESULTS = "results.json"


@dataclass(frozen=True)
class Done:
    file: Path
    document: Json
    lines: list[str]


def run(directory: Path, inputs: Sequence[Path], out: Path) -> Done:
    build = folder.read(directory)
    if build.report["status"] == "failed" or not records.is_done(build.report, "shapes"):
        raise ModelError(
            f"{directory} holds no finished build.", f"Finish it with `trtbuild build {directory}`."
        )
    asked, model = config.of_report(build.report), graph.load(build.onnx)
    with ExitStack() as opened:
        opened.enter_context(child.scope())
        groups = [_opened(path, asked, model, build) for path in inputs]
        work = opened.enter_context(files.scratch(out))
        (drafts := work / "results").mkdir()
        runner, ran = _runner(build, asked, work, opened)
        presenter = Presenter(asked, model, drafts)
        results = list(_results(groups, runner, presenter))
        warnings = [warning for path in inputs for warning in find_files(path).warnings] + presenter.warnings
        document = {"ran": ran, "warnings": warnings, "results": results}
        (drafts / RESULTS).write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
        given = {files.real(file) for samples in groups for file in samples.files}
        if clashing := [out / each.name for each in drafts.iterdir() if files.real(out / each.name) in given]:
            raise ConfigError(f"A result would overwrite {clashing[0]}.", "Choose another folder with -o.")
        for draft in sorted(drafts.iterdir(), key=lambda path: path.name == RESULTS):
            draft.replace(out / draft.name)
    return Done(out / RESULTS, document, presenter.lines)


def _opened(path: Path, asked: Config, model: graph.Model, build: folder.Build) -> Samples:
    data = asked.data.model_copy(update={"path": path.absolute(), "labels": None})
    profiles = [Profile.from_json(profile) for profile in build.report["profiles"]]
    try:
        _require_prepared(data, asked, build)
        samples = open_samples(data, model, profiles, asked.preprocess)
    except Error as error:
        error.key = () if error.key == KEY else error.key
        raise
    assert samples is not None
    return samples


def _require_prepared(data: DataSection, asked: Config, build: folder.Build) -> None:
    """A Hugging Face model's own processor is not run here."""
    assert data.path
    if is_raw(data.path):
        raise ConfigError(
            f"{data.path} holds text or audio.", "Give pictures, or the model's inputs as .npz files."
        )
    has_processor = any(name.endswith("processor_config.json") for name in build.report["files"])
    are_pictures = find_files(data.path).samples[0].suffix.lower() in IMAGE_SUFFIXES
    is_raw_pixels = not asked.preprocess and (data.mean, data.scale) == ([0], [1])
    if are_pictures and is_raw_pixels and (has_processor or build.report["source"]["kind"] == "timm"):
        raise ConfigError(
            "This engine takes what the model's image processor makes, and not pictures.",
            "Build it with `preprocess: true`, or give the processor's output as .npy files.",
        )


def _runner(build: folder.Build, asked: Config, work: Path, opened: ExitStack) -> tuple[Runner, str]:
    obstacle = compatibility(build.report) if build.engine else "the build has no engine"
    if not obstacle:
        return opened.enter_context(load(build.directory)), "The engine, on the GPU."
    cpu = opened.enter_context(OnnxRunner(rounding.runnable(build.onnx, work), asked.limits.run_time))
    admission, bounded = (
        Admission(build.report),
        records.of(build.report, records.Rewrite)["notes"].get("bounded"),
    )

    def like_the_engine(feed: dict[str, graph.Array]) -> dict[str, graph.Array]:
        admission.choose(feed)
        return counts.trimmed(bounded, cpu(feed)) if bounded else cpu(feed)

    return like_the_engine, f"The final graph, on the CPU and not the engine: {obstacle.rstrip('.')}."


def _results(groups: list[Samples], runner: Runner, presenter: Presenter) -> Iterator[Json]:
    every = [(samples, index) for samples in groups for index in range(len(samples))]
    for done, (samples, index) in enumerate(every):
        progress.step(samples.name(index), done, len(every))
        feed = samples[index]
        yield from presenter.present(samples.entries[index], feed, runner(feed))
