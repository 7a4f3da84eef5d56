"""Build a short and a long chain for each pass through `shapes`, and print how the CPU time grows.

usage: python -m benchmarks.growth [--nodes SHORT LONG] [--rounds N] [CHAIN ...]
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from benchmarks.growth_chains import CHAINS
from benchmarks.growth_links import Chain

MOST_EXCESS = 1.2  # ten times the nodes may cost twelve times the time
BUILD = """
import json, pathlib, sys, trtbuild
work = pathlib.Path(sys.argv[1])
trtbuild.build(json.loads((work / "config.json").read_text()), work / "out", "shapes", cache=False)
"""


class BuildFailedError(Exception):
    """Its text takes the place of the figures."""


def cpu_seconds(chain: Chain, few: int, many: int, rounds: int, timeout: float) -> tuple[float, float]:
    """The mean for each size. Short builds come before and after each long one, to share its noise."""
    order = [few, *[many, few] * rounds]
    times = [_build(chain, nodes, timeout) for nodes in order]
    return statistics.mean(times[::2]), statistics.mean(times[1::2])


def _build(chain: Chain, nodes: int, timeout: float) -> float:
    links = chain.links_for(nodes)
    with tempfile.TemporaryDirectory() as name:
        work, config = Path(name), chain.settings(links)
        config["model"]["path"] = str(work / "chain.onnx")
        onnx.save(chain.model(links), work / "chain.onnx")
        (work / "config.json").write_text(json.dumps(config))
        command, before = [sys.executable, "-c", BUILD, name], _cpu_of_children()
        try:
            build = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise BuildFailedError(f"over {timeout:g} s") from None
        if build.returncode:
            raise BuildFailedError(" ".join(build.stderr.split())[-300:] or f"exit status {build.returncode}")
        report = json.loads((work / "out" / "report.json").read_text())
    if not chain.fired_throughout(report["stages"]["rewrite"]["rewrites"], links):
        raise BuildFailedError(f"it did not fire at every link of {nodes:,} nodes")
    return _cpu_of_children() - before


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chains", nargs="*", metavar="CHAIN", help="how its name begins; all by default")
    parser.add_argument("--nodes", type=int, nargs=2, default=(5000, 50000), metavar=("SHORT", "LONG"))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one build")
    arguments = parser.parse_args()
    if unknown := [x for x in arguments.chains if not any(name.startswith(x) for name in CHAINS)]:
        parser.error(f"no such chain: {', '.join(unknown)}")
    few, many = arguments.nodes
    target, missed = MOST_EXCESS * many / few, False
    print(f"| Chain | {few:,} nodes | {many:,} nodes | Ratio (target {target:g}) |\n|-|-:|-:|-:|", flush=True)
    for name, chain in CHAINS.items():
        if not name.startswith(tuple(arguments.chains or [""])):
            continue
        try:
            short, long = cpu_seconds(chain, few, many, arguments.rounds, arguments.timeout)
            is_met = long <= target * short
            figures = f"{short:.1f} s | {long:.1f} s | {long / short:.1f}{'' if is_met else ': MISSED'}"
        except BuildFailedError as failure:
            is_met, figures = False, f"| | FAILED: {failure}"
        missed |= not is_met
        print(f"| {name} | {figures} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
