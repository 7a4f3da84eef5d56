"""The harness of the benchmarks over a framework's own list of operators or layers.

Each entry is a small model. It is built by trtbuild, and by the plain route: the framework's exporter, then
TensorRT-RTX alone. A route is right if an engine was serialized and the ONNX that it was built from gives the
framework's results on ONNX Runtime. No engine is run.
"""

import argparse
import functools
import json
import re
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import trtbuild
from trtbuild import child

ROUTES = {"plain": "The exporter, then TensorRT-RTX", "trtbuild": "trtbuild"}
VERDICTS = {
    "right": "Built and right",
    "wrong": "Built and wrong",
    "refused": "Refused",
    "crashed": "Crashed",
}
CHILD = child.Role("the benchmark's child")
SECONDS = 300


class LeftOutError(Exception):
    """An entry does not count. The message is the reason, and entries are counted by it."""


@dataclass(frozen=True)
class Model:
    """`feed` goes by input name, and `expected` by output name or in order.

    `export` writes the plain route's ONNX file to the path that it is given. None skips that route.
    """

    config: dict
    feed: Mapping[str, np.ndarray]
    expected: Sequence[np.ndarray] | Mapping[str, np.ndarray]
    export: Callable[[Path], object] | None
    tolerance: float = 1e-3  # relative and absolute, for each element
    min_cosine: float | None = None  # in its place, for each row of a result in reduced precision


# Writes the model into a folder, or raises LeftOutError.
Entry = Callable[[Path], Model]


def with_trtbuild(model: Model, folder: Path) -> tuple[str, str]:
    config = {"engine": {"backend": "tensorrt-rtx"}, "benchmark": False} | model.config
    try:
        result = trtbuild.build(config, out=folder / "out", cache=False)
    except trtbuild.Error as error:
        verdict = "crashed" if "a bug in trtbuild" in error.message else "refused"
        return verdict, " ".join([error.message, *error.details])
    except Exception:  # the very thing that this column counts
        return "crashed", traceback.format_exc()[-600:]
    return _in_child(_judge, result.onnx, model)


def plainly(model: Model, folder: Path) -> tuple[str | None, str]:
    if model.export is None:
        return None, ""
    try:
        model.export(folder / "plain.onnx")
    except Exception as error:  # an exporter may raise anything
        return "refused", f"exporter: {type(error).__name__}"
    return _in_child(_build_and_judge, folder / "plain.onnx", model)


def _in_child(work: Callable[..., tuple[str, str]], onnx: Path, model: Model) -> tuple[str, str]:
    try:
        expectation = model.expected, model.tolerance, model.min_cosine
        return child.call(CHILD, functools.partial(work, onnx, model.feed, *expectation), SECONDS)
    except child.ChildError as error:
        return "crashed", error.message


def _build_and_judge(onnx: Path, feed: Mapping, *expectation) -> tuple[str, str]:
    from conformance_peers import rtx_builder

    trt, logger, builder = rtx_builder()
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(onnx)):
        return "refused", "parser"
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    inputs = map(network.get_input, range(network.num_inputs))
    if free := [each.name for each in inputs if -1 in each.shape]:
        for name in free:
            profile.set_shape(name, *[np.shape(feed[_bare(name)])] * 3)
        config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        return "refused", "builder"
    return _judge(onnx, feed, *expectation)


def _bare(name: str) -> str:
    return name.removesuffix(":0")


def _judge(
    onnx: Path, feed: Mapping, expected: Sequence | Mapping, tolerance: float, min_cosine: float | None
) -> tuple[str, str]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(onnx, options)
        types = {each.name: each.type[len("tensor(") : -1] for each in session.get_inputs()}
        typed = {n: np.asarray(feed[_bare(n)], "float32" if t == "float" else t) for n, t in types.items()}
        got = dict(zip((_bare(x.name) for x in session.get_outputs()), session.run(None, typed), strict=True))
    except Exception as error:  # the runtime has one exception class per status code
        return "refused", f"ONNX Runtime cannot judge it: {error}"
    if len(got) != len(expected):
        return "wrong", f"{len(got)} outputs, not {len(expected)}"
    figures = []
    for name, want in expected.items() if isinstance(expected, Mapping) else zip(got, expected, strict=True):
        if name not in got or np.shape(got[name]) != np.shape(want):
            return "wrong", f"'{name}' is missing, or has another shape"
        if min_cosine:
            cosine, error = _likeness(got[name], want)
            figures.append(f"'{name}' has a cosine of {cosine:.6f}, and a relative error of {error:.4f}")
            if not (cosine >= min_cosine and error <= np.sqrt(2 - 2 * min_cosine)):
                return "wrong", figures[-1]
            continue
        allowed = tolerance if np.asarray(want).dtype.kind == "f" else 0
        if not np.allclose(np.float64(got[name]), np.float64(want), allowed, allowed, equal_nan=True):
            return "wrong", f"'{name}' differs"
    return "right", "; ".join(figures)


def _likeness(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    """The worst row's cosine, and its distance too, since a cosine cannot see a wrong scale."""
    a, b = (np.float64(each).reshape(len(each), -1) for each in (got, want))
    length = functools.partial(np.linalg.norm, axis=1)
    return ((a * b).sum(1) / length(a) / length(b)).min(), (length(a - b) / length(b)).max()


def _attempt(entry: Entry, routes: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        try:
            model = entry(Path(folder))
        except LeftOutError as reason:
            return {"left_out": str(reason)}
        ways = {"plain": plainly, "trtbuild": with_trtbuild}
        return {"left_out": None} | {route: ways[route](model, Path(folder)) for route in routes}


def _read(file: Path) -> dict[str, dict]:
    """A later line adds to, or replaces, what an earlier one says of its entry."""
    results: dict[str, dict] = defaultdict(dict)
    for line in file.read_text().splitlines() if file.is_file() else ():
        record = json.loads(line)
        results[record["name"]] |= record
    return results


def _is_settled(result: dict, route: str, redo: str) -> bool:
    if redo == "all" or not result:
        return False
    if result["left_out"]:
        return True
    return route in result and (redo == "none" or result[route][0] == "right")


def print_counts(results: dict[str, dict]) -> None:
    left_out = Counter(result["left_out"] for result in results.values() if result.get("left_out"))
    counted = {name: result for name, result in results.items() if not result.get("left_out")}
    print(f"{len(results)} entries, of which {len(counted)} count\n")
    print(f"| Route | {' | '.join(VERDICTS.values())} | Not run |\n|-|-:|-:|-:|-:|-:|")
    for route, title in ROUTES.items():
        counts = Counter(result.get(route, [None])[0] for result in counted.values())
        print(f"| {title} | " + " | ".join(str(counts[verdict]) for verdict in (*VERDICTS, None)) + " |")
    if left_out:
        print("\n| Left out | Entries |\n|-|-:|")
        print("\n".join(f"| {reason} | {count} |" for reason, count in left_out.most_common()))
    failing = {
        name: r["trtbuild"] for name, r in counted.items() if r.get("trtbuild", ["right"])[0] != "right"
    }
    if failing:
        print("\n| trtbuild still fails on | How | Why |\n|-|-|-|")
    for name, (verdict, why) in failing.items():
        print(f"| {name} | {verdict} | {' '.join(why.split())[:300]} |")


def _arguments(description: str, results: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--routes", nargs="*", choices=ROUTES, default=list(ROUTES), help="none: only count")
    parser.add_argument("--only", default="", metavar="REGEX", help="only the entries whose names match")
    parser.add_argument("--results", type=Path, default=results, help="gains a line of JSON for each entry")
    parser.add_argument(
        "--redo", choices=("none", "failed", "all"), default="none", help="which kept results to run again"
    )
    return parser.parse_args()


def main(entries: Mapping[str, Entry], description: str, results: Path) -> int:
    """The command line of a benchmark. It fails if trtbuild was wrong, or crashed."""
    args = _arguments(description, results)
    kept = _read(args.results)
    chosen = [name for name in entries if re.search(args.only, name)]
    args.results.parent.mkdir(parents=True, exist_ok=True)
    with child.scope(keep=True), args.results.open("a") as file:
        for name in chosen:
            if routes := [route for route in args.routes if not _is_settled(kept[name], route, args.redo)]:
                started = time.perf_counter()
                record = {"name": name} | _attempt(entries[name], routes)
                kept[name] |= record
                print(json.dumps(record), file=file, flush=True)
                print(f"{time.perf_counter() - started:5.1f} s {json.dumps(record)[:400]}", file=sys.stderr)
    print_counts({name: kept[name] for name in chosen})
    return int(any(kept[name].get("trtbuild", [""])[0] in ("wrong", "crashed") for name in chosen))
