"""Shrink a graph that the builder fails on without saying why, by delta debugging over its nodes."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from trtbuild import child, graph, progress
from trtbuild.engine.build.building import Attempt, attempt
from trtbuild.engine.parser import fragments
from trtbuild.errors import Error
from trtbuild.graph import Node, Tensor
from trtbuild.ops import QDQ
from trtbuild.profiles import CORNERS, Profile, Range
from trtbuild.shapes.symbolic.evaluation import at
from trtbuild.walk import reach

if TYPE_CHECKING:
    from trtbuild.engine.diagnose.failed import FailedBuild
    from trtbuild.shapes import Analysis, Dim

SUBGRAPH = "failing-subgraph.onnx"
_SOURCE_POSITION = re.compile(r"\w+\.(?:cpp|h|cu):+(?:\w+::)?\d+")


def symptom(ended: Attempt | child.ChildError) -> object:
    """What must stay the same for a smaller graph to count as the same failure; None for a success."""
    if isinstance(ended, child.ChildError):
        return ended.message
    if ended.size:
        return None
    if ended.complaints:
        return ended.complaints[0].function
    first = ended.errors[0] if ended.errors else ""
    return _SOURCE_POSITION.findall(first) or re.findall(r"Error Code \d+", first)


def shrink(nodes: list[Node], smaller: Callable[[list[Node]], list[Node] | None]) -> list[Node]:
    """`smaller` is given some nodes, and returns them with those that they need if they still fail.

    It raises TimeoutError to end the search.
    """
    chunk = len(nodes) // 2
    try:
        while chunk:
            # From the end, so that what is dropped first is what follows the fault.
            for end in range(len(nodes), 0, -chunk):
                kept = smaller(nodes[: max(0, end - chunk)] + nodes[end:])
                if kept and len(kept) < len(nodes):
                    nodes = kept
                    chunk = min(chunk, len(nodes) // 2)
                    break
            else:
                chunk //= 2
    except TimeoutError:
        pass
    return nodes


def smallest_failure(
    case: FailedBuild, analysis: Analysis, ended: Attempt | child.ChildError
) -> tuple[list[Node], list[Path]]:
    """The nodes, and the files that hold them as a model with its profiles. None, if time ran out."""
    cutter = _Cutter(case, analysis)
    deadline, wanted = time.monotonic() + case.bisect_time, symptom(ended)
    tried: set[frozenset[Node]] = {frozenset(case.model.graph.nodes)}
    timed_out = False

    def smaller(some: list[Node]) -> list[Node] | None:
        nonlocal timed_out
        nodes = cutter.complete(some)
        if not nodes or frozenset(nodes) in tried:
            return None
        tried.add(frozenset(nodes))
        timed_out = True
        fails = _symptom_of(cutter, nodes, deadline) == wanted
        timed_out = False
        return nodes if fails else None

    nodes = shrink(list(case.model.graph.nodes), smaller)
    if not nodes or (timed_out and len(nodes) == len(case.model.graph.nodes)):
        return [], []
    files = cutter.write(nodes, case.work / SUBGRAPH)
    ranges = case.work / SUBGRAPH.replace(".onnx", ".profiles.json")
    ranges.write_text(json.dumps([profile.to_json() for profile in cutter.profiles(nodes)], indent=2))
    return nodes, [*files, ranges]


def _symptom_of(cutter: _Cutter, nodes: list[Node], deadline: float) -> object:
    if time.monotonic() >= deadline:
        raise TimeoutError
    case = cutter.case
    progress.step(f"bisecting: trying {len(nodes)} nodes")
    files = cutter.write(nodes, case.work / "trial.onnx")
    names = [tensor.name for tensor in graph.load(files[0]).graph.inputs]
    request = replace(
        case.request, onnx=files[0], profiles=cutter.profiles(nodes), plan=None, input_names=names
    )
    try:
        with progress.listening(lambda event: None):
            return symptom(case.backend.worker.call(attempt, request, timeout=deadline - time.monotonic()))
    except child.ChildTimeoutError:
        raise TimeoutError from None
    except child.ChildError as crash:
        return symptom(crash)
    except Error:  # the cut made a fault of its own
        return None
    finally:
        for file in files:
            file.unlink()


class _Cutter:
    """Makes a buildable model, with profiles, of some of the top graph's nodes."""

    def __init__(self, case: FailedBuild, analysis: Analysis) -> None:
        self.case, self._analysis = case, analysis
        self._top = case.model.graph

    def complete(self, some: Sequence[Node]) -> list[Node]:
        """`some`, and the producers of those tensors that cannot become inputs."""
        kept = set(
            reach(
                some,
                lambda node: [
                    x.producer for x in graph.reads(node) if x.producer and not self._can_be_input(x)
                ],
            )
        )
        return [node for node in self._top.nodes if node in kept]

    def _can_be_input(self, tensor: Tensor) -> bool:
        dtype, shape = self._analysis.dtype(tensor), self._analysis.shape(tensor)
        if dtype is None or shape is None or tensor.inputs[0].op in QDQ:
            return False
        if self._analysis.value(tensor) is not None:
            return False
        return all(dim is not None and self._analysis.bounds(dim)[1] is not None for dim in shape)

    def write(self, nodes: list[Node], path: Path) -> list[Path]:
        kept = set(nodes)
        read = {tensor for node in nodes for tensor in graph.reads(node)}
        needed = {t for node in self._top.nodes if node not in kept for t in graph.reads(node)} - read
        needed.update(self._top.outputs)
        outputs = [tensor for node in nodes for tensor in node.outputs if tensor in needed]
        inputs = map(self._describe, fragments.boundary(nodes))
        proto = fragments.outline(self.case.model, nodes, inputs, map(self._describe, outputs))
        proto.graph.initializer.extend(
            graph.tensor_proto(c, inline=False) for c in fragments.constants(nodes)
        )
        return graph.save(graph.from_proto(proto), path)

    def _describe(self, tensor: Tensor) -> onnx.ValueInfoProto:
        if not tensor.producer:
            return fragments.value_info(tensor.name, tensor.dtype, tensor.shape)
        shape = self._analysis.shape(tensor)
        dims = None if shape is None else [d if d is None or isinstance(d, int) else str(d) for d in shape]
        return fragments.value_info(tensor.name, self._analysis.dtype(tensor), dims)

    def profiles(self, nodes: list[Node]) -> list[Profile]:
        inputs = fragments.boundary(nodes)
        return [
            Profile(
                {tensor.name: self._range(tensor, profile) for tensor in inputs},
                {t.name: profile.values[t.name] for t in inputs if t.name in profile.values},
            )
            for profile in self.case.request.profiles
        ]

    def _range(self, tensor: Tensor, profile: Profile) -> Range:
        if tensor.name in profile.shapes:
            return profile.shapes[tensor.name]
        sizes = [self._sizes(dim, profile) for dim in self._analysis.shape(tensor) or ()]
        return Range(*(tuple(axis[corner] for axis in sizes) for corner in range(len(CORNERS))))

    def _sizes(self, dim: Dim, profile: Profile) -> list[int]:
        assert dim is not None
        if isinstance(dim, int):
            return [dim] * len(CORNERS)
        try:
            return sorted(at(dim, self._symbols(profile, corner)) for corner in CORNERS)
        except (KeyError, ArithmeticError):
            low, high = self._analysis.bounds(dim)
            return [low, high or low, high or low]

    def _symbols(self, profile: Profile, corner: str) -> dict[str, int]:
        return {
            name: size
            for tensor in self._top.inputs
            for name, size in zip(tensor.shape or (), profile.shapes[tensor.name].at(corner), strict=False)
            if isinstance(name, str)
        }
