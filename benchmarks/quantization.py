"""How much is quantized, and at what error, beside NVIDIA ModelOpt's ONNX quantizer.

usage: quantization.py FOLDER [CASE...] [--peer PYTHON] [--only trtbuild|modelopt]

Models and samples are put in FOLDER once; that needs trtbuild[hf]. PYTHON has `nvidia-modelopt[onnx]`. Both
tools start from trtbuild's FP32 graph and calibrate on the same samples. Each result is run on the CPU under
its real rounding, on samples that neither saw. No engine is run.
"""

import argparse
import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import precision_models as made
from onnx.reference import ReferenceEvaluator
from precision import IMAGENET
from real_model_files import exported, from_hub

import trtbuild
from trtbuild import child, graph, shapes
from trtbuild import config as configs
from trtbuild.cpu.rounding import runnable
from trtbuild.cpu.runtime import Feed, OnnxRunner
from trtbuild.ops import QDQ
from trtbuild.precision import census
from trtbuild.profiles import Profile
from trtbuild.samples import data

MINILM, GPT = "Xenova/all-MiniLM-L6-v2", "distilbert/distilgpt2"
SST = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOKENS = {"input_ids": ("batch", "tokens"), "attention_mask": ("batch", "tokens")}
CALIBRATED_ON = 128
HALVES = {"calibration": slice(0, None, 2), "held-out": slice(1, None, 2)}
FILES: dict[str, Callable[[Path], None]] = {
    "resnet18.onnx": made.resnet18,
    "resnet50.onnx": made.resnet50,
    "minilm.onnx": from_hub(MINILM, "onnx/model.onnx"),
    "sst2.onnx": exported(SST, "AutoModelForSequenceClassification", TOKENS, dynamo=False),
    "distilgpt2.onnx": exported(GPT, "AutoModelForCausalLM", TOKENS, dynamo=False),
    "pictures-calibration": partial(made.crops, photos=made.CALIBRATION_PHOTOS, count=168),
    "pictures-held-out": partial(made.crops, photos=made.HELD_OUT_PHOTOS, count=300),
    **{
        f"{name}-{half}": partial(made.passages, repository=repository, part=part)
        for name, repository in (("minilm", MINILM), ("sst2", SST), ("distilgpt2", GPT))
        for half, part in HALVES.items()
    },
}


@dataclass(frozen=True)
class Case:
    model: str
    precision: str
    verify: dict[str, Any] = field(default_factory=dict)
    samples: int = 300

    @property
    def reads_pictures(self) -> bool:
        return self.model.startswith("resnet")


# The peer has no limit at all. The default one, of 98% agreement, is met by leaving layers out.
CASES = {
    "resnet18-int8-default": Case("resnet18", "int8"),
    "resnet18-int8": Case("resnet18", "int8", {"metric": "top1", "max_drop": 1}),
    "resnet50-int8": Case("resnet50", "int8", {"metric": "top1", "max_drop": 0.25}),
    "minilm-int8": Case("minilm", "int8"),
    "minilm-fp8": Case("minilm", "fp8"),
    "minilm-int8-weights": Case("minilm", "int8-weights"),
    "sst2-int8": Case("sst2", "int8", {"metric": "top1", "max_drop": 0.02}),
    "distilgpt2-int4-weights": Case("distilgpt2", "int4-weights", samples=32),
}


class Bench:
    def __init__(self, name: str, folder: Path) -> None:
        self.case, self.folder, self.work = CASES[name], folder, folder / "quantization" / name
        source = self.file(f"{self.case.model}.onnx")
        shape = "1x3x224x224" if self.case.reads_pictures else "1x48"
        profile = {x.name: shape for x in graph.load(source).graph.inputs}
        self.settings = {"model": str(source), "profiles": [profile]}
        out = self.work.with_name(self.case.model)
        self.fp32 = trtbuild.build(self.settings | {"verify": False}, out=out, until="rewrite")
        self.profiles = [Profile.from_json(profile) for profile in self.fp32.report["profiles"]]
        self.work.mkdir(exist_ok=True)
        self.calibration = self.work / "calibration.npz"
        feeds = list(self.samples("calibration", min(CALIBRATED_ON, self.case.samples)))
        np.savez(self.calibration, **{key: np.concatenate([feed[key] for feed in feeds]) for key in feeds[0]})

    def file(self, name: str) -> Path:
        if not (self.folder / name).exists():
            FILES[name](self.folder / name)
        return self.folder / name

    def samples(self, half: str, most: int) -> Iterator[Feed]:
        kind, images = ("pictures", IMAGENET) if self.case.reads_pictures else (self.case.model, {})
        asked = {"data": {"path": str(self.file(f"{kind}-{half}")), **images}}
        section = configs.load(self.settings | asked).config.data
        return itertools.islice(
            data.open_samples(section, graph.load(self.fp32.onnx), self.profiles) or (), most
        )

    def our_row(self) -> str:
        asked = {"precision": self.case.precision, "data": str(self.calibration), "verify": self.case.verify}
        try:
            ours = trtbuild.build(self.settings | asked, out=self.work / "trtbuild", until="engine")
        except trtbuild.Error as error:
            return f"refused: {error.message}"
        size = f" | plan {self.size(ours):.2f} of FP16's" if "int4" in self.case.precision else ""
        return self.measured(ours.onnx, ours.onnx) + size

    def peer(self, python: str) -> Path:
        target, script = self.work / "modelopt.onnx", Path(__file__).with_name("quantization_peer.py")
        mode = self.case.precision.removesuffix("-weights")
        subprocess.run(
            [python, script, self.fp32.onnx, target, mode, self.calibration], check=True, capture_output=True
        )
        return target

    def measured(self, path: Path, to_run: Path) -> str:
        model = graph.load(path)
        shapes.annotate(model, shapes.infer(model, self.profiles))  # the peer drops some sizes
        weights, both = census.shares(model, self.profiles[0].at("opt").shapes)
        cosines, errors, agreed = [], [], []
        with OnnxRunner(self.fp32.onnx) as exact, OnnxRunner(runnable(to_run, self.work)) as runner:
            for feed in self.samples("held-out", self.case.samples):
                wanted, got = (next(iter(each(feed).values())).astype(np.float64) for each in (exact, runner))
                agreed.append(np.mean(wanted.argmax(-1) == got.argmax(-1)))
                if self.case.model == "distilgpt2":  # a softmax does not see what all logits share
                    wanted, got = (x - x.mean(-1, keepdims=True) for x in (wanted, got))
                cosines.append(np.vdot(wanted, got) / np.linalg.norm(wanted) / np.linalg.norm(got))
                errors.append(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
        top1 = "" if self.case.model == "minilm" else f", top-1 {np.mean(agreed):.1%}"
        return (
            f"weights {weights:.1%}, products {both:.1%} | cosine {np.mean(cosines):.4f}, least "
            f"{min(cosines):.4f}, error {np.mean(errors):.4f}{top1} on {len(cosines)} samples"
        )

    def size(self, ours: trtbuild.Result) -> float:
        """Of the plan against FP16's, each without its embedding tables."""
        asked = self.settings | {"precision": "fp16", "data": str(self.calibration)}
        sizes = []
        for result in (ours, trtbuild.build(asked, out=self.work / "fp16", until="engine")):
            constants = graph.all_constants(graph.load(result.onnx).graph)
            tables = [x for x in constants if any(node.op == "Gather" for node in x.consumers)]
            sizes.append(
                result.engine.stat().st_size - sum(graph.byte_size(x.dtype, x.shape) for x in tables)
            )
        return float(sizes[0] / sizes[1])


def with_weights_decoded(path: Path) -> Path:
    """The peer leaves its weights' Q/DQ nodes to run on every sample, which takes minutes."""
    model = onnx.load(path)
    known = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    for node in list(model.graph.node):
        if node.op_type in QDQ and set(node.input) <= known.keys():
            evaluator = ReferenceEvaluator(node, opsets={"": 21})
            (known[node.output[0]],) = evaluator.run(None, {name: known[name] for name in node.input})
            model.graph.node.remove(node)
    read = {name for node in model.graph.node for name in node.input}
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, name) for name, x in known.items() if name in read
    )
    onnx.save(model, target := path.with_suffix(".decoded.onnx"))
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--only", choices=("trtbuild", "modelopt"))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with child.scope():
        for name in arguments.cases or CASES:
            bench = Bench(name, arguments.folder.resolve())
            if arguments.only != "modelopt":
                print(f"{name:25}trtbuild  {bench.our_row()}", flush=True)
            if arguments.only != "trtbuild" and bench.case.precision != "int8-weights":
                path = bench.peer(arguments.peer)
                print(f"{name:25}modelopt  {bench.measured(path, with_weights_decoded(path))}", flush=True)


if __name__ == "__main__":
    main()
