"""A TensorFlow program in the child: convert it, and run it as the reference."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from trtbuild import graph as onnx_graph
from trtbuild import progress
from trtbuild.errors import ConfigError, ModelError, listed
from trtbuild.graph import Array
from trtbuild.profiles import spell
from trtbuild.sources.naming import set_interface
from trtbuild.sources.request import Conversion, Feed, SourceSpec, first_line
from trtbuild.sources.tf import cutting, freezing, graphdef, vetting
from trtbuild.sources.tf.graphdef import GraphDef, node_of
from trtbuild.sources.tf.program import Program, as_placeholders

_RANKS_TO_TRY = (2, 4, 3, 5, 1)


class LoadedGraph:
    def __init__(self, program: Program, request: SourceSpec) -> None:
        self.program, self.request, self.title = program, request, program.framework
        self.cut = cut = cutting.cut(program, request)
        self.built = self._with_ranks()
        vetting.require_numeric_inputs(cut.graph, self.built, cut.inputs, list(cut.outputs.values()))
        self._require_numeric_outputs()
        if not request.trust_code:
            vetting.require_harmless(cut.graph, request.name)
        self.variables = self._read_variables()

    def _with_ranks(self) -> Any:
        """Give every input a rank, and import the graph."""
        nodes = graphdef.by_name(self.cut.graph)
        unranked = {n: nodes[node_of(t)] for n, t in self.cut.inputs.items()}
        unranked = {name: node for name, node in unranked.items() if graphdef.declared_dims(node) is None}
        guessed = [name for name in unranked if not self.request.wanted(name)]
        for rank in _RANKS_TO_TRY if guessed else [0]:
            for name, node in unranked.items():
                wanted = self.request.wanted(name)
                dims = [None, *wanted.dims[1:]][: len(wanted.dims)] if wanted else [None] * rank
                graphdef.become_placeholder(node, node.attr["dtype"].type, dims)
            try:
                built = graphdef.imported(as_placeholders(self.cut.graph, self.program.weights))
            except (ValueError, TypeError, tf.errors.OpError) as error:
                cause = first_line(error).partition(" for '{{node")[0]
                continue
            if guessed:
                self.cut.warnings.append(
                    f"The model gives no rank for {listed(guessed)}; {rank} is a guess. A profile settles it."
                )
            return built
        if given := next(filter(None, map(self.request.wanted, unranked)), None):
            raise ConfigError("The profile's shapes do not fit the model.", details=[cause], key=given.key)
        raise ModelError("TensorFlow cannot load the graph.", "Export the model again.", details=[cause])

    def _require_numeric_outputs(self) -> None:
        types = {name: self.built.get_tensor_by_name(t).dtype for name, t in self.cut.outputs.items()}
        numeric = [name for name, dtype in types.items() if dtype not in (tf.string, tf.variant, tf.resource)]
        if others := [name for name in types if name not in numeric]:
            raise ModelError(
                f"The output {listed(others)} is a {types[others[0]].name}, not a number.",
                f"Set model.outputs: [{', '.join(numeric)}]"
                if numeric
                else "Cut before it with model.outputs.",
            )
        ends = self.cut.inputs | self.cut.outputs
        if paired := [name for name, t in ends.items() if self.built.get_tensor_by_name(t).dtype.is_complex]:
            raise ModelError(
                f"{listed(paired)} is complex, and the inputs and outputs of an engine are real.",
                "Complex numbers inside the model build: join an input's parts with tf.complex, "
                "and return tf.math.real and tf.math.imag, or tf.abs.",
            )

    def _read_variables(self) -> dict[str, Array]:
        names = [node.name for node in self.cut.graph.node if node.op in graphdef.VARIABLES]
        if not names:
            return {}
        if self.program.read_variables is None:
            raise ModelError(
                f"{self.request.name} is not frozen: it has variables ({listed(names, 2)}), "
                "and no checkpoint lies beside it.",
                "Name the checkpoint in model.checkpoint.",
            )
        return self.program.read_variables(names)

    def convert(self, target: Path) -> Conversion:
        from trtbuild.sources.tf import exporting

        opset = self.request.opset or exporting.DEFAULT_OPSET
        if opset not in exporting.OPSETS:
            raise ConfigError(
                f"{exporting.CONVERTER} writes opsets up to {exporting.OPSETS[-1]}, not {opset}.",
                key=("model", "opset"),
            )
        progress.step(f"converting with {exporting.CONVERTER}")
        try:
            model, warnings = self._export(self._copy(), opset)
        except ModelError:
            # Some operators convert only where sizes are known.
            if not self._fix_sizes(graph := self._copy()):
                raise
            model, warnings = self._export(graph, opset)
        onnx_graph.save(self._described(model), target)
        cut, program = self.cut, self.program
        return Conversion(
            exporting.CONVERTER,
            model.opset,
            list(cut.inputs),
            list(cut.outputs),
            program.notes + cut.notes,
            program.warnings + cut.warnings + warnings,
        )

    def _copy(self) -> GraphDef:
        return graphdef.pruned(self.cut.graph, [*self.cut.inputs.values(), *self.cut.outputs.values()])

    def _export(self, graph: GraphDef, opset: int) -> tuple[onnx_graph.Model, list[str]]:
        from trtbuild.sources.tf import exporting

        nodes, inputs, outputs = graphdef.by_name(graph), list(self.cut.inputs.values()), []
        for tensor in self.cut.outputs.values():  # tf2onnx needs a node of its own for each
            dtype = self.built.get_tensor_by_name(tensor).dtype.base_dtype.as_datatype_enum
            node = graphdef.add_node(graph, nodes, f"{node_of(tensor)}/output")
            outputs.append(graphdef.become(node, "Identity", [tensor], T=dtype).name + ":0")
        roots = inputs + outputs
        frozen = freezing.freeze(graph, roots, self.program.weights, self.variables)
        return exporting.export(frozen, inputs, outputs, opset), frozen.warnings

    def _fix_sizes(self, graph: GraphDef) -> bool:
        """Write the sizes that the profiles fix onto the placeholders, and say whether there were any."""
        nodes, changed = graphdef.by_name(graph), False
        for name, tensor in self.cut.inputs.items():
            node, wanted = nodes[node_of(tensor)], self.request.wanted(name)
            dims = graphdef.declared_dims(node) or []
            if wanted and len(wanted.dims) == len(dims):
                fixed = [size if own is None else own for own, size in zip(dims, wanted.dims, strict=True)]
                graphdef.become_placeholder(node, node.attr["dtype"].type, fixed)
                changed |= fixed != dims
        return changed

    def _described(self, model: onnx_graph.Model) -> onnx_graph.Model:
        """Use the user's names, and what TensorFlow and Keras know of the outputs: tf2onnx loses sizes."""
        fed = {tensor.name: tensor for tensor in model.graph.inputs}
        inputs = {name: fed[tensor] for name, tensor in self.cut.inputs.items() if tensor in fed}
        set_interface(model, inputs, dict(zip(self.cut.outputs, model.graph.outputs, strict=True)))
        for variable in (*model.graph.inputs, *model.graph.outputs):
            assert isinstance(variable, onnx_graph.Variable)
            tensor = (self.cut.inputs | self.cut.outputs)[variable.name]
            known = self.built.get_tensor_by_name(tensor).shape
            if known.is_compatible_with(declared := self.program.output_dims.get(tensor)):
                known = known.merge_with(declared)
            written = variable.shape and [size if isinstance(size, int) else None for size in variable.shape]
            if variable.name in inputs or known.rank is None:
                variable.shape = written
            else:
                variable.shape = known.as_list()
        return model

    @cached_property
    def _session(self) -> Any:
        """The graph as it was saved, with its variables restored."""
        session, feed, assignments = graphdef.session(self.built), {}, []
        with self.built.as_default():
            for name, value in self.variables.items():
                variable = self.built.get_tensor_by_name(f"{name}:0")
                holder = tf.compat.v1.placeholder(tf.as_dtype(np.asarray(value).dtype))
                feed[holder] = value
                if variable.dtype == tf.resource:
                    assignments.append(tf.raw_ops.AssignVariableOp(resource=variable, value=holder))
                else:
                    assignments.append(tf.raw_ops.Assign(ref=variable, value=holder, validate_shape=False).op)
        session.run(assignments, feed)
        return session

    def run(self, feed: Feed) -> Feed:
        cut, program = self.cut, self.program
        own = {tensor: name for name, tensor in (*program.inputs.items(), *program.outputs.items())}
        whole = set(cut.inputs.values()) == set(program.inputs.values())
        try:
            if program.native and whole and set(cut.outputs.values()) <= set(program.outputs.values()):
                results = program.native({own[tensor]: feed[name] for name, tensor in cut.inputs.items()})
                return {name: results[own[tensor]] for name, tensor in cut.outputs.items()}
            fed = {
                f"{node.name}:0": program.weights[node.name]
                for node in cut.graph.node
                if node.name in program.weights
            }
            fed |= {tensor: feed[name] for name, tensor in cut.inputs.items() if name in feed}
            return {name: np.asarray(value) for name, value in self._session.run(cut.outputs, fed).items()}
        except tf.errors.ResourceExhaustedError:
            raise MemoryError from None
        except (ValueError, TypeError, tf.errors.OpError) as error:
            shapes = ", ".join(f"{name}={spell(np.shape(value))}" for name, value in feed.items())
            raise ModelError(
                f"{self.title} cannot run the model at {shapes}.", details=[_cause(error)]
            ) from error


def _cause(error: Exception) -> str:
    """TensorFlow puts a stack trace first, and the reason just before the node's name."""
    parts = re.split(r"\[\[(?:{{function_node .*?}})?{{node (.*?)}}", getattr(error, "message", str(error)))
    lines = [line.strip() for line in parts[0].splitlines() if line.strip()]
    return f"at '{parts[1]}': {lines[-1][:300]}" if parts[1:] and lines else first_line(error)
