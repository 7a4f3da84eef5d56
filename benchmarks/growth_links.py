"""Repeat a few nodes, written in ONNX's text syntax, into a long chain."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

CONSTANTS: dict[str, Any] = {
    **{f"n{value}": np.int64(value) for value in (0, 1, 2, 3, 17, 40)},
    **{f"v{value}": np.array([value]) for value in range(5)},
    **{f"f{value}": np.float32(value) for value in range(3)},
    "go": np.True_,
    "most": np.int64(np.iinfo(np.int64).max),
    "rest": np.array([-1]),
    "row": np.linspace(-1, 1, 4, dtype=np.float32),
    "square": np.linspace(-0.4, 0.5, 16, dtype=np.float32).reshape(4, 4),
}
_LINK_NUMBER = re.compile(r"link(\d+)/")


@dataclass(frozen=True)
class Chain:
    """`link` turns `x` into `y`, which the next link reads as its `x`. Any link may read the input, `source`.

    Even links share their constants, and odd ones have their own.
    """

    rule: str  # what the report must list for every link; empty if the chain is to be left as it is
    link: str
    constants: dict[str, Any] = field(default_factory=dict)
    shape: str = "N, 4"
    sizes: tuple[str, str, str] = ("1x4", "2x4", "8x4")
    opset: int = 17
    config: dict[str, Any] = field(default_factory=dict)
    start: str = "y = Abs(x)"  # between the input and the first link
    end: str = "y = Neg(x)"  # after the last link; `every_a` stands for each link's `a`
    functions: str = ""
    own_input: str = ""  # the shape of `extra`, an input that each link has to itself
    each: dict[str, Any] = field(default_factory=dict)  # by config key, what it says of every link
    names_nodes: bool = True  # False if the report names the rewrite once for the whole graph

    def links_for(self, nodes: int) -> int:
        return nodes // sum(len(graph.node) for graph in _graphs(_parsed(self.link)))

    def model(self, links: int) -> onnx.ModelProto:
        opsets = f'"": {self.opset}' + "".join(
            f', "{domain}": 1' for domain in ("com.microsoft", "local") if f"{domain}." in self.link
        )
        model = onnx.parser.parse_model(
            f"<ir_version: 9, opset_import: [{opsets}]> "
            f"chain (float[{self.shape}] source) => (float[] result) {{}} {self.functions}"
        )
        graph, link, end, last = model.graph, _parsed(self.link), _parsed(self.end), "first"
        graph.node.extend(_renamed(_parsed(self.start), "start/", {"x": "source", "y": last}))
        shared = CONSTANTS | self.constants
        used = {name: shared[name] for name in _read_names(link) if name in shared}
        extra = _parsed("", f"float[{self.own_input}] extra").input if self.own_input else ()
        for number in range(links):
            prefix, private = f"link{number}/", used if number % 2 else {}
            names = {name: prefix + name for name in (*_defined_names(link), *private, "extra")}
            graph.node.extend(_renamed(link, prefix, names | {"x": last}))
            graph.initializer.extend(_initializers(private, prefix))
            graph.input.extend(helper.make_value_info(prefix + each.name, each.type) for each in extra)
            last = prefix + "y"
        if end.node[0].input == ["every_a"]:
            end.node[0].input[:] = [f"link{number}/a" for number in range(links)]
        graph.node.extend(_renamed(end, "end/", {"x": last, "y": "result"}))
        read = set(_read_names(graph))
        graph.initializer.extend(_initializers({name: shared[name] for name in shared if name in read}, ""))
        return model

    def settings(self, links: int) -> dict[str, Any]:
        """The config, without the model's path."""
        corners = dict(zip(("min", "opt", "max"), self.sizes, strict=True))
        every = {
            key: {f"link{number}/{name}": value for number in range(links)}
            for key, (name, value) in self.each.items()
        }
        return self.config | {
            "model": {"outputs": [*every["outputs"], "result"]} if "outputs" in every else {},
            "profiles": [{"source": corners} | every.get("profiles", {})],
            "constants": every.get("constants", {}),
        }

    def fired_throughout(self, rewrites: list[dict[str, Any]], links: int) -> bool:
        """`rewrites` is the report's list."""
        if not self.rule:
            return not rewrites
        entries = [entry for entry in rewrites if entry["pass"] == self.rule]
        reached = {found[1] for x in entries for name in x["nodes"] if (found := _LINK_NUMBER.match(name))}
        return len(reached) == links if self.names_nodes else bool(entries)


def _parsed(nodes: str, inputs: str = "") -> onnx.GraphProto:
    return onnx.parser.parse_graph(f"link ({inputs}) => () {{ {nodes} }}")


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _read_names(graph: onnx.GraphProto) -> Iterator[str]:
    return (name for each in _graphs(graph) for node in each.node for name in node.input)


def _defined_names(graph: onnx.GraphProto) -> Iterator[str]:
    for each in _graphs(graph):
        yield from (tensor.name for tensor in each.input)
        yield from (name for node in each.node for name in node.output)


def _renamed(link: onnx.GraphProto, prefix: str, names: dict[str, str]) -> Iterable[onnx.NodeProto]:
    copy = onnx.GraphProto()
    copy.CopyFrom(link)
    for graph in _graphs(copy):
        for tensor in (*graph.input, *graph.output):
            tensor.name = names.get(tensor.name, tensor.name)
        for node in graph.node:
            node.name = f"{prefix}{node.op_type}_{node.output[0]}"
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
    return copy.node


def _initializers(values: dict[str, Any], prefix: str) -> list[onnx.TensorProto]:
    return [numpy_helper.from_array(np.asarray(value), prefix + name) for name, value in values.items()]
