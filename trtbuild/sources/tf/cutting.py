"""Reduce a program to the part that the config asks for: its inputs, outputs and constants."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from trtbuild.errors import ConfigError, Key, ModelError, listed
from trtbuild.profiles import match_name
from trtbuild.sources.refusals import AGAIN
from trtbuild.sources.request import SourceSpec, first_line, unknown_name
from trtbuild.sources.tf import endpoints, graphdef, grappler, training, vetting
from trtbuild.sources.tf.compat import op_def_registry
from trtbuild.sources.tf.graphdef import PLACEHOLDERS, GraphDef, NodeDef, node_of, port_of
from trtbuild.sources.tf.program import Program, as_placeholders


@dataclass
class Cut:
    """`inputs` and `outputs` map the user's names to tensors of `graph`; each input is a placeholder."""

    graph: GraphDef
    inputs: dict[str, str]
    outputs: dict[str, str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def cut(program: Program, request: SourceSpec) -> Cut:
    return _Cutter(program, request).cut()


class _Cutter:
    def __init__(self, program: Program, request: SourceSpec) -> None:
        self.program, self.request, self.graph = program, request, program.graph
        self.nodes = graphdef.by_name(self.graph)
        self.notes: list[str] = []

    def cut(self) -> Cut:
        program, request = self.program, self.request
        named = self._resolve_all(request.inputs, "inputs", program.inputs)
        outputs = self._resolve_all(request.outputs, "outputs", program.outputs) or dict(program.outputs)
        fixed = {name: self._resolve(name, ("constants", name), program.inputs) for name in request.constants}
        if both := [name for name, tensor in fixed.items() if tensor in named.values()]:
            raise ConfigError(
                f"'{both[0]}' is both an input and a constant.",
                "Remove it from model.inputs, or from constants.",
                key=("constants", both[0]),
            )
        types = {tensor: self._describe(tensor) for tensor in (*named.values(), *fixed.values())}
        for name, tensor in fixed.items():
            dtype, dims = types[tensor]
            value = _constant(name, request.constants[name], dtype, dims)
            graphdef.become_constant(self._take_over(tensor, outputs), value, dtype.as_datatype_enum)
        inputs = {}
        for name, tensor in named.items():
            dtype, dims = types[tensor]
            node = graphdef.become_placeholder(self._take_over(tensor, outputs), dtype.as_datatype_enum, dims)
            inputs[name] = f"{node.name}:0"
        if not outputs:
            found = endpoints.find_outputs(self.graph, [node_of(tensor) for tensor in inputs.values()])
            outputs = {name: f"{name}:0" for name in found}
            self.notes.append(f"outputs found in the graph: {listed(found)}")
        return self._finish(inputs, outputs)

    def _finish(self, inputs: dict[str, str], outputs: dict[str, str]) -> Cut:
        self._settle_defaults(outputs)
        whole = not (self.request.inputs or self.request.outputs)
        declared = [t for t in self.program.inputs.values() if self.nodes[node_of(t)].op in PLACEHOLDERS]
        roots = [*outputs.values(), *inputs.values(), *(declared if whole else ())]
        if lost := graphdef.ancestors(self.nodes, roots) - set(self.nodes):
            raise ModelError(f"The graph is truncated or damaged: it lacks {listed(sorted(lost), 3)}.", AGAIN)
        graph = graphdef.pruned(self.graph, roots)
        vetting.require_known_operators(graph)
        if any(node.op.endswith("PartitionedCall") for node in graph.node):
            graph = graphdef.pruned(grappler.inlined(graph, roots), roots)
        graph = training.fold_branches(graph, roots, self.program.weights)
        _refuse_pipelines(graph)
        aliases = {tensor: name for name, tensor in self.program.inputs.items()}
        needed = [f"{node.name}:0" for node in graph.node if node.op in PLACEHOLDERS]
        needed.sort(key=lambda tensor: list(aliases).index(tensor) if tensor in aliases else len(aliases))
        others = {aliases.get(t, node_of(t)): t for t in needed if t not in inputs.values()}
        flags = training.find_flags(graph, inputs | others)
        if inputs and (forgotten := [name for name in others if name not in flags]):
            raise ConfigError(
                f"The outputs also depend on {listed(forgotten)}, which model.inputs does not list.",
                "Add each to model.inputs, or give it a value in constants.",
                key=("model", "inputs"),
            )
        inputs |= others
        if not inputs:
            raise ConfigError(
                "The outputs depend on no input.", "Check model.outputs and constants.", key=("model",)
            )
        nodes = graphdef.by_name(graph)
        for name in flags:
            nodes[node_of(inputs[name])].attr["shape"].shape.CopyFrom(tf.TensorShape([]).as_proto())
        # ONNX has one namespace, where a signature has two.
        outputs = {f"{name}_output" if name in inputs else name: tensor for name, tensor in outputs.items()}
        return Cut(graph, inputs, outputs, self.notes, list(flags.values()))

    def _resolve_all(self, names: list[str] | None, key: str, declared: dict[str, str]) -> dict[str, str]:
        return {name: self._resolve(name, ("model", key, i), declared) for i, name in enumerate(names or [])}

    def _resolve(self, name: str, key: Key, declared: dict[str, str]) -> str:
        if known := match_name(name, declared):
            return declared[known]
        stem, _, port = name.partition(":")
        # Inlining puts the names of the calls in front of a tensor's own.
        inner = [each for each in self.nodes if each.endswith(f"/{stem}") and "PartitionedCall" in each]
        stem = inner[0] if stem not in self.nodes and len(inner) == 1 else stem
        if (
            stem not in self.nodes
            or not (port or "0").isdecimal()
            or not _has_port(self.nodes[stem], int(port or 0))
        ):
            fed = [n for n, node in self.nodes.items() if node.op.startswith("Placeholder")]
            raise unknown_name(name, "tensor", dict.fromkeys([*declared, *fed, *self.nodes]), key)
        return f"{stem}:{int(port or 0)}"

    def _describe(self, tensor: str) -> tuple[Any, list[int | None] | None]:
        """The tensor's element type, and its sizes as far as TensorFlow can infer them."""
        node = self.nodes[node_of(tensor)]
        if node.op.startswith("Placeholder"):
            return tf.as_dtype(node.attr["dtype"].type), graphdef.declared_dims(node)
        try:
            before = as_placeholders(graphdef.pruned(self.graph, [tensor]), self.program.weights)
            found = graphdef.imported(before).get_tensor_by_name(tensor)
            return found.dtype.base_dtype, None if found.shape.rank is None else found.shape.as_list()
        except (ValueError, KeyError, tf.errors.OpError) as error:
            if dtype := _type_from_attributes(tensor, self.graph):
                return tf.as_dtype(dtype), None
            raise ModelError(
                f"The type of '{tensor}' cannot be worked out.",
                "Cut the graph at a later tensor.",
                details=[first_line(error)],
            ) from error

    def _take_over(self, tensor: str, outputs: dict[str, str]) -> NodeDef:
        """A node that stands for `tensor`, to be made into a placeholder or a constant."""
        node = self.nodes[node_of(tensor)]
        self.program.weights.pop(node.name, None)
        if not _has_port(node, 1):
            return node
        stand_in = graphdef.add_node(self.graph, self.nodes, f"{node.name}_{port_of(tensor)}")
        graphdef.rewire(self.graph, {tensor: stand_in.name})
        outputs.update({name: f"{stand_in.name}:0" for name, each in outputs.items() if each == tensor})
        return stand_in

    def _settle_defaults(self, outputs: dict[str, str]) -> None:
        """A placeholder with a default keeps that value, unless the config or a signature feeds it."""
        needed = graphdef.ancestors(self.nodes, outputs.values())
        used = [node for name, node in self.nodes.items() if name in needed]
        any_plain = any(node.op in PLACEHOLDERS for node in used)
        for node in used:
            if node.op != "PlaceholderWithDefault":
                continue
            dtype, dims = node.attr["dtype"].type, graphdef.declared_dims(node)
            declared = f"{node.name}:0" in self.program.inputs.values()
            if self.request.wanted(node.name) or (dims and (declared or not any_plain)):
                graphdef.become_placeholder(node, dtype, dims)
            else:
                graphdef.become(node, "Identity", node.input, T=dtype)
                self.notes.append(f"'{node.name}' keeps its default value")


def _has_port(node: NodeDef, port: int) -> bool:
    definition = op_def_registry.get(node.op)
    if definition is None:
        return True
    return port < sum(_count(node, argument) for argument in definition.output_arg)


def _count(node: NodeDef, argument: Any) -> int:
    if argument.number_attr:
        return int(node.attr[argument.number_attr].i)
    return len(node.attr[argument.type_list_attr].list.type) if argument.type_list_attr else 1


def _type_from_attributes(tensor: str, graph: GraphDef) -> int | None:
    """The type as a reader declares it, for a tensor whose producer TensorFlow cannot load."""
    for node in graph.node:
        definition = op_def_registry.get(node.op)
        for reference, argument in zip(node.input, definition.input_arg if definition else (), strict=False):
            if argument.type_list_attr:
                break
            if graphdef.tensor_of(reference) == tensor:
                return int(argument.type or node.attr[argument.type_attr].type) or None
            if argument.number_attr:
                break
    return None


def _constant(name: str, value: Any, dtype: Any, dims: list[int | None] | None) -> Any:
    try:
        given = np.asarray(value)
        array = given.astype(dtype.as_numpy_dtype)
        if not dtype.is_floating and dtype != tf.string and not np.array_equal(array, given):
            raise ValueError
        if dims is not None and None not in dims:
            return np.broadcast_to(array, [size or 0 for size in dims])
        tf.TensorShape(dims).assert_is_compatible_with(array.shape)
    except (ValueError, TypeError, OverflowError):
        raise ConfigError(
            f"The value of '{name}' does not fit that tensor, "
            f"which is {dtype.name} of shape {tf.TensorShape(dims)}.",
            key=("constants", name),
        ) from None
    return array


def _refuse_pipelines(graph: GraphDef) -> None:
    pipelines = {node.name for node in graph.node if endpoints.PIPELINES.fullmatch(node.op)}
    read = [r for node in graph.node for r in graphdef.data_inputs(node) if node_of(r) in pipelines]
    if read:
        raise ConfigError(
            "The graph reads its data from a queue or a dataset, not from a placeholder.",
            f"Name the tensors to feed in model.inputs. Candidates: {listed(reversed(dict.fromkeys(read)))}.",
            key=("model", "inputs"),
        )
