"""Time one built engine with trtexec and with trtbuild, in turn, and print the ratios. Needs a GPU.

The target: throughput at least trtexec's, and the median latency within 2% of it.

usage: python benchmarks/trtexec.py DIR [--trtexec PROGRAM] [--rounds N] [--no-transfers]
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

WARM_UP_MS = 200
MEDIAN_MARGIN = 0.02


def run(*command: object) -> str:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False)
    if done.returncode:
        print((done.stderr or done.stdout)[-2000:], file=sys.stderr)
        sys.exit(done.returncode)
    return done.stdout


def trtbuild_bench(directory: Path, seconds: int, transfers: bool) -> dict:
    settings = {"duration": f"{seconds}s", "warm_up": f"{WARM_UP_MS}ms", "transfers": str(transfers).lower()}
    flags = [part for key, value in settings.items() for part in ("--set", f"benchmark.{key}={value}")]
    printed = run(sys.executable, "-m", "trtbuild", "bench", directory, "--json", *flags)
    return json.loads(printed)


def method_flags(usage: str, transfers: bool, graph: bool) -> list[str]:
    """Flags for the same method in any release: TensorRT 11 turned all three defaults round."""
    wanted = [
        "--includeDataTransfers" if transfers else "--noDataTransfers",
        "--useCudaGraph" if graph else "--noCudaGraph",
        "--useSpinWait",
    ]
    return [flag for flag in wanted if flag in usage]


def shape_flags(report: dict, timed: dict) -> list[str]:
    """For an input that carries a shape, trtexec takes its values in place of its shape."""
    carriers = report["stages"]["engine"]["shape_inputs"]
    varying = [
        entry["name"] for entry in report["inputs"] if not all(isinstance(d, int) for d in entry["shape"])
    ]
    sizes = {name: timed["shapes"][name] for name in varying} | {
        name: timed["values"][name] for name in carriers
    }
    spelt = ",".join(f"'{name}':{'x'.join(map(str, shape))}" for name, shape in sizes.items())
    return [f"--shapes={spelt}"] * bool(sizes) + [f"--useProfile={timed['profile']}"] * bool(timed["profile"])


def read_figures(log: str) -> tuple[float, float]:
    """Throughput and median latency."""
    throughput = re.search(r"Throughput: ([\d.e+-]+) qps", log)
    median = re.search(r"\] Latency: .*?median = ([\d.e+-]+) ms", log)
    if not throughput or not median:
        sys.exit(f"trtexec printed no timings:\n{log[-2000:]}")
    return float(throughput[1]), float(median[1])


def one_round(options: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """By size: trtbuild's throughput and median latency, each over trtexec's."""
    report = trtbuild_bench(options.directory, options.seconds, options.transfers)
    program = options.trtexec or ("trtexec" if report["backend"]["name"] == "tensorrt" else "tensorrt_rtx")
    if not shutil.which(program):
        print(f"{program} was not found. Name it with --trtexec.", file=sys.stderr)
        sys.exit(3)
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
    common = [f"--loadEngine={options.directory / 'model.engine'}", f"--duration={options.seconds}"]
    common += [
        f"--warmUp={WARM_UP_MS}",
        *(f"--staticPlugins={p}" for p in report["stages"]["engine"]["plugins"]),
    ]
    ratios = {}
    for timed in report["stages"]["benchmark"]["runs"]:
        if timed["profile"] and "--useProfile" not in usage:
            print(f"This trtexec cannot run profile {timed['profile']}.", file=sys.stderr)
            continue
        method = method_flags(usage, options.transfers, timed["cuda_graph"])
        throughput, median = read_figures(run(program, *common, *method, *shape_flags(report, timed)))
        size = " ".join(shape_flags(report, timed)) or "static"
        ratios[size] = timed["throughput"] / throughput, timed["latency_ms"]["median"] / median
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, metavar="DIR", help="a folder that `trtbuild build` wrote")
    parser.add_argument(
        "--trtexec", help="the program; by default trtexec, or tensorrt_rtx for an RTX engine"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--no-transfers", dest="transfers", action="store_false")
    options = parser.parse_args()
    rounds = [one_round(options) for _ in range(options.rounds)]
    print(f"trtbuild over trtexec, median of {options.rounds} rounds\nthroughput  latency  target  size")
    all_met = True
    for size in rounds[0]:
        throughput, latency = (statistics.median(each[size][part] for each in rounds) for part in (0, 1))
        met = round(throughput, 2) >= 1 and abs(latency - 1) <= MEDIAN_MARGIN
        all_met &= met
        print(f"{throughput:10.3f}  {latency:7.3f}  {'met' if met else 'missed':6}  {size}")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
