"""Find every node that the real parser refuses, although it stops reading at the first.

The whole graph is tried first. If that fails, each distinct node is tried alone (see `probes`). A node that
parses, but whose layers ignore one of its inputs, counts as refused (see `ignored`).
"""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from trtbuild import child, graph
from trtbuild.engine import wording
from trtbuild.engine.parser import fragments
from trtbuild.engine.parser.ignored import ignored_inputs
from trtbuild.engine.parser.parsing import Complaint, Parsed, parse_each
from trtbuild.engine.parser.probes import Probes
from trtbuild.engine.worker import Worker
from trtbuild.graph import Model, Node
from trtbuild.target import RTX, Cause, Refusal, Target, forms

if TYPE_CHECKING:
    from trtbuild.shapes import Analysis

CRASH = Refusal("the parser crashes or hangs on it")
_SECONDS, _SECONDS_PER_NODE = 60.0, 0.01
_MOST_CRASHES = 8
_MOST_WAVES = 4
_WITH_EVERY_TYPE = Target.named(RTX, None)
_ABOUT_THE_GRAPH = re.compile(r"Input|Initializer|Model|Graph|Weights|operator\(\)")


@dataclass(frozen=True)
class _Verdict:
    """`masked`: the parser stopped in the context, before it reached the node."""

    reason: Refusal | None = None
    masked: bool = False


@dataclass
class _Batch:
    worker: Worker
    models: list[bytes] = field(default_factory=list)
    zeros: int = 0
    nodes: int = 0
    crashes: int = 0

    def add(self, proto: onnx.ModelProto, nodes: Sequence[Node]) -> None:
        self.zeros = max(self.zeros, fragments.add_hollow_weights(proto, fragments.constants(nodes)))
        self.nodes += len(nodes)
        self.models.append(proto.SerializeToString())

    def parse(self) -> list[Parsed | None]:
        """None stands for a crash."""
        if not self.models:
            return []
        with tempfile.TemporaryDirectory(prefix="trtbuild-") as folder:
            with (Path(folder) / fragments.ZEROS).open("wb") as file:
                file.truncate(self.zeros)  # sparse: it takes no room and no time
            return self._parse(self.models, Path(folder))

    def _parse(self, models: list[bytes], folder: Path) -> list[Parsed | None]:
        if self.crashes >= _MOST_CRASHES:
            return [Parsed() for _ in models]
        try:
            limit = _SECONDS + _SECONDS_PER_NODE * self.nodes
            return list(self.worker.call(parse_each, models, folder, timeout=limit))
        except child.ChildError:
            if len(models) == 1:
                self.crashes += 1
                return [None]
        half = len(models) // 2
        return self._parse(models[:half], folder) + self._parse(models[half:], folder)


def ask_parser(
    worker: Worker, model: Model, analysis: Analysis, memory: dict[Any, Any]
) -> dict[Node, Refusal]:
    """`memory` keeps answers from one call to the next."""
    whole = _parse_whole(worker, model, analysis, memory)
    if whole and not whole.complaints:
        return ignored_inputs(model, whole.wiring)
    certain = _blame(whole.complaints if whole else [], model.graph.nodes)
    refused = dict(certain)
    waiting = [node for node in graph.all_nodes(model.graph) if node not in refused]
    for _ in range(_MOST_WAVES):
        probes = Probes(model, analysis, refused, memory.setdefault("signatures", {}))
        verdicts = _probe(worker, probes, waiting, analysis, memory.setdefault("verdicts", {}))
        fresh = {node: v.reason for node, v in verdicts.items() if v.reason}
        # With a refused producer cut away, what was a constant has become an input: no fault of the reader.
        refused |= {node: why for node, why in fresh.items() if not _misses_constant(node, why, refused)}
        waiting = [node for node, verdict in verdicts.items() if verdict.masked]
        if not waiting or not fresh:
            break
    return {node: refused[node] for node in graph.all_nodes(model.graph) if node in refused}


def _misses_constant(node: Node, reason: Refusal, cut: dict[Node, Refusal]) -> bool:
    return Cause.WANTS_CONSTANT in reason.cause and any(t.producer in cut for t in node.inputs[1:])


def _parse_whole(worker: Worker, model: Model, analysis: Analysis, memory: dict[Any, Any]) -> Parsed | None:
    top = model.graph
    inputs = [fragments.value_info(t.name, t.dtype, t.shape) for t in top.inputs]
    made = [t for t in dict.fromkeys(top.outputs) if t.producer]
    outputs = [fragments.value_info(t.name, analysis.dtype(t) or t.dtype, None) for t in made]
    batch = _Batch(worker)
    batch.add(fragments.outline(model, top.nodes, inputs, outputs), top.nodes)
    key = hashlib.blake2b(batch.models[0]).digest()
    if memory.get("whole", (None,))[0] != key:  # only the last, since a wiring is as large as its graph
        memory["whole"] = key, batch.parse()[0]
    answer: Parsed | None = memory["whole"][1]
    return answer


def _blame(complaints: Sequence[Complaint], nodes: Sequence[Node]) -> dict[Node, Refusal]:
    named = {node.name: node for node in fragments.with_bodies(nodes)} if complaints else {}
    blamed: dict[Node, Refusal] = {}
    for complaint in complaints:
        node = named.get(complaint.node)
        # Without a name there is only an index, which may count the nodes of a subgraph.
        if not complaint.node and 0 <= complaint.index < len(nodes) and not nodes[complaint.index].bodies:
            node = nodes[complaint.index]
        if node:
            blamed.setdefault(node, wording.parser_refusal(complaint.text))
    return blamed


def _probe(
    worker: Worker, probes: Probes, targets: list[Node], analysis: Analysis, known: dict[int, _Verdict]
) -> dict[Node, _Verdict]:
    unknown = {probes.signatures[node]: node for node in targets if probes.signatures[node] not in known}
    batch, asked = _Batch(worker), []
    for signature, node in unknown.items():
        nodes = probes.nodes(node)
        asked.append((signature, nodes))
        batch.add(probes.outline(nodes), nodes)
    for (signature, nodes), parsed in zip(asked, batch.parse(), strict=True):
        known[signature] = _judge(probes, nodes, parsed.complaints if parsed else None, analysis)
    return {node: known[probes.signatures[node]] for node in targets}


def _judge(
    probes: Probes, nodes: list[Node], complaints: list[Complaint] | None, analysis: Analysis
) -> _Verdict:
    target = nodes[-1]
    if complaints is None:
        return _Verdict(CRASH) if probes.is_faithful(nodes) and not target.bodies else _Verdict()
    if not complaints:
        return _Verdict()
    blamed = _blame(complaints, nodes)
    reason = blamed.get(target)
    if not blamed and not target.bodies and not _ABOUT_THE_GRAPH.search(complaints[0].function):
        reason = wording.parser_refusal(complaints[0].text)  # some importers forget to name their node
    if reason is None:
        # The parser blames no node for a type that it lacks: it fails on the input or the weight.
        lacking = None if blamed else forms.missing_type(_WITH_EVERY_TYPE, target, analysis)
        return _Verdict(Refusal(lacking)) if lacking else _Verdict(masked=len(nodes) > 1)
    if reason.cause & (Cause.NOT_IMPLEMENTED | Cause.NEEDS_PLUGIN):
        return _Verdict(reason)
    if not probes.is_faithful(nodes):
        return _Verdict()
    return _Verdict(
        None if probes.has_unknown_sizes(nodes) and Cause.ABOUT_SHAPES in reason.cause else reason
    )
