"""How many cases of ONNX's operator suite become engines, beside TensorRT-RTX alone and two peers.

A case counts as built if an engine was serialized and the ONNX that it was built from gives the suite's
expected outputs on ONNX Runtime. No engine is run. No tool is given a profile.

With --release, each case is instead prepared for that classic TensorRT, which need not be installed. It
then counts as built if the graph is valid, is right, and has only what that release's parser reads.

    python benchmarks/conformance.py [--cases DIR] [--tools trtbuild raw] [--only REGEX] [--results FILE]
    python benchmarks/conformance.py --release 8.6
"""

import argparse
import functools
import importlib.util
import json
import re
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from pathlib import Path

import conformance_cases
import conformance_peers
import onnx

import trtbuild
from fuzz import parsers
from trtbuild import child, engine, graph, shapes

TITLES = {
    "raw": "TensorRT-RTX alone",
    "polygraphy": "Polygraphy sanitize",
    "onnxslim": "onnxslim",
    "trtbuild": "trtbuild",
}
VERDICTS = ("built", "wrong", "refused", "traceback")
CHILD = child.Role("the benchmark's child")
SECONDS_PER_CASE = 120


def with_trtbuild(case: Path, release: str | None) -> tuple[str, str]:
    config = {
        "model": str(case / "model.onnx"),
        "engine": {"backend": "tensorrt", "version": release} if release else {"backend": "tensorrt-rtx"},
        "benchmark": False,
    }
    with tempfile.TemporaryDirectory() as out:
        try:
            result = trtbuild.build(config, out=out, until="verify" if release else "engine", cache=False)
        except trtbuild.Error as error:
            verdict = "traceback" if "a bug in trtbuild" in error.message else "refused"
            return verdict, " ".join([error.message, *error.details])[:600]
        except Exception:  # the very thing that this column counts
            return "traceback", traceback.format_exc()[-900:]
        if release and (objection := for_the_parser(result.onnx, release)):
            return objection
        return child.call(CHILD, functools.partial(conformance_peers.judge, result.onnx.read_bytes(), case))


def for_the_parser(path: Path, release: str) -> tuple[str, str] | None:
    """A graph that the parser does not read is refused if trtbuild knows that, and else wrong."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return "wrong", f"not valid ONNX: {error}"
    model = graph.load(path)
    refused = engine.Backend("tensorrt", release, can_start=False).refusals(model, shapes.infer(model), [])
    if refused:
        return "refused", " ".join(f"{node.op}: {why.reason}." for node, why in refused.items())
    found = parsers.objections(onnx.load(path), release)
    return ("wrong", "; ".join(found)) if found else None


def attempt(tool: str, case: Path, release: str | None) -> tuple[str, str]:
    if tool == "trtbuild":
        return with_trtbuild(case, release)
    try:
        return child.call(CHILD, functools.partial(conformance_peers.build, tool, case), SECONDS_PER_CASE)
    except child.ChildError as error:
        return "traceback", error.message


def operator(case: Path) -> str:
    return "+".join(dict.fromkeys(node.op_type for node in onnx.load(case / "model.onnx").graph.node))


def print_tables(results: dict, cases: list[Path]) -> None:
    print(
        f"{len(cases)} cases\n\n| Tool | Built and right | Built and wrong | Refused | Traceback or crash |"
    )
    print("|-|-:|-:|-:|-:|")
    for tool, title in TITLES.items():
        if all(case.name in results[tool] for case in cases):
            counts = Counter(results[tool][case.name][0] for case in cases)
            print(f"| {title} | " + " | ".join(str(counts[verdict]) for verdict in VERDICTS) + " |")
    failing = defaultdict(list)
    for case in cases:
        verdict, why = results["trtbuild"].get(case.name, ("built", ""))
        if verdict != "built":
            failing[operator(case), verdict].append(why)
    if failing:
        print("\n| trtbuild still fails on | Cases | How | For example |\n|-|-:|-|-|")
    for (op, verdict), reasons in sorted(failing.items(), key=lambda entry: -len(entry[1])):
        print(f"| {op} | {len(reasons)} | {verdict} | {' '.join(reasons[0].split())[:200]} |")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=Path, default=Path("build/conformance"), help="written if absent")
    parser.add_argument("--tools", nargs="*", choices=TITLES, default=list(TITLES))
    parser.add_argument("--only", default="", metavar="REGEX", help="only the cases whose names match")
    parser.add_argument("--release", help="prepare for this classic TensorRT, and build no engine")
    parser.add_argument("--results", type=Path, help="a JSON file in which to keep results between runs")
    parser.add_argument(
        "--redo",
        choices=("all", "failed", "none"),
        default="all",
        help="which of the kept results to run again",
    )
    return parser.parse_args()


def main() -> int:
    args = arguments()
    if not args.cases.is_dir():
        conformance_cases.write(args.cases)
    cases = sorted(
        p.parent for p in args.cases.resolve().glob("*/model.onnx") if re.search(args.only, p.parent.name)
    )
    kept = json.loads(args.results.read_text()) if args.results and args.results.is_file() else {}
    results = {tool: kept.get(tool, {}) for tool in TITLES}
    settled = {"all": (), "failed": ("built",), "none": VERDICTS}[args.redo]
    try:
        with child.scope(keep=True):
            for tool in ["trtbuild"] if args.release else args.tools:
                if tool == "onnxslim" and not importlib.util.find_spec(tool):
                    print("onnxslim is not installed, so it is left out", file=sys.stderr)
                    continue
                for case in cases:
                    if results[tool].get(case.name, [None])[0] not in settled:
                        results[tool][case.name] = verdict, why = attempt(tool, case, args.release)
                        print(tool, case.name, verdict, why, file=sys.stderr)
    finally:
        if args.results:
            args.results.write_text(json.dumps(results, indent=1))
    print_tables(results, cases)
    return int(any(verdict in ("wrong", "traceback") for verdict, _ in results["trtbuild"].values()))


if __name__ == "__main__":
    sys.exit(main())
