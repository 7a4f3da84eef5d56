"""Fuzz trtbuild. Exits with 1 if a result is wrong, or a failure was not foreseen."""

import argparse
import collections
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from fuzz import alone, faults
from fuzz.cases import Case, generate
from fuzz.judging import FAULTS, ends_as, judge
from fuzz.shrinking import shrink
from trtbuild import Error, child
from trtbuild.passes import table

_BATCH = 100
_ALONE = child.Role("TensorRT alone")


def _builds_alone(case: Case) -> bool:
    """Only a source that takes its profile as it stands is a fair case for TensorRT."""
    if case.kind not in ("dynamic", "static") or case.source.graph.node != case.meaning.graph.node:
        return False
    try:
        return child.call(
            _ALONE, partial(alone.builds, case.source.SerializeToString(), case.config["profiles"][0]), 120
        )
    except Error:
        return False


def _run(arguments: argparse.Namespace, seeds: range) -> list[dict]:
    records = []
    with tempfile.TemporaryDirectory() as scratch, child.scope(keep=True), faults.planted(arguments.plant):
        folder, until = Path(scratch, "case"), "engine" if arguments.engines else "verify"
        for seed in seeds:
            case = replace(generate(seed), release=arguments.release)
            outcome = judge(case, folder, until)
            if outcome.verdict in arguments.shrink:
                small = shrink(case, partial(ends_as, outcome.verdict, folder, until))
                why = judge(small, folder, until).why
                shutil.copytree(folder, kept := arguments.out / str(seed), dirs_exist_ok=True)
                (kept / "source.txt").write_text(f"{why}\n{onnx.printer.to_text(small.source)}")
            record = {
                "seed": seed,
                "kind": case.kind,
                "precision": case.precision,
                "verdict": outcome.verdict,
            }
            record |= {"why": outcome.why, "fired": sorted(outcome.fired), "trials": outcome.trials}
            records.append(record | {"alone": arguments.engines and _builds_alone(case)})
    return records


def _summarize(records: list[dict]) -> None:
    verdicts = collections.Counter(record["verdict"] for record in records)
    print(f"{len(records):,} graphs, {sum(record['trials'] for record in records):,} trials:", dict(verdicts))
    if built := [record for record in records if record["alone"]]:
        lost = sum(record["verdict"] in ("refused", "mismatch") for record in built)
        print(f"TensorRT alone builds {len(built):,}. trtbuild refuses {lost} ({lost / len(built):.2%}).")
    fired = {name for record in records for name in record["fired"]}
    passes = (*table.CORRECTIONS, *table.EXACT, *table.FOR_THE_BACKEND[:-1], *table.LAST, *table.FOR_SPEED)
    print(
        "Passes that never fired:",
        ", ".join(each.name for each in passes if each.name not in fired) or "none",
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many graphs")
    parser.add_argument("--seed", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--engines", action="store_true", help="build engines too, and ask TensorRT alone")
    goal.add_argument("--release", help="prepare for this classic TensorRT, and judge by its parser's source")
    parser.add_argument(
        "--shrink", nargs="*", default=FAULTS, help="the verdicts whose cases are shrunk and kept"
    )
    parser.add_argument("--plant", choices=faults.FAULTS, help="put this fault into trtbuild first")
    parser.add_argument(
        "--out", type=Path, default=Path("build/fuzz"), help="for results.jsonl and the kept cases"
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    end, records = arguments.seed + arguments.count, []
    batches = [range(start, min(start + _BATCH, end)) for start in range(arguments.seed, end, _BATCH)]
    pool = ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork"))
    with pool, (arguments.out / "results.jsonl").open("w") as log:
        for batch in pool.map(partial(_run, arguments), batches):
            records += batch
            log.writelines(json.dumps(record) + "\n" for record in batch)
            log.flush()
            for record in (record for record in batch if record["verdict"] in FAULTS):
                print(f"seed {record['seed']}: {record['verdict']}: {record['why'][:200]}", flush=True)
    _summarize(records)
    return int(any(record["verdict"] in FAULTS for record in records))


if __name__ == "__main__":
    sys.exit(main())
