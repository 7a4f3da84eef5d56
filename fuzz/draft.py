"""A graph under construction. Each piece is run at a few sizes as it is added, so the whole is valid."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzz.running import FailsError, Session

_LARGEST_VALUE, _MOST_ELEMENTS, _HIGHEST_RANK = 1e4, 20_000, 5


class UnsuitedError(Exception):
    """The graph has nothing that this motif could start from."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, with what it holds at each of the trial sizes. The first is the profile's opt."""

    name: str
    arrays: Sequence[np.ndarray]

    def __str__(self) -> str:
        return self.name

    @property
    def dtype(self) -> np.dtype:
        return self.arrays[0].dtype

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    def sizes(self, axis: int) -> tuple[int, ...]:
        return tuple(array.shape[axis] for array in self.arrays)

    def fixed(self, axis: int) -> int | None:
        return self.sizes(axis)[0] if len(set(self.sizes(axis))) == 1 else None


@dataclass(frozen=True)
class Written:
    """A source that is not what its author meant. With `overrules`, the meaning wins where both run."""

    source: str
    meaning: str
    overrules: bool = False


Motif = Callable[["Draft"], str | Written]


class Draft:
    """A motif returns nodes in ONNX's text syntax. Its results are the tensors whose names start with y."""

    def __init__(self, dice: random.Random, opset: int, inputs: list[Value], kind: str) -> None:
        self.dice, self.opset, self.kind, self.values = dice, opset, kind, list(inputs)
        self.generator = np.random.default_rng(dice.getrandbits(32))
        self.constants: dict[str, np.ndarray] = {}
        self.source: list[onnx.NodeProto] = []
        self.meaning: list[onnx.NodeProto] = []
        self.overrules = False

    def pick(
        self, ranks: range = range(1, 6), kinds: str = "f", where: Callable[[Value], object] = bool
    ) -> Value:
        """Recent tensors are likelier, which makes chains."""
        found = [x for x in self.values if x.rank in ranks and x.dtype.kind in kinds and where(x)]
        found = [x for x in found if x.dtype.kind != "f" or x.dtype == np.float32]
        if not found:
            raise UnsuitedError
        return self.dice.choices(found, [2.0**index for index in range(len(found))])[0]

    def like(self, x: Value) -> Value:
        shapes = [array.shape for array in x.arrays]
        alike = [
            z for z in self.values if z.dtype == x.dtype and [array.shape for array in z.arrays] == shapes
        ]
        return self.dice.choice(alike)

    def one(self, *options):
        return self.dice.choice(options)

    def axis(self, x: Value) -> int:
        return self.dice.randrange(-x.rank, x.rank)

    def c(self, values, dtype=None) -> str:
        """A constant's name. Python's floats are float32."""
        array = np.asarray(values, dtype)
        array = array.astype(np.float32) if dtype is None and array.dtype == np.float64 else array
        self.constants[name := f"k{len(self.constants)}"] = array
        return name

    def weights(self, *shape: int, low: float = -1.0) -> str:
        return self.c(self.generator.uniform(low, 1, shape))

    def over(self, op: str, x: object, axes: Sequence[int], attributes: str = "") -> str:
        """Squeeze, Unsqueeze or a reduction, as the opset spells it."""
        if self.opset >= (13 if op in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
            return f"{op}{f'<{attributes}>' if attributes else ''}({x}, {self.c(list(axes))})"
        return f"{op}<{', '.join(filter(None, [f'axes={list(axes)}', attributes]))}>({x})"

    def size(self, name: str, x: Value, axis: int) -> str:
        """Nodes that make `name` the size of an axis, as a scalar."""
        return f"{name}_all = Shape({x}) {name} = Gather({name}_all, {self.c(axis)})"

    def add(self, motif: Motif) -> bool:
        """Whether the motif fitted."""
        try:
            made = motif(self)
            made = made if isinstance(made, Written) else Written(made, made)
            prefix = f"t{len(self.meaning)}_"
            source, meaning = (self._nodes(text, prefix) for text in (made.source, made.meaning))
            names = [name for node in meaning for name in node.output if name.startswith(f"{prefix}y")]
            results = self._run(meaning, names)
        except (UnsuitedError, FailsError):
            return False
        if not all(map(_is_tame, results)):
            return False
        self.source += source
        self.meaning += meaning
        self.values += results
        self.overrules |= made.overrules
        return True

    def _nodes(self, text: str, prefix: str) -> list[onnx.NodeProto]:
        graph = onnx.parser.parse_graph(f"g () => () {{ {text} }}")
        known = {"", *self.constants, *(value.name for value in self.values)}
        for each in graphs(graph):
            for end in (*each.input, *each.output):
                end.name = end.name if end.name in known else prefix + end.name
            for node in each.node:
                node.input[:] = [name if name in known else prefix + name for name in node.input]
                node.output[:] = [name if name in known else prefix + name for name in node.output]
        return list(graph.node)

    def _run(self, nodes: list[onnx.NodeProto], names: list[str]) -> list[Value]:
        read = names_read(nodes)
        given = [x for x in self.values if x.name in read]
        inputs = [declared(x.name, x.dtype, [None] * x.rank) for x in given]
        session = Session(self.model(nodes, inputs, [onnx.ValueInfoProto(name=name) for name in names]))
        runs = [
            session({x.name: x.arrays[point] for x in given}) for point in range(len(self.values[0].arrays))
        ]
        return [Value(name, [run[name] for run in runs]) for name in names]

    def model(self, nodes, inputs, outputs) -> onnx.ModelProto:
        read = names_read(nodes)
        weights = [
            numpy_helper.from_array(array, name) for name, array in self.constants.items() if name in read
        ]
        opsets = [("", self.opset), *((domain, 1) for domain in {node.domain for node in nodes} - {""})]
        return helper.make_model(
            helper.make_graph(nodes, "fuzzed", inputs, outputs, weights),
            ir_version=10,
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets],
        )


def declared(name: str, dtype: np.dtype, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def names_read(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    return {name for each in graphs(onnx.GraphProto(node=nodes)) for node in each.node for name in node.input}


def _is_tame(value: Value) -> bool:
    """One rank, never empty, and no NaN or huge float, which would prove nothing."""
    return value.rank <= _HIGHEST_RANK and all(
        array.ndim == value.rank
        and 0 < array.size <= _MOST_ELEMENTS
        and (array.dtype.kind != "f" or np.abs(array).max() <= _LARGEST_VALUE)
        for array in value.arrays
    )
