"""Lay a build out for DeepStream's nvinfer."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtbuild import config, files, folder, graph, records
from trtbuild.around import ends
from trtbuild.errors import ConfigError, ModelError
from trtbuild.graph import versions
from trtbuild.serving import labels
from trtbuild.serving.deepstream import settings
from trtbuild.target import CLASSIC

CONFIG = "config_infer.txt"
_PARSER = Path(__file__).with_name("parse_detections.cpp")
_COMPILING = (
    "g++ -shared -fPIC -O2 -I/opt/nvidia/deepstream/deepstream/sources/includes -I/usr/local/cuda/include "
    f"{_PARSER.name} -o {settings.LIBRARY}"
)


@dataclass(frozen=True)
class Layout:
    report: records.Report
    files: list[Path]
    warnings: list[str]
    steps: list[str]


def lay_out(directory: Path, home: Path) -> Layout:
    build = folder.read(directory)
    report = build.report
    if report["status"] == "failed" or not records.is_done(report, "shapes"):
        raise ModelError(
            f"{directory} holds no finished build.", f"Finish it with `trtbuild build {directory}`."
        )
    _require_ours(home)
    model, asked = graph.load(build.onnx), config.of_report(report)
    names, frames = labels.label_lines(model), model.graph.inputs[:1]
    takes_bytes = bool(frames) and frames[0].dtype == np.uint8 and ends.front_of(model) is not None
    has_engine = build.engine is not None and report["backend"]["name"] == CLASSIC and not takes_bytes
    text, warnings = settings.render(report, asked, model, names, has_engine)
    kind = settings.kind_of(report, model)
    with files.scratch(home) as drafts:
        (drafts / CONFIG).write_text(text, encoding="utf-8")
        if names:
            separator = ";" if kind == "classifier" else "\n"
            (drafts / labels.FILE).write_text(separator.join(names) + "\n", encoding="utf-8")
        if has_engine and build.engine:
            shutil.copyfile(build.engine, drafts / folder.ENGINE)
        else:
            frames[0].dtype = np.dtype(np.float32) if takes_bytes else frames[0].dtype
            versions.stamp(graph.save(model, drafts / folder.ONNX)[0], versions.lowest(model))
            warnings.append(_why_no_engine(build, takes_bytes))
        if kind == "detector":
            shutil.copyfile(_PARSER, drafts / _PARSER.name)
        ordered = sorted(drafts.iterdir(), key=lambda draft: (draft.name == CONFIG, draft))
        written = [draft.replace(home / draft.name) for draft in ordered]
    return Layout(report, written, warnings, [_COMPILING] * (kind == "detector"))


def _why_no_engine(build: folder.Build, takes_bytes: bool) -> str:
    causes = ["sends float32 frames"] * takes_bytes
    causes += ["loads only engines of classic TensorRT"] * (build.report["backend"]["name"] != CLASSIC)
    remedy = ["preprocess.frame.dtype: float32"] * takes_bytes + ["engine.backend: tensorrt"]
    return (
        f"nvinfer {' and '.join(causes) or 'needs an engine'}, so it builds its own from the graph, "
        f"which nothing has checked. To hand over a checked engine, build with {' and '.join(remedy)}."
    )


def _require_ours(home: Path) -> None:
    ours = (home / CONFIG).is_file() and settings.HEADER in (home / CONFIG).read_text("utf-8", "replace")
    taken = [name for name in (CONFIG, labels.FILE, folder.ONNX, folder.ENGINE) if (home / name).exists()]
    if taken and not ours:
        message = f"{home / taken[0]} is there already, and `trtbuild deepstream` did not write it."
        raise ConfigError(message, "Choose another folder.")
