"""What a build does besides for a model from Hugging Face: it fills in the config and makes the samples."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from trtbuild import cache, folder, records, sources
from trtbuild.cache import Artifact
from trtbuild.config import Config
from trtbuild.errors import ConfigError, Error
from trtbuild.outcome import Outcome
from trtbuild.pipeline.request import Request
from trtbuild.pipeline.run import Run
from trtbuild.pipeline.tasks import Made
from trtbuild.profiles import Profile
from trtbuild.samples.data.files import ARRAY_SUFFIXES, IMAGE_SUFFIXES, KEY, find_files, is_raw
from trtbuild.sources import hub, repository

_CALIBRATED = ("int8", "fp8", "auto")  # which must not be done on anything but the user's own samples


@dataclass(frozen=True)
class Complete:
    source: sources.Source
    config: Config
    keys_given: list[str]  # under `preprocess`, where a default that is written out counts

    def make(self, work: Path) -> Made:
        return Made(Outcome("", repository.completion(self.source, self.config, work)))


@dataclass(frozen=True)
class Prepare:
    source: sources.Source
    config: Config
    hashes: dict[str, str]
    profiles: list[Profile]
    caches: dict[str, records.Cache]

    def make(self, work: Path) -> Made:
        root = self.config.data.path
        given = {name: root if root.is_file() else root / name for name in self.hashes} if root else {}
        warnings = repository.write_samples(self.source, self.config, given, self.profiles, self.caches, work)
        return Made(Outcome("", warnings=warnings), sorted(work.glob("*.npz")))


def parts_of(asked: Request) -> dict[str, Request]:
    """None for a model that is whole."""
    whole, model = asked.loaded.config, asked.loaded.config.model
    if asked.stopped or model.part or not hub.may_be_there(model.path):
        return {}
    try:
        if not hub.has_parts(sources.identify(model), model):
            return {}
    except Error:  # the build itself reports it
        return {}
    decoder = {"model": model.model_copy(update={"part": "decoder"})}
    encoder = {  # the metric and the outputs that the config names are the decoder's
        "model": model.model_copy(update={"part": "encoder", "outputs": None}),
        "verify": whole.verify.model_copy(update={"metric": None}),
    }
    parts = {}
    for part, changes in (("encoder", encoder), ("decoder", decoder)):
        loaded = replace(
            asked.loaded, config=whole.model_copy(update=changes), name=f"{asked.loaded.name}-{part}"
        )
        parts[part] = replace(asked, loaded=loaded, out=asked.out / part)
    return parts


def complete_config(run: Run) -> None:
    """The report keeps the result, so that the folder can be finished and served without the library."""
    if not (run.source and run.source.is_hugging_face):
        return
    config = run.config.only(*repository.COMPLETION_READS)
    given = sorted(config.preprocess.model_fields_set) if config.preprocess else []
    found = run.cached(Complete(run.source, config, given)).outcome.details
    run.reconfigure(repository.completed(run.config, found))
    run.report["warnings"] += found["warnings"]


def keep_companions(run: Run, out: Path) -> None:
    if not (run.source and run.source.repository):
        return
    for file in hub.companions(run.source.repository):
        if (out / file.name).exists() and file.name not in folder.own_files(out):
            message = f"Building into {out} would overwrite {file.name}, which trtbuild did not write."
            raise ConfigError(message, "Choose another output folder with -o, or move that file.")
        run.files[file.name] = Artifact.of(Path(shutil.copyfile(file, run.folder("companion") / file.name)))


def prepare_samples(run: Run) -> None:
    """From here on, `data.path` is a folder of arrays."""
    source, data = run.source, run.config.data
    caches = records.of(run.report, records.Rewrite)["notes"].get("caches", {})
    if not (source and source.repository):
        if data.path and run.report["source"].get("revision") and is_raw(data.path):
            raise ConfigError(
                "Only the model's own processor can read data.path, and the model is not here.",
                "Build from the config again.",
                key=KEY,
            )
        return
    if data.path:
        hashes = _raw_samples(run, data.path)
        if not hashes:
            return
    elif source.is_onnx or not (caches or run.config.model.part) or run.config.precision.type in _CALIBRATED:
        return
    else:
        hashes = {}
    task = Prepare(source, run.config.only("model", "data.path"), hashes, run.graph.profiles, caches)
    done = run.cached(task)
    if arrays := [file.path for name, file in done.files.items() if name.endswith(".npz")]:
        home = run.folder("samples")
        for file in arrays:
            (home / file.name).symlink_to(file)
        run.config = run.config.model_copy(update={"data": data.model_copy(update={"path": home})})
        run.samples = cache.digest([[file.name, done.files[file.name].sha256] for file in arrays])
    run.report["warnings"] += done.outcome.warnings


def _raw_samples(run: Run, root: Path) -> dict[str, str]:
    """Their hashes by name. Arrays, frames, and pictures that the config itself prepares are none."""
    data, found = run.config.data, find_files(root, run.config.data.labels, raw=True)
    suffix = found.samples[0].suffix.lower()
    by_hand = run.config.preprocess or (data.mean, data.scale) != ([0], [1])
    if suffix in (*ARRAY_SUFFIXES, ".json") or (suffix in IMAGE_SUFFIXES and by_hand):
        return {}
    if data.labels:
        remedy = (
            "Add `preprocess: true`."
            if suffix in IMAGE_SUFFIXES
            else "Remove it: the source's predictions then serve."
        )
        raise ConfigError(
            "`data.labels` is for pictures that go in as frames.", remedy, key=("data", "labels")
        )
    run.note_samples(found)
    names = [path.relative_to(root).as_posix() if path != root else path.name for path in found.samples]
    return dict(zip(names, run.watched.sha256_all(found.samples), strict=True))
