"""Say why a build failed: every blocker at once, or else the smallest part of the graph that fails."""

import re
from pathlib import Path

from trtbuild import child, graph, progress, shapes
from trtbuild.engine import wording
from trtbuild.engine.build.building import Attempt
from trtbuild.engine.diagnose import advice
from trtbuild.engine.diagnose.bisecting import smallest_failure
from trtbuild.engine.diagnose.failed import FailedBuild
from trtbuild.errors import Error, MachineError, ModelError
from trtbuild.graph import Model, Node
from trtbuild.ops import operator
from trtbuild.target import Cause, Refusal

_INCONSISTENT = re.compile(r"not self-consistent|violate shape constraints")
_CARRIED_CHANGES = "inputs to IRecurrenceLayer have different shapes"
_INTERNAL = re.compile(r"Error Code (1|2|10):|Assertion .* failed|MyelinCheckException")
_FLOAT_SHAPE_INPUT = re.compile(r"[Ii]nput (.+?) is a shape tensor and must have type")
_MOST_LINES = 8


def explain(case: FailedBuild, ended: Attempt | child.ChildError, mistaken: dict[Node, Refusal]) -> Error:
    """`mistaken` has the nodes that would be built as something else."""
    progress.step("finding what stops the build")
    logged = ended.errors if isinstance(ended, Attempt) else []
    if known := _known_failure(case, logged):
        return known
    analysis = shapes.infer(case.model, case.request.profiles)
    refused = case.backend.refusals(case.model, analysis, case.request.profiles) | mistaken
    if isinstance(ended, Attempt) and not ended.complaints:
        refused = _named_in(logged, case.model) | refused
    if any(Cause.UNBOUNDED in each.cause for each in (*map(wording.refusal, logged), *refused.values())):
        explained = {node: why for node, why in refused.items() if Cause.UNBOUNDED not in why.cause}
        refused = refused | _sized_by_data(case.model, analysis) | explained
    if any(_CARRIED_CHANGES in line for line in logged):
        refused |= _loops_that_change_shape(case.model, analysis)
    blockers = advice.interface_blockers(case.model, case.backend) + _float_shape_inputs(logged)
    blockers += advice.node_blockers(case.model, case.backend, refused)
    if blockers:
        count = f"{len(blockers)} blockers" if len(blockers) > 1 else "1 blocker"
        return ModelError(
            f"{case.backend.title} cannot build this model: {count}.",
            "Clear each blocker as its line says, and build again."
            if len(blockers) > 1
            else "Clear it as its line says, and build again.",
            details=blockers,
            files=case.log,
        )
    return _unexplained(case, ended, *smallest_failure(case, analysis, ended))


def inconsistent_profile(lines: list[str]) -> ModelError:
    return ModelError(
        "TensorRT finds that a profile is not self-consistent: the model does not run at one of its corners.",
        "Make min, opt and max sizes that the model can run, with equal sizes on the axes that inputs share.",
        details=_readable(lines),
    )


def _known_failure(case: FailedBuild, logged: list[str]) -> Error | None:
    text, title, details = "\n".join(logged), case.backend.title, _readable(logged)
    if _INCONSISTENT.search(text) and _CARRIED_CHANGES not in text:
        return inconsistent_profile(logged)
    if re.search(r"OutOfMemory|out of memory|bad_alloc", text, re.IGNORECASE):
        kind = "" if case.backend.target.builds_without_gpu else "GPU or host "
        return MachineError(
            f"{title}'s builder ran out of {kind}memory.",
            "Free some, or lower engine.workspace or the profile's maximum, or use precision: fp16.",
            details=details,
        )
    limited = case.request.settings.workspace is not None
    if limited and re.search(r"workspace (limit|size)|insufficient workspace", text, re.IGNORECASE):
        return ModelError(
            f"{title} cannot build this model in a workspace of {case.request.settings.workspace:,} bytes.",
            "Raise engine.workspace or leave it out, or lower the profile's maximum.",
            details=details,
        )
    if found := re.search(r"Cannot compile for target\(s\) (.+?), because", text):
        return ModelError(
            f"The model uses a type that these GPUs lack: {found[1]}.",
            "Name only later GPUs in engine.target_gpus, or use precision: fp16.",
            details=details,
        )
    return _beyond_turing(case, text)


def _beyond_turing(case: FailedBuild, logged: str) -> Error | None:
    if not (found := re.findall(r"Cannot compile operation '(.*)' for Turing \(SM75\): (.+)", logged)):
        return None
    sources = {node.name: node.source_name for node in graph.all_nodes(case.model.graph)}
    remedy = "Leave 7.5 out of engine.target_gpus, or build on that GPU with engine.backend: tensorrt."
    if any("FP32" in why for _, why in found):
        remedy += " Or set precision: fp16, which serves unless the report has the layer as kept in FP32."
    return ModelError(
        f"{case.backend.title} cannot build this model for Turing (compute capability 7.5).",
        remedy,
        details=list(
            dict.fromkeys(f"'{sources.get(name, name)}': {wording.readable(why)}." for name, why in found)
        )[:_MOST_LINES],
        files=case.log,
    )


def _named_in(logged: list[str], model: Model) -> dict[Node, Refusal]:
    """The nodes that the builder's own explanations name. An internal assertion explains nothing."""
    found: dict[Node, Refusal] = {}
    for line in logged:
        if _INTERNAL.search(line):
            continue
        for node in graph.all_nodes(model.graph):
            # Layers are named after their nodes, at times with a suffix.
            pattern = rf"(Layer |node |\(){re.escape(node.name)}(_\w*Layer\w*)?:" if node.name in line else ""
            if pattern and re.search(pattern, line):
                found.setdefault(node, wording.refusal(line))
    return found


def _sized_by_data(model: Model, analysis: shapes.Analysis) -> dict[Node, Refusal]:
    """The nodes that take a size from computed values. A Slice is not one: its input bounds it."""
    data: set[graph.Tensor] = set(model.graph.inputs)
    found = {}
    for node in model.graph.nodes:
        if node.is_op("Shape", "Size") or data.isdisjoint(graph.reads(node)):
            continue
        data.update(node.outputs)
        record = operator(node.op)
        sizes = map(node.input, record.sizes) if record.repeats and not node.domain else ()
        if any(tensor and tensor in data and analysis.value(tensor) is None for tensor in sizes):
            found[node] = Refusal(
                "the data decides the size of its output, and TensorRT finds no upper bound on that"
            )
    return found


def _loops_that_change_shape(model: Model, analysis: shapes.Analysis) -> dict[Node, Refusal]:
    return {
        node: Refusal(
            f"it changes the shape of '{first.name}' from step to step, and TensorRT's loops keep one shape"
        )
        for node in graph.all_nodes(model.graph)
        if node.is_op("Loop")
        for first, inside in zip(node.inputs[2:], node.attrs["body"].inputs[2:], strict=True)
        if analysis.shape(first) != analysis.shape(inside)
    }


def _float_shape_inputs(logged: list[str]) -> list[str]:
    names = dict.fromkeys(found[1] for line in logged if (found := _FLOAT_SHAPE_INPUT.search(line)))
    return [
        f"The input '{name}' decides a shape, which TensorRT allows only of integers. Freeze it with"
        f" constants: {{{name}: VALUE}}."
        for name in names
    ]


def _unexplained(
    case: FailedBuild, ended: Attempt | child.ChildError, nodes: list[Node], files: list[Path]
) -> Error:
    if isinstance(ended, Attempt):
        said = [wording.parser_refusal(complaint.text).reason for complaint in ended.complaints]
        cause, details = f"{case.backend.title} cannot build this model", said or _readable(ended.errors)
    else:
        cause, details = ended.message.rstrip("."), ended.details
    if not nodes:
        remedy = "Raise engine.bisect_time to find the part at fault, or try another release or backend."
        return ModelError(f"{cause}.", remedy, details=details, files=case.log)
    total = len(case.model.graph.nodes)
    shown = nodes if len(nodes) <= _MOST_LINES else []  # a few of many would only be bystanders
    lines = advice.node_blockers(
        case.model, case.backend, dict.fromkeys(shown, Refusal("it is in the part that fails"))
    )
    return ModelError(
        f"{cause}. The smallest part found that fails in the same way has {len(nodes)} of its {total} nodes.",
        f"That part is kept as {files[0].name} beside the failure's report. Write it in another way, try"
        " another release or backend, or send the file to NVIDIA.",
        details=[*lines, *(f"TensorRT: {line}" for line in details)],
        files=[*files, *case.log],
    )


def _readable(lines: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(wording.readable, lines))))[:_MOST_LINES]
