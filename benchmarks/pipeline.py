"""Run trtbuild and its peers as whole processes, in turn, and print time and peak memory as ratios.

usage: pipeline.py [--rounds N] [ROW ...]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from measuring import Command, Cost, Failing, in_turn, measure

HERE = Path(__file__).resolve().parent
PYTHON, BIN = sys.executable, Path(sys.executable).parent
EAST_CONFIG, EAST = HERE.parent / "configs" / "east.yaml", HERE.parent / "models" / "east-seeded.pb"
OUTPUTS = ",".join(f"feature_fusion/Conv_{number}/Sigmoid:0" for number in (7, 8, 9))
SIDES = {"min": 320, "opt": 640, "max": 1184}
BARE_BUILD = f"""
import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network, config = builder.create_network(0), builder.create_builder_config()
profile = builder.create_optimization_profile()
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(sys.argv[1])
profile.set_shape(network.get_input(0).name, *[(1, side, side, 3) for side in {list(SIDES.values())}])
config.add_optimization_profile(profile)
open(sys.argv[2], "wb").write(builder.build_serialized_network(network, config))
"""


def row(
    work: str, ours: Cost, peer: str, theirs: Cost, time: float | None, memory: float | None = None
) -> str:
    def ratio(mine: float, other: float, target: float | None) -> str:
        if not other:
            return "-"
        verdict = (
            "" if target is None else f" (target {target:g}: {'met' if mine <= target * other else 'MISSED'})"
        )
        return f"{mine / other:.3g}{verdict}"

    ratios = ratio(ours.seconds, theirs.seconds, time), ratio(ours.peak_bytes, theirs.peak_bytes, memory)
    return "| " + " | ".join(map(str, (work, ours, f"{peer}: {theirs}", *ratios))) + " |"


class Rows:
    def __init__(self, work: Path, rounds: int) -> None:
        self.work, self.rounds = work, rounds
        os.environ |= {"TRTBUILD_CACHE_DIR": str(work / "cache"), "POLYGRAPHY_USE_TENSORRT_RTX": "1"}

    def build(self, *arguments: object) -> Command:
        return [BIN / "trtbuild", "build", *arguments, "-o", self.work / "out"]

    def cold(self, *arguments: object) -> Callable[[], Cost]:
        def run() -> Cost:
            for name in ("cache", "out"):
                shutil.rmtree(self.work / name, ignore_errors=True)
            return measure(self.build(*arguments))

        return run

    @cached_property
    def tf2onnx(self) -> Command:
        subprocess.run([PYTHON, HERE.parent / "examples" / "generate.py", EAST_CONFIG], check=True)
        ends = ["--inputs", "input_images:0", "--outputs", OUTPUTS]
        target = ["--opset", 10, "--output", self.work / "east.onnx"]
        return [PYTHON, "-m", "tf2onnx.convert", "--graphdef", EAST, *ends, *target]

    @property
    def east_onnx(self) -> Path:
        if not (self.work / "east.onnx").exists():
            measure(self.tf2onnx)
        return self.work / "east.onnx"

    def from_onnx(self, *arguments: object) -> Callable[[], Cost]:
        return self.cold(EAST_CONFIG, "--set", f"model.path={self.east_onnx}", *arguments)

    def frozen_graph(self) -> Iterator[str]:
        slim, plan = self.work / "slim.onnx", self.work / "peer.engine"
        shapes = [
            x for end, n in SIDES.items() for x in (f"--trt-{end}-shapes", f"input_images:0:[1,{n},{n},3]")
        ]
        rest = (
            [BIN / "onnxslim", self.work / "east.onnx", slim],
            [BIN / "polygraphy", "convert", slim, "--convert-to", "trt", "-o", plan, *shapes],
        )
        contestants = {
            "tf2onnx": lambda: measure(self.tf2onnx),
            "rest": lambda: measure(*rest),
            "convert": self.cold(EAST_CONFIG, "--until", "convert"),
            "cold": self.cold(EAST_CONFIG),
            "again": lambda: measure(self.build(EAST_CONFIG)),
        }
        cost = in_turn(contestants, self.rounds)
        chain = Cost(
            cost["tf2onnx"].seconds + cost["rest"].seconds,
            max(cost["tf2onnx"].peak_bytes, cost["rest"].peak_bytes),
        )
        under_2_gb = round(2e9 / cost["tf2onnx"].peak_bytes, 2)
        yield row("EAST `.pb` to ONNX", cost["convert"], "tf2onnx", cost["tf2onnx"], 0.7, under_2_gb)
        yield row(
            "EAST `.pb` to engine, verified", cost["cold"], "tf2onnx, onnxslim, Polygraphy", chain, 0.7, 0.4
        )
        yield row("The same build again", cost["again"], "the cold build", cost["cold"], 0.04)

    def rewrite(self) -> Iterator[str]:
        source, target = self.east_onnx, self.work / "peer.onnx"
        sanitize = [BIN / "polygraphy", "surgeon", "sanitize", source, "--fold-constants", "-o", target]
        contestants = {
            "ours": self.from_onnx("--until", "shapes"),
            "onnxslim": lambda: measure([BIN / "onnxslim", source, target]),
            "onnxsim": lambda: measure([BIN / "onnxsim", source, target]),
            "Polygraphy sanitize": lambda: measure(sanitize),
        }
        cost = in_turn(contestants, self.rounds)
        ours = cost.pop("ours")
        for peer, theirs in cost.items():
            yield row("EAST ONNX through `shapes`", ours, peer, theirs, 0.5, 1)

    def engine(self) -> Iterator[str]:
        contestants = {
            "ours": self.from_onnx("--set", "verify=false", "--set", "benchmark=false"),
            "bare": lambda: measure([PYTHON, "-c", BARE_BUILD, self.east_onnx, self.work / "peer.engine"]),
        }
        cost = in_turn(contestants, self.rounds)
        yield row("EAST ONNX to engine, unverified", cost["ours"], "bare parse and build", cost["bare"], 2.5)

    def start_up(self) -> Iterator[str]:
        (typo := self.work / "typo.yaml").write_text("model: east.pb\nprofile: []\n")
        contestants = {
            "`trtbuild --help`": lambda: measure([BIN / "trtbuild", "--help"]),
            "A config error": lambda: measure(Failing(self.build(typo))),
            "onnx": lambda: measure([PYTHON, "-c", "import onnx"]),
        }
        cost = in_turn(contestants, 5 * self.rounds)
        theirs = cost.pop("onnx")
        for work, ours in cost.items():
            yield row(work, ours, "`import onnx`", theirs, 1)

    def through_shapes(self, kind: str, size: int, *corners: str) -> Callable[[], Cost]:
        path = self.work / f"{kind}{size}.onnx"
        subprocess.run([PYTHON, HERE / "pipeline_models.py", kind, str(size), path], check=True)
        flags = [f"--{end}Shapes=x:{shape}" for end, shape in zip(SIDES, corners, strict=True)]
        return self.cold(path, *flags, "--until", "shapes")

    def many_nodes(self) -> Iterator[str]:
        corners = ("1x4x8x8", "2x4x32x32", "8x4x64x64")
        cost = in_turn(
            {str(n): self.through_shapes("chain", n, *corners) for n in (5000, 50000)}, self.rounds
        )
        yield row("50,000 nodes through `shapes`", cost["50000"], "5,000 nodes", cost["5000"], 12)

    def large_weights(self) -> Iterator[str]:
        ours = self.through_shapes("heavy", 3, "1x8192", "2x8192", "8x8192")()
        size = Cost(0, (self.work / "heavy3.bin").stat().st_size)
        yield row("3 GB of weights through `shapes`", ours, "their size", size, None, 0.25).replace(
            "0.00 s, ", ""
        )


ROWS = ("frozen_graph", "rewrite", "engine", "start_up", "many_nodes", "large_weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    print("| Work | trtbuild | Peer | Time | Memory |\n|-|-|-|-|-|", flush=True)
    with tempfile.TemporaryDirectory() as work:
        rows = Rows(Path(work), arguments.rounds)
        for name in arguments.rows or ROWS:
            for line in getattr(rows, name)():
                print(line, flush=True)


if __name__ == "__main__":
    main()
