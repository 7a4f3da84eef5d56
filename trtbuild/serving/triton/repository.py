"""The files of one model in a repository, finished aside and then renamed into place."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from trtbuild import folder, records
from trtbuild.errors import ConfigError, ModelError
from trtbuild.records import is_done
from trtbuild.report import facts
from trtbuild.serving.triton import pbtxt
from trtbuild.serving.triton.batching import Batching, batching
from trtbuild.target import Target

_CONFIG, _VERSION, _PLAN, _ONNX = "config.pbtxt", "1", "model.plan", "model.onnx"


@dataclass(frozen=True)
class Layout:
    report: records.Report
    config: Path
    model: Path
    batching: Batching
    server_options: list[str]
    warnings: list[str]


def lay_out(directory: Path, repository: Path, *, onnx: bool = False, name: str | None = None) -> Layout:
    """Write version 1 of the model. Its other versions, and the repository's other models, are left alone."""
    build = folder.read(directory)
    report = build.report
    _require_servable(report, directory, onnx)
    home = repository / _model_name(name, report["name"])
    _require_ours(home)
    batch = batching(report, build.onnx)
    config = pbtxt.render(report, home.name, batch, plan=not onnx)
    repository.mkdir(parents=True, exist_ok=True)
    # Triton passes over hidden folders, so a server that polls the repository never sees half a file.
    with tempfile.TemporaryDirectory(prefix=".trtbuild-", dir=repository) as scratch:
        staged = _stage(build, Path(scratch), onnx)
        (Path(scratch) / _CONFIG).write_text(config, encoding="utf-8")
        (home / _VERSION).mkdir(parents=True, exist_ok=True)
        for earlier in (home / _VERSION / _PLAN, home / _VERSION / _ONNX):
            replaced_at_once = earlier.name == staged.name and earlier.is_file() and staged.is_file()
            if earlier.exists() and not replaced_at_once:
                earlier.rename(Path(scratch) / f"earlier-{earlier.name}")
        model = staged.replace(home / _VERSION / staged.name)
        (Path(scratch) / _CONFIG).replace(home / _CONFIG)
    options, warnings = ([], _doubts(report)) if onnx else (_server_options(report), [])
    return Layout(report, home / _CONFIG, model, batch, options, warnings)


def _doubts(report: records.Report) -> list[str]:
    """The graph was made for TensorRT, and ONNX Runtime may lack what it uses."""
    if facts.precision(report) == "bf16":
        return ["ONNX Runtime has few BF16 operators, so Triton may not load this. FP16 is safer."]
    if report["config"]["engine"].get("plugins"):
        return ["ONNX Runtime does not load TensorRT's plugins, so Triton needs its own for their operators."]
    return []


def _require_servable(report: records.Report, directory: Path, onnx: bool) -> None:
    if report["status"] == "failed":
        raise ModelError(
            f"{directory} holds a build that failed.", "Mend what its report names, and build again."
        )
    needed = "shapes" if onnx else "engine"
    if not is_done(report, needed):
        raise ModelError(
            f"{directory} holds a build that stopped before `{needed}`.",
            f"Finish it with `trtbuild build {directory}`"
            + ("." if onnx else ", or lay out its graph with --onnx."),
        )
    if not onnx and not Target.named(report["backend"]["name"], report["backend"]["version"]).loads_in_triton:
        raise ModelError(
            f"{directory} holds a TensorRT-RTX engine, which Triton cannot load.",
            "Build with `engine.backend: tensorrt` on the GPU that will serve it, or add --onnx to lay out"
            " the repaired ONNX graph for Triton's ONNX Runtime backend.",
        )


def _model_name(asked: str | None, built: str) -> str:
    """It is a folder's name and part of a URL."""
    safe = re.sub(r"^\.|[^\w.-]", "_", built if asked is None else asked) or "model"
    if asked is not None and asked != safe:
        raise ConfigError(
            f"'{asked}' cannot be the name of a Triton model.", "Use letters, digits, '_', '-' and '.'."
        )
    return safe


def _require_ours(home: Path) -> None:
    config = home / _CONFIG
    if config.exists():
        taken = pbtxt.HEADER not in config.read_text(encoding="utf-8", errors="replace")
    else:
        taken = any((home / _VERSION / name).exists() for name in (_PLAN, _ONNX))
    if taken:
        raise ConfigError(
            f"{home} holds a model that trtbuild did not lay out.", "Remove it, or choose another --name."
        )


def _stage(build: folder.Build, scratch: Path, onnx: bool) -> Path:
    if not onnx:
        assert build.engine
        return shutil.copyfile(build.engine, scratch / _PLAN)
    weights = f"{_ONNX}.data"
    if weights not in build.report["files"]:
        return shutil.copyfile(build.onnx, scratch / _ONNX)
    (scratch / _ONNX).mkdir()  # Triton wants a model of several files in a folder of this name
    for name in (_ONNX, weights):
        shutil.copyfile(build.directory / name, scratch / _ONNX / name)
    return scratch / _ONNX


def _server_options(report: records.Report) -> list[str]:
    engine = report["config"]["engine"]
    options = []
    if engine.get("plugins"):
        options.append(f'--backend-config=tensorrt,plugins="{";".join(engine["plugins"])}"')
    if engine.get("version_compatible"):
        options.append("--backend-config=tensorrt,version-compatible=true")
    return options
