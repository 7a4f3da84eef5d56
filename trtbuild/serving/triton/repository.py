"""The files of one model in a repository, finished aside and then renamed into place."""

import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from trtbuild import folder, graph, records
from trtbuild.errors import ConfigError, ModelError
from trtbuild.graph import versions
from trtbuild.records import is_done
from trtbuild.report.verdict import stage
from trtbuild.serving import labels
from trtbuild.serving.triton import pbtxt, publishing, releases
from trtbuild.serving.triton.batching import Batching, batching
from trtbuild.serving.triton.onnx_backend import as_it_sees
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
    releases: list[str]  # sentences on which Triton loads it


def lay_out(directory: Path, repository: Path, *, onnx: bool = False, name: str | None = None) -> Layout:
    """Write version 1 of the model. Its other versions, and the repository's other models, are left alone."""
    build = folder.read(directory)
    report = build.report
    _require_servable(report, directory, onnx)
    home = repository / _model_name(name, report["name"])
    _require_ours(home)
    batch = batching(report, build.onnx)
    described, warnings = as_it_sees(report, build.onnx) if onnx else (report, [])
    if batch.size and batch.reason:
        warnings.append(f"Triton refuses a request with a batch above {batch.size}, since {batch.reason}.")
    names = labels.label_lines(loaded := graph.load(build.onnx))
    labelled = labels.scored_outputs(report, len(names)) if names else []
    config = pbtxt.render(described, home.name, batch, plan=not onnx, labelled=labelled)
    lowest = versions.lowest(loaded) if onnx else None
    model = _write(build, home, config, lowest, names)
    if lowest:
        return Layout(report, home / _CONFIG, model, batch, [], warnings, releases.for_graph(lowest))
    matching = releases.for_plan(report["backend"]["version"])
    return Layout(report, home / _CONFIG, model, batch, _server_options(report), warnings, matching)


def _write(
    build: folder.Build, home: Path, config: str, lowest: versions.Versions | None, names: list[str]
) -> Path:
    """The graph with the `lowest` versions, or else the plan."""
    model = main = home / _VERSION / (_ONNX if lowest else _PLAN)
    sources = {}
    if lowest and folder.WEIGHTS in build.report["files"]:
        main = model / _ONNX  # Triton wants a model of several files in a folder of this name
        sources[model / folder.WEIGHTS] = build.directory / folder.WEIGHTS
    sources[main] = build.onnx if lowest else build.directory / folder.ENGINE
    with publishing.staging(home.parent) as fresh:
        # The config goes first: for a model without one, Triton makes one up, which may batch unsoundly.
        texts = {home / labels.FILE: "\n".join(names) + "\n"} if names else {}
        staged = {}
        for final, text in (texts | {home / _CONFIG: config}).items():
            staged[final] = fresh()
            staged[final].write_text(text, encoding="utf-8")
        staged |= {final: shutil.copyfile(source, fresh()) for final, source in sources.items()}
        if lowest:
            versions.stamp(staged[main], lowest)
        publishing.place(staged, [home / _VERSION / name for name in (_PLAN, _ONNX)])
    return model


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


def _server_options(report: records.Report) -> list[str]:
    engine = report["config"]["engine"]
    options = []
    embedded = stage(report, "engine").get("embedded_plugins", ())
    if plugins := [path for path in engine.get("plugins") or () if path not in embedded]:
        options.append(f"--backend-config=tensorrt,plugins={shlex.quote(';'.join(plugins))}")
    if engine.get("version_compatible"):
        options.append("--backend-config=tensorrt,version-compatible=true")
    return options
