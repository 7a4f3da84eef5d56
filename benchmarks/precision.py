"""Size and accuracy in FP16 and INT8, beside onnxconverter-common's and ONNX Runtime's own converters.

usage: precision.py FOLDER [CASE...] [--no-peers] [--search-time SECONDS]

Models and pictures are put in FOLDER once. Besides trtbuild[tf,torch], that needs
`pip install huggingface_hub safetensors onnxconverter-common`. Every converter starts from
trtbuild's FP32 graph. Each result is run on the CPU with real rounding after every node, on inputs that
no converter saw, and is built with TensorRT-RTX. No engine is run. The cosine is the worst sample's.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import precision_models as made
from real_model_files import from_hub

import trtbuild
from trtbuild import child, engine, graph
from trtbuild import config as configs
from trtbuild.compare.comparison import Comparison, Tolerance
from trtbuild.cpu.rounding import runnable
from trtbuild.cpu.runtime import Feed, OnnxRunner
from trtbuild.profiles import Profile
from trtbuild.samples import data

ROOT = Path(__file__).resolve().parents[1]
IMAGENET = {"mean": [123.675, 116.28, 103.53], "scale": [0.01712, 0.01751, 0.01743]}
PICTURES = ("pictures-new-crops", "pictures-held-out")


def east(target: Path) -> None:
    subprocess.run([sys.executable, ROOT / "examples/generate.py", ROOT / "configs/east.yaml"], check=True)
    built = trtbuild.build(ROOT / "configs/east.yaml", out=target.with_suffix(""), until="convert")
    target.write_bytes(built.onnx.read_bytes())


FILES: dict[str, Callable[[Path], None]] = {
    "east10.onnx": east,
    "resnet18.onnx": made.resnet18,
    "efficientnet-lite0.onnx": made.efficientnet_lite0,
    "minilm.onnx": from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "pictures-calibration": lambda folder: made.crops(folder, made.CALIBRATION_PHOTOS, 168),
    "pictures-new-crops": lambda folder: made.crops(folder, made.CALIBRATION_PHOTOS, 300, seed=1),
    "pictures-held-out": lambda folder: made.crops(folder, made.HELD_OUT_PHOTOS, 300),
    "pictures-few": lambda folder: made.crops(folder, made.HELD_OUT_PHOTOS, 6),
    "sentences-calibration": lambda folder: made.sentences(folder, slice(0, None, 2)),
    "sentences-held-out": lambda folder: made.sentences(folder, slice(1, None, 2)),
}


@dataclass(frozen=True)
class Case:
    model: str
    precision: str
    profile: dict[str, Any]
    calibration: str | None
    tests: tuple[str, ...]
    images: dict[str, Any] = field(default_factory=dict)


def _classifier(model: str, precision: str, tests: tuple[str, ...]) -> Case:
    return Case(model, precision, {"image": "1x3x224x224"}, "pictures-calibration", tests, IMAGENET)


LENGTHS = {"min": "1x1", "opt": "1x128", "max": "2x128"}
TOKENS = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), LENGTHS)
SIDES = {"input_images": {"min": "1x320x320x3", "opt": "1x320x320x3", "max": "1x640x640x3"}}
CASES = {
    "east-fp16": Case("east10.onnx", "fp16", SIDES, None, ("pictures-few",)),
    "resnet18-fp16": _classifier("resnet18.onnx", "fp16", PICTURES[1:]),
    "minilm-fp16": Case("minilm.onnx", "fp16", TOKENS, "sentences-calibration", ("sentences-held-out",)),
    "resnet18-int8": _classifier("resnet18.onnx", "int8", PICTURES),
    "efficientnet-int8": _classifier("efficientnet-lite0.onnx", "int8", PICTURES),
}


def common_fp16(source: Path, target: Path, _: Iterable[Feed]) -> None:
    from onnxconverter_common import float16

    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def runtime_fp16(source: Path, target: Path, _: Iterable[Feed]) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def runtime_int8(source: Path, target: Path, feeds: Iterable[Feed]) -> None:
    """With the only settings under which TensorRT takes its output."""
    from onnxruntime import quantization

    remaining = iter(feeds)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Feed | None:
            return next(remaining, None)

    layers = ["Conv", "Gemm", "MatMul"]
    options = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}
    options["OpTypesToExcludeOutputQuantization"] = layers
    quantization.quantize_static(
        source, target, Reader(), op_types_to_quantize=layers, per_channel=True, extra_options=options
    )


PEERS = {
    "fp16": {"onnxconverter-common": common_fp16, "onnxruntime": runtime_fp16},
    "int8": {"onnxruntime": runtime_int8},
}


class Bench:
    """One case's FP32 build and outputs, which each converter's result is held against."""

    def __init__(self, name: str, folder: Path, search_time: float | None) -> None:
        self.precision = {"type": CASES[name].precision, "search_time": search_time}
        self.case, self.folder, self.work = CASES[name], folder, folder / "precision" / name
        self.settings = {"model": str(self.file(self.case.model)), "profiles": [self.case.profile]}
        self.fp32 = trtbuild.build(self.settings | {"verify": False}, out=self.work / "fp32", until="engine")
        self.profiles = [Profile.from_json(profile) for profile in self.fp32.report["profiles"]]
        with OnnxRunner(self.fp32.onnx) as runner:
            self.expected = {test: [runner(feed) for feed in self.samples(test)] for test in self.case.tests}

    def file(self, name: str) -> Path:
        if not (self.folder / name).exists():
            FILES[name](self.folder / name)
        return self.folder / name

    def data(self, name: str | None) -> dict[str, Any]:
        if name is None:
            return {"ranges": {key: [0, 255] for key in self.case.profile}}
        return {"path": str(self.file(name)), **self.case.images}

    def samples(self, name: str | None) -> Iterable[Feed]:
        section = configs.load(self.settings | {"data": self.data(name)}).config.data
        return data.open_samples(section, graph.load(self.fp32.onnx), self.profiles) or ()

    def ours(self) -> Path:
        asked = {"precision": self.precision, "data": self.data(self.case.calibration)}
        result = trtbuild.build(self.settings | asked, out=self.work / "trtbuild", until="verify")
        print(f"  ({result.report['stages']['precision']['summary']})")
        return result.onnx

    def peer(self, name: str) -> Path:
        target = self.work / f"{name}.onnx"
        PEERS[self.case.precision][name](self.fp32.onnx, target, self.samples(self.case.calibration))
        return target

    def plan_size(self, path: Path) -> str:
        section, plan = configs.load(self.settings).config.engine, self.work / "plan"
        engine.build(path, self.profiles, section, engine.select(section, must_build=True), plan, self.work)
        return f"plan {plan.stat().st_size / self.fp32.engine.stat().st_size:.2f}"

    def accuracy(self, path: Path, test: str) -> str:
        comparison = Comparison(Tolerance())
        with OnnxRunner(runnable(path, self.work)) as runner:
            for feed, expected in zip(self.samples(test), self.expected[test], strict=True):
                comparison.add(expected, runner(feed), test)
        outputs = comparison.outputs.values()
        if any(errors.faults for errors in outputs):
            return f"{test}: NaN or infinite"
        top1 = "".join(f", top-1 {errors.top1:.1%}" for errors in outputs if errors.rows)
        return f"{test}: cosine {min(errors.cosine for errors in outputs):.6f}{top1}"

    def row(self, converter: str) -> str:
        try:
            path = self.ours() if converter == "trtbuild" else self.peer(converter)
        except Exception as error:  # a peer raises anything
            return f"fails: {' '.join(str(error).split())[:200]}"
        cells = [f"ONNX {path.stat().st_size / self.fp32.onnx.stat().st_size:.2f}"]
        cells.append(_or_failure("does not build", self.plan_size, path))
        cells += [_or_failure("does not run", self.accuracy, path, test) for test in self.case.tests]
        return " | ".join(cells)


def _or_failure(failure: str, measure: Callable[..., str], *arguments: Any) -> str:
    try:
        return measure(*arguments)
    except trtbuild.Error:
        return failure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--search-time", type=float, help="more than the default, for a busy machine")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with child.scope():
        for name in arguments.cases or CASES:
            print(f"{name} (sizes are against FP32)")
            bench = Bench(name, arguments.folder.resolve(), arguments.search_time)
            for converter in ("trtbuild", *(() if arguments.no_peers else PEERS[bench.case.precision])):
                print(f"  {converter:22}{bench.row(converter)}", flush=True)


if __name__ == "__main__":
    main()
