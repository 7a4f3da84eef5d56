"""graphsurgeon's graph, with identity for equality and with weights that can stay on disk.

graphsurgeon compares nodes and tensors by content, which makes them unhashable, slow to unlink, and easy
to confuse. These subclasses compare by identity. A `Constant` is immutable and belongs to no one graph.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import onnx
import onnx_graphsurgeon as gs

from trtbuild.graph.links import Inputs, Readers, outputs_of
from trtbuild.graph.weights import Array, DType, Stored

DeclaredShape = Sequence[int | str | None]
_DERIVED_SUFFIX = re.compile(r"~\d+$")


class _ByIdentity:
    __eq__ = object.__eq__
    __hash__ = object.__hash__


class _Linked(_ByIdentity):
    """Its lists of producers and readers follow the nodes' own lists, which are the ones to edit."""

    name: str
    inputs: list["Node"]
    outputs: list["Node"]

    @property
    def producer(self) -> "Node | None":
        return self.inputs[0] if self.inputs else None

    @property
    def consumers(self) -> list["Node"]:
        """The nodes that read this tensor, in any graph. Being a graph's output does not show here."""
        return list(dict.fromkeys(self.outputs))


class Variable(_Linked, gs.Variable):  # type: ignore[misc]
    """`dtype` and `shape` are what the file declares; `other_type` is set for sequences, maps, optionals."""

    dtype: DType | None
    shape: DeclaredShape | None
    other_type: onnx.TypeProto | None

    def __init__(self, name: str, dtype: DType | None = None, shape: DeclaredShape | None = None) -> None:
        self.__dict__.update(
            inputs=[], outputs=Readers(), name=name, dtype=dtype, shape=shape, other_type=None
        )


class Constant(_Linked, gs.Constant):  # type: ignore[misc]
    def __init__(self, name: str, values: Array | Stored) -> None:
        self.__dict__.update(
            inputs=[], outputs=Readers(), name=name, _values=values, data_location=None, _export_dtype=None
        )

    @property
    def values(self) -> Array:
        """Reads a stored weight from disk each time, so look at `shape` and `dtype` first."""
        held: Array | Stored = self._values
        return held.read() if isinstance(held, Stored) else held

    @property
    def stored(self) -> Stored | None:
        return self._values if isinstance(self._values, Stored) else None

    @property
    def dtype(self) -> DType:
        dtype: DType = self._values.dtype
        return dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._values.shape)

    @property
    def size(self) -> int:
        return int(self._values.size)


Tensor = Variable | Constant


class Node(_ByIdentity, gs.Node):  # type: ignore[misc]
    """An optional input or output that is left out is a `Variable` with an empty name."""

    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Variable]
    owner: "Graph"
    extras: onnx.NodeProto | None  # doc string, metadata and overload

    def __init__(
        self,
        owner: "Graph",
        op: str,
        name: str,
        inputs: Iterable[Tensor] = (),
        outputs: Iterable[Variable] = (),
        attrs: dict[str, Any] | None = None,
        domain: str = "",
    ) -> None:
        self.__dict__.update(op=op, name=name, domain=domain, attrs=attrs or {}, owner=owner, extras=None)
        self.__dict__.update(
            inputs=Inputs(self, list(inputs)),
            outputs=outputs_of(self, list(outputs)),
        )
        owner.nodes.append(self)

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index].name else None

    def output(self, index: int) -> Variable | None:
        return self.outputs[index] if index < len(self.outputs) and self.outputs[index].name else None

    def replace_input(self, old: Tensor, new: Tensor) -> None:
        """Read `new` wherever `old` is read."""
        cast(Inputs, self.inputs).replace(old, new)

    def is_op(self, *ops: str) -> bool:
        """Whether this is one of the standard operators `ops`."""
        return self.op in ops and not self.domain

    @property
    def bodies(self) -> list["Graph"]:
        return [value for value in self.attrs.values() if isinstance(value, Graph)]

    @property
    def source_name(self) -> str:
        return source_name(self.name)

    @property
    def label(self) -> str:
        return f"{self.op} '{self.source_name}'"


class Graph(_ByIdentity, gs.Graph):  # type: ignore[misc]
    name: str
    doc_string: str
    nodes: list[Node]
    inputs: list[Variable]
    outputs: list[Tensor]

    def __init__(self, name: str = "graph") -> None:
        super().__init__(name=name)


@dataclass(eq=False)
class Model:
    """`header` is the file's ModelProto without its graph and opsets: metadata and local functions."""

    graph: Graph
    opsets: dict[str, int]
    header: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    names: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)  # what a lenient load put up with
    overridable: list[str] = field(default_factory=list)  # initializers that the file also lists as inputs
    _derived: int = 0

    @property
    def opset(self) -> int:
        return self.opsets[""]

    def fresh_name(self, origin: str) -> str:
        """An unused name, from which `source_name` recovers `origin`."""
        stem = source_name(origin)
        while True:
            self._derived += 1
            if (name := f"{stem}~{self._derived}") not in self.names:
                self.names.add(name)
                return name


def source_name(name: str) -> str:
    """The name in the user's model of the node or tensor that `name` was derived from."""
    return _DERIVED_SUFFIX.sub("", name)
