"""Cut a failing case down to the few nodes that make it fail."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import onnx

from fuzz.cases import Case
from fuzz.draft import declared, graphs, names_read
from fuzz.running import FailsError, Session


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    while smaller := next(filter(fails, _smaller(case)), None):
        case = smaller
    return case


def _smaller(case: Case) -> Iterator[Case]:
    """End at an earlier tensor, or let a node's readers take an earlier tensor in its place."""
    shared = {name for node in case.meaning.graph.node for name in node.output}
    made = [name for node in case.source.graph.node for name in node.output if name in shared]
    outputs = [y.name for y in case.source.graph.output]
    edits = [([name], {}) for name in made if [name] != outputs]
    for node in (node for node in case.source.graph.node if node in case.meaning.graph.node):
        earlier = dict.fromkeys([*(x.name for x in case.inputs), *node.input[:2]])
        edits += [
            (outputs, {node.output[0]: other}) for other in earlier if other and node.output[0] not in outputs
        ]
    for ends, replaced in edits:
        smaller = _edited(case, ends, replaced)
        if smaller and len(smaller.source.graph.node) + len(ends) < len(case.source.graph.node) + len(
            outputs
        ):
            yield smaller


def _edited(case: Case, ends: list[str], replaced: dict[str, str]) -> Case | None:
    source, meaning = (_pruned(model, ends, replaced) for model in (case.source, case.meaning))
    generator = np.random.default_rng(0)
    try:
        session = Session(meaning)
        runs = [
            session(case.feed(generator, {name: span[corner] for name, span in case.spans.items()}, 1))
            for corner in range(3)
        ]
    except FailsError:
        return None
    for model in (source, meaning):
        for output in model.graph.output:
            arrays = [run[output.name] for run in runs]
            if not all(isinstance(array, np.ndarray) and array.ndim == arrays[0].ndim for array in arrays):
                return None
            output.CopyFrom(declared(output.name, arrays[0].dtype, [None] * arrays[0].ndim))
    return replace(case, source=source, meaning=meaning)


def _pruned(whole: onnx.ModelProto, ends: list[str], replaced: dict[str, str]) -> onnx.ModelProto:
    model = onnx.ModelProto.FromString(whole.SerializeToString())
    for node in (node for each in graphs(model.graph) for node in each.node):
        node.input[:] = [replaced.get(name, name) for name in node.input]
    needed, kept = set(ends), []
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed |= names_read([node])
    weights = [each for each in model.graph.initializer if each.name in needed]
    outputs = [onnx.ValueInfoProto(name=name) for name in ends]
    model.graph.CopyFrom(onnx.helper.make_graph(kept[::-1], "fuzzed", model.graph.input, outputs, weights))
    return model
