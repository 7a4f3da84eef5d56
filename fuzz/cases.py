"""One random model with its config, from a seed."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from fuzz.draft import Draft, Motif, Value, declared, names_read
from fuzz.motifs import MOTIFS, exports
from fuzz.running import Feed

# dynamic and static: as the profile says. fixed: the profile frees a size that the inputs fix.
# baked: the inputs leave the batch free, and nodes may not. padded: only multiples run, and `pad` is set.
_KINDS = {"dynamic": 66, "static": 10, "fixed": 10, "baked": 6, "padded": 8}
_OPSETS = (11, 12, 13, 13, 14, 17, 17, 18, 18, 19, 21, 23, 23)
_INTEGER_TYPES = ("int64", "int64", "int32", "int32", "uint8", "int8", "uint16", "uint32")
_TRIES = 60


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype
    dims: list[int | str]

    def shape(self, sizes: dict[str, int]) -> list[int]:
        return [sizes[dim] if isinstance(dim, str) else dim for dim in self.dims]

    def values(self, generator: np.random.Generator, sizes: dict[str, int], spread: float = 1) -> np.ndarray:
        """Beyond a `spread` of 1, they go further than those that `verify` draws by default."""
        if self.dtype.kind == "f":
            return (spread * generator.uniform(-1, 1, self.shape(sizes))).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        most = min(limits.max, 2**32 - 1 if spread > 1 else 50)
        return generator.integers(max(limits.min, -most), most, self.shape(sizes), endpoint=True).astype(
            self.dtype
        )


@dataclass(frozen=True)
class Case:
    """`meaning` is what the source was meant to compute, which counts where the source does not run."""

    seed: int
    kind: str
    source: onnx.ModelProto
    meaning: onnx.ModelProto
    overrules: bool
    inputs: list[Input]
    spans: dict[str, tuple[int, int, int]]
    precision: str
    release: str | None = None  # of the classic TensorRT to prepare for

    @property
    def config(self) -> dict:
        corners = [{name: span[corner] for name, span in self.spans.items()} for corner in range(3)]
        profile = {
            x.name: dict(zip(("min", "opt", "max"), map(x.shape, corners), strict=True)) for x in self.inputs
        }
        return {
            "profiles": [profile],
            "precision": self.precision,
            "pad": self.kind == "padded",
            "benchmark": False,
        } | ({"engine": {"backend": "tensorrt", "version": self.release}} if self.release else {})

    def feed(self, generator: np.random.Generator, sizes: dict[str, int], spread: float) -> Feed:
        return {x.name: x.values(generator, sizes, spread) for x in self.inputs}


def generate(seed: int, only: Sequence[Motif] = (), kind: str | None = None) -> Case:
    """With `only`, the graph is empty if none of those motifs suits its inputs."""
    dice = random.Random(seed)
    kind = kind or dice.choices(list(_KINDS), list(_KINDS.values()))[0]
    spans = _spans(dice, kind)
    inputs = _inputs(dice, kind)
    points = [{name: span[corner] for name, span in spans.items()} for corner in (1, 0, 2)]
    points += [{name: dice.randint(low, high) for name, (low, _, high) in spans.items()} for _ in range(3)]
    generator = np.random.default_rng(seed)
    given = [Value(x.name, [x.values(generator, sizes) for sizes in points]) for x in inputs]
    draft = Draft(dice, dice.choice(_OPSETS), given, kind)
    if kind == "padded":
        draft.add(exports.multiples_only)
    motifs = only or [*MOTIFS.values(), *exports.BAKED * 6 * (kind in ("fixed", "baked"))]
    wanted = len(draft.values) + (len(only) or dice.randint(1, 7))
    for motif in [dice.choice(motifs) for _ in range(_TRIES)]:
        if len(draft.values) < wanted:
            draft.add(motif)
    read = names_read(draft.meaning)
    outputs = [y for y in draft.values[len(given) :] if y.name not in read or dice.random() < 0.1]
    named = dice.random() < 0.5
    ends = [
        declared(y.name, y.dtype, [y.fixed(a) or (f"{y.name}_{a}" if named else None) for a in range(y.rank)])
        for y in outputs
    ]
    opt = points[0] if kind in ("static", "fixed") else {}
    fixed = [declared(x.name, x.dtype, [opt.get(dim, dim) for dim in x.dims]) for x in inputs]
    free = [declared(x.name, x.dtype, x.dims) for x in inputs]
    source, meaning = draft.model(draft.source, fixed, ends), draft.model(draft.meaning, free, ends)
    precision = dice.choices(["fp32", "fp16"], [9, 1])[0]
    return Case(seed, kind, source, meaning, draft.overrules, inputs, spans, precision)


def _spans(dice: random.Random, kind: str) -> dict[str, tuple[int, int, int]]:
    spans = {}
    for name in ("n", "h", "w"):
        low = dice.choice([1, 1, 2, 3] if name == "n" else [1, 2, 3, 4, 6])
        opt = low + dice.randint(0, 3)
        spans[name] = (low, opt, opt + dice.randint(1, 6))
    if kind in ("fixed", "baked"):
        batch = dice.choice([1, 1, 2, 4])
        spans["n"] = (1, batch, batch + 3)
    varying = {"static": "", "baked": "n", "fixed": dice.choice(["n", "n", "h", "w", "nw"])}.get(kind, "nhw")
    return {name: span if name in varying else (span[1],) * 3 for name, span in spans.items()}


def _inputs(dice: random.Random, kind: str) -> list[Input]:
    rank = dice.choice([1, 2, 2, 3, 3, 4, 4, 4]) if kind in ("dynamic", "static") else dice.choice([2, 3, 4])
    free = {0: "n", rank - 2: "h", rank - 1: "w"} if rank > 2 else {0: "n", 1: "w"}
    dims: list[int | str] = [
        free[axis] if axis in free and dice.random() < 0.6 else dice.choice([1, 2, 3, 4, 6])
        for axis in range(rank)
    ]
    dims[0] = "n" if kind in ("fixed", "baked") else dims[0]
    dims[-1] = "w" if kind == "padded" else dims[-1]
    inputs = [Input("x", np.dtype(np.float32), dims)]
    if kind != "padded" and dice.random() < 0.3:
        inputs.append(Input("z", np.dtype(np.float32), dims))
    if kind != "padded" and dice.random() < 0.35:
        inputs.append(Input("ids", np.dtype(dice.choice(_INTEGER_TYPES)), dims[: dice.randint(1, rank)]))
    return inputs
