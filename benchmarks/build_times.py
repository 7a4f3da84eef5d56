"""What FP16 and INT8 add to a build's time.

usage: build_times.py FOLDER [CASE...]

Each build has no cache and no benchmark stage. FP16 is held against the FP32 build of the same model. INT8,
with 128
samples, is held against one pass of ONNX Runtime over those samples, plus that FP32 build. FOLDER is that of
real_models.py.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import onnxruntime
import precision_models as made
from plans import judged_config
from precision import IMAGENET, TOKENS
from real_models import fetch

import trtbuild
from trtbuild import config as configs
from trtbuild import graph
from trtbuild.profiles import Profile
from trtbuild.samples import data

SAMPLES = 128
CASES = [
    "minilm-fp16",
    "ocr-detector-fp16",
    "resnet18-fp16",
    "whisper-encoder-fp16",
    "resnet18-int8",
    "minilm-int8",
]


def samples_for(name: str, folder: Path) -> dict[str, Any]:
    path = folder / f"{name}-{SAMPLES}-samples"
    if name == "minilm":
        if not path.exists():
            made.sentences(path, slice(SAMPLES))
        return {"data": {"path": str(path)}, "profiles": [TOKENS]}
    if not path.exists():
        made.crops(path, made.CALIBRATION_PHOTOS, SAMPLES)
    return {"data": {"path": str(path), **IMAGENET}}


def built(config: dict[str, Any], out: Path) -> tuple[float, trtbuild.Result]:
    started = time.perf_counter()
    result = trtbuild.build(config, out=out, cache=False)
    return time.perf_counter() - started, result


def one_pass(config: dict[str, Any], fp32: trtbuild.Result) -> float:
    profiles = [Profile.from_json(profile) for profile in fp32.report["profiles"]]
    feeds = list(data.open_samples(configs.load(config).config.data, graph.load(fp32.onnx), profiles) or ())
    assert len(feeds) == SAMPLES
    session, started = onnxruntime.InferenceSession(config["model"]), time.perf_counter()
    for feed in feeds:
        session.run(None, feed)
    return time.perf_counter() - started


def row(case: str, folder: Path) -> list[str]:
    name, _, precision = case.rpartition("-")
    config = judged_config(name, fetch(name, folder)) | (
        samples_for(name, folder) if precision == "int8" else {}
    )
    wide, fp32 = built(config, folder / "build" / f"{name}-fp32")
    narrow, result = built(config | {"precision": precision}, folder / "build" / case)
    running = one_pass(config, fp32) if precision == "int8" else 0.0
    figures = [f"{wide:.1f} s", f"{running:.1f} s" if running else "", f"{narrow:.1f} s"]
    return [
        case,
        *figures,
        f"{narrow / (wide + running):.1f}",
        result.report["stages"]["precision"]["summary"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="a model of real_models.py, and -fp16 or -int8"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Case | FP32 build | One pass | This build | Ratio | Result |\n|-|-|-|-|-|-|")
    for case in arguments.cases or CASES:
        print("|", " | ".join(row(case, arguments.folder.resolve())), "|", flush=True)


if __name__ == "__main__":
    main()
