"""One line for each blocker: the node under its source name, why it stops the build, and what to do."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from trtbuild import graph
from trtbuild.engine.parser import fragments
from trtbuild.errors import listed
from trtbuild.graph import Model, Node, Tensor, Variable
from trtbuild.ops import operator
from trtbuild.shapes import notes
from trtbuild.target import RTX, Cause, Refusal, Target, forms
from trtbuild.target.refusal import DATA_DEPENDENT
from trtbuild.walk import reach

if TYPE_CHECKING:
    from trtbuild.engine.backend import Backend

_MOST_NAMES = 50
_USE_CLASSIC = "use classic TensorRT (engine.backend: tensorrt), which has it"


def interface_blockers(model: Model, backend: Backend) -> list[str]:
    """The inputs and outputs that no engine can have."""
    lines = []
    for role, tensors in (("input", model.graph.inputs), ("output", model.graph.outputs)):
        for tensor in tensors:
            if fault := _interface_fault(tensor, backend.target):
                cut = (
                    "a later tensor with model.inputs"
                    if role == "input"
                    else "an earlier one with model.outputs"
                )
                freeze = f", or freeze it with constants: {{{tensor.name}: VALUE}}" if role == "input" else ""
                lines.append(
                    f"The {role} '{tensor.name}' {fault}. Do that part outside the engine: cut the graph at"
                    f" {cut}{freeze}."
                )
    return lines


def _interface_fault(tensor: Tensor, target: Target) -> str | None:
    if isinstance(tensor, Variable) and tensor.other_type:
        kind = str(tensor.other_type.WhichOneof("value")).removesuffix("_type")
        return f"is of type {kind}, and an engine takes and gives only tensors"
    if forms.lacks_type(target, tensor.dtype):
        return f"is a tensor of type {graph.type_name(tensor.dtype)}, which TensorRT does not have"
    if len(tensor.shape or ()) > target.most_axes:
        return f"has {len(tensor.shape or ())} axes, and TensorRT allows {target.most_axes}"
    return None


def node_blockers(model: Model, backend: Backend, refused: Mapping[Node, Refusal]) -> list[str]:
    """Nodes of one operator that fail for one reason share a line."""
    groups: dict[tuple[str, str, Refusal], list[Node]] = {}
    for node, reason in refused.items():
        groups.setdefault((node.op, node.domain, _why(node, reason, backend)), []).append(node)
    lines: list[str] = []
    last_cut = ""
    for (op, domain, why), nodes in groups.items():
        names = listed(dict.fromkeys(node.source_name for node in nodes), _MOST_NAMES)
        where = f" (domain {domain})" if domain else ""
        cut = _cut(model, nodes[0], refused)
        said = "cut the graph as above" if cut == last_cut and cut.startswith("cut") else cut
        steps, last_cut = "; or ".join([*_remedies(model, backend, nodes[0], why), said]), cut
        lines.append(f"{op} {names}{where}: {why.reason}. {steps[0].upper()}{steps[1:]}.")
    return lines


def _why(node: Node, refusal: Refusal, backend: Backend) -> Refusal:
    if operator(node.op).is_sized_by_data and not node.domain and not backend.target.has_data_dependent_sizes:
        return DATA_DEPENDENT
    is_left_to_a_plugin = not node.domain and Cause.NEEDS_PLUGIN in refusal.cause
    if Cause.NOT_IMPLEMENTED in refusal.cause or (is_left_to_a_plugin and not backend.target.ships_plugins):
        return Refusal(f"{backend.title} does not implement this operator, and no exact rewrite applied")
    layer_names = rf"^(\w+Layer )?({re.escape(node.source_name)}\w*: )+"
    return replace(refusal, reason=re.sub(layer_names, "", refusal.reason))


def _remedies(model: Model, backend: Backend, node: Node, why: Refusal) -> list[str]:
    if why.remedy:
        return [why.remedy]
    steps = []
    if (why is DATA_DEPENDENT or Cause.UNBOUNDED in why.cause) and (
        stuck := notes.read(model, notes.NOT_BOUNDED)
    ):
        steps.append(stuck if "`bounds`" in stuck else f"change the model, since {stuck}")
    if backend.name == RTX and node.is_op(*Target.only_classic_builds):
        steps.append(_USE_CLASSIC)
    if Cause.NAMESAKE in why.cause:
        steps.append("give it a name of its own and load a plugin for that (engine.plugins)")
    elif node.domain or Cause.NO_PLUGIN in why.cause:
        steps += ["load its plugin with engine.plugins", "export the model with standard operators"]
    if node.is_op("TopK") and Cause.LARGE_K in why.cause:
        steps.append("lower K")
    if node.is_op("Scatter", "ScatterElements") and Cause.MANY_INDICES in why.cause:
        steps.append("scatter in parts, each with no more indices along the axis than the data is long")
    deciding = (
        node.inputs[:1] if node.is_op("If") else node.inputs[:2] if node.is_op("Loop") else node.inputs[1:]
    )
    if (node.is_op("If", "Loop") or Cause.WANTS_CONSTANT in why.cause) and (
        free := _inputs_behind(model, deciding)
    ):
        values = ", ".join(f"{name}: VALUE" for name in free)
        steps.append(f"freeze what decides it with constants: {{{values}}}")
    return steps


def _inputs_behind(model: Model, tensors: Iterable[Tensor]) -> list[str]:
    """The model's inputs whose contents reach `tensors`, if they are few and small enough to freeze."""
    seen = set(
        reach(
            tensors,
            lambda x: graph.reads(x.producer) if x.producer and not x.producer.is_op("Shape", "Size") else (),
        )
    )
    found = [tensor for tensor in model.graph.inputs if tensor in seen]
    small = all(tensor.shape is not None and len(tensor.shape) <= 1 for tensor in found)
    return [tensor.name for tensor in found] if small and len(found) < len(model.graph.inputs) else []


def _cut(model: Model, node: Node, refused: Container[Node]) -> str:
    if node.owner is not model.graph:
        node = next(
            outer
            for outer in model.graph.nodes
            if any(node.owner in graph.all_graphs(body) for body in outer.bodies)
        )
    around = set(_refused_around(node, refused))
    stretch = [each for each in model.graph.nodes if each in around]
    before = _users_names(t for t in fragments.boundary(stretch) if t.producer)
    outside = (t for each in stretch for t in each.outputs if not set(t.outputs) <= set(stretch))
    after = _users_names(outside)
    ends = [f"before it with model.outputs: [{before}]"] * bool(before)
    ends += [f"after it with model.inputs: [{after}]"] * bool(after)
    if not ends:
        return "compute it outside the engine (model.inputs and model.outputs cut the graph)"
    return "cut the graph " + " or ".join(ends)


def _refused_around(node: Node, refused: Container[Node]) -> list[Node]:
    """`node` and the refused nodes that touch it: a cut between two of them would help nobody."""

    def touching(each: Node) -> list[Node]:
        near = [t.producer for t in each.inputs] + [reader for t in each.outputs for reader in t.outputs]
        return [n for n in near if n and n in refused and n.owner is node.owner]

    return list(itertools.islice(reach([node], touching, nearest_first=True), _MOST_NAMES))


def _users_names(tensors: Iterable[Tensor]) -> str:
    """Empty if a rewrite made one of them, since a config can name only the source's tensors."""
    names = list(dict.fromkeys(tensor.name for tensor in tensors if tensor.name))
    return "" if any(graph.source_name(name) != name for name in names) else ", ".join(names)
