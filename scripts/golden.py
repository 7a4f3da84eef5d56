"""Show that a change of the code changes nothing that a user sees.

    python -m scripts.golden record FOLDER [CONFIG...]    # before the change
    python -m scripts.golden check FOLDER                 # after it; exits with 1 on any difference

`record` writes models into FOLDER: ONNX's operator suite, the tests' corpus, a chain for every pass, and
graphs from the fuzzer. It builds those and each CONFIG, and keeps the report and a digest of the final graph.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import Message

import trtbuild
from benchmarks import conformance_cases
from benchmarks.growth_chains import CHAINS
from fuzz.cases import generate
from trtbuild import child

CORPUS = Path(__file__).resolve().parents[1] / "tests/data/corpus"
FUZZED, LINKS = 400, 4
# The clock decides these, or the builder, whose plans differ from run to run.
VARYING = {"seconds", "created", "files", "bytes", "cpu_baseline"}
VARYING_TEXT = re.compile(
    r"\.trtbuild-\w+(/\w+-\w+)?|[\d.,]+ [kM]B(?=, (\d+ profiles, )?built)|built in [\d.]+ s|~\d+"
)


def generated(folder: Path) -> Iterator[tuple[str, onnx.ModelProto, dict]]:
    conformance_cases.write(folder / "suite")
    for path in sorted(folder.glob("suite/*/model.onnx")):
        yield f"operators/{path.parent.name}", onnx.load(path), {}
    shutil.rmtree(folder / "suite")
    for name, chain in CHAINS.items():
        yield f"chains/{name}", chain.model(LINKS), chain.settings(LINKS)
    for case in map(generate, range(FUZZED)):
        yield f"fuzz/{case.seed}", case.source, case.config


def write_configs(folder: Path) -> dict[str, str]:
    jobs = {}
    for name, model, config in generated(folder):
        (folder / name).mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / name / "source.onnx")
        jobs[name] = config | {"model": config.get("model", {}) | {"path": "source.onnx"}}
    for path in sorted(CORPUS.glob("*.json")):
        case, name = json.loads(path.read_text()), f"corpus/{path.stem}"
        (folder / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path.with_suffix(".onnx"), folder / name / "source.onnx")
        profiles = [case["profile"]] if case["profile"] else []
        jobs[name] = {
            "model": "source.onnx",
            "profiles": profiles,
            "data": {"ranges": case.get("ranges", {})},
        }
    for name, config in jobs.items():
        (folder / name / "job.yaml").write_text(json.dumps(config | {"benchmark": False}))
    return {name: str(folder / name / "job.yaml") for name in jobs}


def observe(config: str, folder: Path) -> dict[str, object]:
    """The report and the graph's digest, flattened to one value for each path."""
    out = folder / f"out-{os.getpid()}"  # so that checks can run side by side
    try:
        report = trtbuild.build(config, out, cache=False).report
    except trtbuild.Error as error:
        report = error.report or {"error": str(error)}
    for path in out.glob("**/model.onnx"):
        report["graph"] = model_digest(onnx.load(path))
    shutil.rmtree(out, ignore_errors=True)
    text = json.dumps(report).replace(out.name, "out")
    return dict(flattened(json.loads(VARYING_TEXT.sub("...", text)), ""))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def model_digest(model: onnx.ModelProto) -> str:
    """Of everything but the order of the nodes, and the numbers that keep derived names apart."""
    structure = graph_digest(model.graph, {"": ""})
    model.ClearField("graph")
    return digest(structure, model.SerializeToString())


def graph_digest(graph: onnx.GraphProto, outer: dict[str, str]) -> str:
    def plain(message: Message) -> bytes:
        message.name = message.name.partition("~")[0]
        return hashlib.sha256(message.SerializeToString()).digest()

    known, nodes = dict(outer), []
    known |= {x.name: digest(len(outer) > 1, index, plain(x)) for index, x in enumerate(graph.input)}
    known |= {x.name: digest(plain(x)) for x in graph.initializer}
    declared = {x.name: x.type.SerializeToString() for x in graph.value_info}
    for node in graph.node:
        attributes = sorted(
            digest(
                x.name,
                graph_digest(x.g, known) if x.HasField("g") else plain(x.t),
                x.HasField("g") or plain(x),
            )
            for x in node.attribute
        )
        inputs = [known.get(name) for name in node.input]
        nodes.append(digest(node.domain, node.op_type, node.name.partition("~")[0], attributes, inputs))
        for index, name in enumerate(node.output):
            known[name] = name and digest(nodes[-1], index, name.partition("~")[0], declared.get(name))
    return digest(sorted(nodes), [(known.get(x.name), plain(x)) for x in graph.output])


def flattened(value: object, path: str) -> Iterator[tuple[str, object]]:
    if value and isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in VARYING and not str(key).endswith(".log"):
                yield from flattened(each, f"{path}/{key}")
    else:
        yield path, value


def record(arguments: argparse.Namespace) -> int:
    configs = {path: str(Path(path).resolve()) for path in arguments.configs}
    if not arguments.records.exists():
        configs = write_configs(arguments.folder) | configs
    with arguments.records.open("a") as records:
        for name, config in configs.items():
            seen = observe(config, arguments.folder)
            print(json.dumps({"name": name, "config": config, "seen": seen}), file=records, flush=True)
    print(f"{len(configs):,} builds recorded")
    return 0


def check(arguments: argparse.Namespace) -> int:
    records = map(json.loads, arguments.records.read_text().splitlines())
    chosen = [each for each in records if re.search(arguments.only, each["name"])][:: arguments.every]
    changed = 0
    for each in chosen:
        before, now = each["seen"], observe(each["config"], arguments.folder)
        paths = [path for path in before | now if str(before.get(path, ...)) != str(now.get(path, ...))]
        paths = [path for path in paths if not (arguments.meant and re.search(arguments.meant, path))]
        changed += bool(paths)
        for path in paths[:4]:
            print(
                f"{each['name']}: {path}: {before.get(path, 'absent')} -> {now.get(path, 'absent')}",
                flush=True,
            )
    print(f"{changed} of {len(chosen):,} builds changed")
    return int(changed > 0 or not chosen)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("record", "check"))
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("configs", nargs="*", metavar="CONFIG", help="added to what FOLDER has recorded")
    parser.add_argument("--only", default="", metavar="REGEX", help="check the builds whose names match")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="check one build in N")
    parser.add_argument("--meant", metavar="REGEX", help="paths in the report that are meant to change")
    arguments = parser.parse_args()
    arguments.records = arguments.folder / "records.jsonl"
    with child.scope(keep=True):
        return (record if arguments.action == "record" else check)(arguments)


if __name__ == "__main__":
    sys.exit(main())
