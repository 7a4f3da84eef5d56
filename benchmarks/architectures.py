"""How many of transformers' architectures come out right, beside the plain route.

usage: architectures.py FOLDER [TYPE...] [--every N] [--start K] [--plain-every N]

It needs trtbuild[hf]. Each architecture is a tiny model with seeded weights, and a free batch and sequence.
The plain route is PyTorch's ONNX exporter and then TensorRT's parser and builder, with no cache. Each result
is run on ONNX Runtime at sizes that the exporter did not see, and held against the library. FOLDER keeps the
verdicts, so a run can be continued, or shared out with --start. --plain-every saves time: the plain route
then gets every Nth architecture, and those that trtbuild does not get right.
"""

import argparse
import collections
import copy
import functools
import gc
import json
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import architecture_models as made
import numpy as np
import torch
import transformers
from scipy.optimize import linear_sum_assignment
from torch.onnx._internal.exporter._registration import ONNXRegistry

import trtbuild
from trtbuild import child, engine
from trtbuild.config.engine import EngineSection
from trtbuild.cpu.runtime import OnnxRunner
from trtbuild.profiles import Profile, Range

BATCH, SEQUENCE = (1, 2, 3), (4, 16, 32)


def verdict(got: Any, wanted: Any, model: Any) -> str:
    """A detector's queries are a set: those whose scores tie in its own TopK may change places."""
    wanted = wanted.numpy()
    allowed = 1e-3 * np.abs(wanted).max() + 1e-7
    if got.shape != wanted.shape:
        return "WRONG"
    if np.abs(got - wanted).max() <= allowed:
        return "right"
    if type(model).__name__.endswith("ForObjectDetection"):
        are_far = ~(np.abs(got[:, :, None] - wanted[:, None]).max(-1) <= allowed)
        if not any(each[linear_sum_assignment(each)].any() for each in are_far):
            return "right in another order"
    return "WRONG"


def fed(result: trtbuild.Result, feed: dict[str, Any]) -> dict[str, Any]:
    """A cache is empty, and token types are 0."""
    given = {name: x for name, x in feed.items() if name in result.report["profiles"][0]}
    for name, span in result.report["profiles"][0].items():
        if name.startswith("past_key_values"):
            given[name] = np.zeros((BATCH[2], *span["min"][1:]), np.float32)
        elif name == "token_type_ids":
            given[name] = 0 * feed["input_ids"]
    return given


def ran(result: trtbuild.Result, feed: dict[str, Any]) -> Any:
    with OnnxRunner(result.onnx) as runner:
        return runner(fed(result, feed))[result.report["outputs"][0]["name"]]


def ours(model: Any, folder: Path, feed: dict[str, Any], wanted: Any) -> str:
    sizes = {"sequence": SEQUENCE} if "input_ids" in feed else {}
    sizes |= (
        {"samples": [500 * n for n in SEQUENCE]}
        if "input_values" in feed and feed["input_values"].ndim == 2
        else {}
    )
    config = {"model": str(folder), "dims": {"batch": BATCH, **sizes}, "verify": {"extra_sizes": 1}}
    try:
        result = trtbuild.build(config, out=folder / "out", until="engine", cache=False)
    except trtbuild.Error as error:
        return f"refused: {error.message} {' '.join(error.details[:2])}"[:400]
    first = result.parts["encoder"] if result.parts else result
    if not first.accepts(shapes := {name: x.shape for name, x in fed(first, feed).items()}):
        return f"refused: its report rules out {shapes}"
    if result.parts:
        states = {"encoder_hidden_states": ran(first, feed)}
        feed = states | {
            "input_ids": np.zeros((BATCH[2], 1), np.int64),
            "encoder_attention_mask": feed.get("attention_mask"),
        }
    return verdict(ran(result, feed), wanted, model)


def plain(model: Any, folder: Path, feed: dict[str, Any], wanted: Any) -> str:
    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return made.called(self.model, dict(zip(feed, tensors, strict=True)))

    path, example = folder / "plain.onnx", made.example(model, folder, BATCH[1], SEQUENCE[1])
    spans = {
        x: Range(
            *(tuple(made.example(model, folder, *at)[x].shape) for at in zip(BATCH, SEQUENCE, strict=True))
        )
        for x in feed
    }
    free = tuple(
        {n: torch.export.Dim.DYNAMIC for n, size in enumerate(x.min) if size != x.max[n]}
        for x in spans.values()
    )
    try:
        torch.onnx.export(
            Flat().eval(),
            tuple(example.values()),
            path,
            input_names=list(feed),
            dynamic_shapes=(free,),
            external_data=False,
            verbose=False,
        )
    except Exception:  # the exporter raises anything
        return "not exported"
    section = EngineSection(bisect_time=0)
    try:
        engine.build(
            path, [Profile(spans)], section, engine.select(section, must_build=True), folder / "plan", folder
        )
        with OnnxRunner(path) as runner:
            return verdict(next(iter(runner(feed).values())), wanted, model)
    except trtbuild.Error:
        return "refused"


def is_too_noisy(model: Any, tensors: dict[str, Any], wanted: Any) -> bool:
    """Whether the library's own float32 result is wrong, by its float64 one."""
    wide = {name: x.double() if x.is_floating_point() else x for name, x in tensors.items()}
    with torch.no_grad():
        return verdict(wanted.numpy(), made.called(copy.deepcopy(model).double(), wide), model) == "WRONG"


def judged(kind: str, heads: list[str], with_plain: bool) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        if (model := made.make(kind, heads, folder := Path(scratch))) is None:
            return {"trtbuild": "no tiny model", "plain": "no tiny model"}
        tensors = made.example(model, folder, BATCH[2], made.LENGTH)
        with torch.no_grad():
            wanted = made.called(model, tensors)
        feed = {name: tensor.numpy() for name, tensor in tensors.items()}
        own = ours(model, folder, feed, wanted)
        if own == "WRONG" and is_too_noisy(model, tensors, wanted):
            return {"trtbuild": "too noisy to judge", "plain": "too noisy to judge"}
        is_needed = with_plain or own != "right"
        return {"trtbuild": own, "plain": plain(model, folder, feed, wanted) if is_needed else "not tried"}


def summarize(title: str, route: str, verdicts: Iterable[dict[str, str]]) -> None:
    print(f"{title}:", dict(collections.Counter(each[route].partition(":")[0] for each in verdicts)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("types", nargs="*", metavar="TYPE", help="judged anew")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--plain-every", type=int, default=1)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    heads = made.listed()
    beside = list(heads)[:: arguments.plain_every]
    gc.set_threshold(100_000)  # an export makes millions of objects
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))  # saves a second
    # PyTorch's child stays, since its imports take as long as a tiny build.
    with child.scope(keep=True), mock.patch.object(child, "release", lambda role: None):
        for kind in arguments.types or list(heads)[arguments.start :: arguments.every]:
            if arguments.types or not (arguments.folder / f"{kind}.json").exists():
                found = judged(kind, heads[kind], kind in beside)
                (arguments.folder / f"{kind}.json").write_text(json.dumps(found))
                print(f"{kind:32}plain: {found['plain']:16}trtbuild: {found['trtbuild']}", flush=True)
    files = {kind: arguments.folder / f"{kind}.json" for kind in heads}
    verdicts = {kind: json.loads(file.read_bytes()) for kind, file in files.items() if file.exists()}
    print(f"{len(verdicts)} of {len(heads)} architectures were tried.")
    summarize("trtbuild, on all", "trtbuild", verdicts.values())
    refused = (each for each in verdicts.values() if each["trtbuild"].startswith("refused"))
    summarize("plain, on those that trtbuild refuses", "plain", refused)
    for route in ("trtbuild", "plain"):
        summarize(f"{route}, side by side", route, (verdicts[kind] for kind in beside if kind in verdicts))


if __name__ == "__main__":
    main()
