"""A SavedModel, read as a graph and a checkpoint: TensorFlow's loader would run its initializers."""

from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

from trtbuild.errors import ConfigError, ModelError, listed
from trtbuild.sources.request import Loaded, SourceSpec, unknown_name
from trtbuild.sources.tf import graphdef, grappler, vetting
from trtbuild.sources.tf.graph_file import parse
from trtbuild.sources.tf.loaded import LoadedGraph
from trtbuild.sources.tf.program import Program, hollow, strip_leftovers
from trtbuild.sources.tf.variables import Checkpoint

_KEY = ("model", "signature")


def load(request: SourceSpec) -> Loaded:
    saved = parse(request.path, saved_model_pb2.SavedModel())
    meta = min(saved.meta_graphs, key=lambda meta: _preference(set(meta.meta_info_def.tags)))
    program = Program(meta.graph_def)
    if name := _signature_name(meta, request):
        signature = meta.signature_def[name]
        program.inputs, program.outputs = _tensors(signature.inputs), _tensors(signature.outputs)
        program.notes.append(f"signature '{name}'")
    graph = meta.graph_def
    if request.checkpoint is not None:
        restore_op = meta.saver_def.restore_op_name
        variables = [node.name for node in graph.node if node.op in graphdef.VARIABLES]
        roots = [*variables, restore_op] if restore_op else variables
        restoring = graphdef.pruned(graph, roots)
        strip_leftovers(restoring)
        program.read_variables = Checkpoint(
            request.checkpoint, grappler.inlined(restoring, roots), restore_op
        )
    if graph.library.function and program.outputs:
        roots = [*program.inputs.values(), *program.outputs.values()]
        graph = graphdef.pruned(graph, roots)
        vetting.require_known_operators(graph)
        strip_leftovers(graph)
        graph = grappler.inlined(graph, roots)
    strip_leftovers(graph)
    program.graph = hollow(graph, program.weights)
    return LoadedGraph(program, request)


def _preference(tags: set[str]) -> tuple[bool, int]:
    return "serve" not in tags, len(tags)


def _signature_name(meta: Any, request: SourceSpec) -> str | None:
    names = sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))
    if request.signature is not None:
        if request.signature not in names:
            raise unknown_name(request.signature, "signature", names, _KEY)
        return request.signature
    if "serving_default" in names:
        return "serving_default"
    if len(names) > 1:
        raise ConfigError(
            f"The SavedModel has several signatures: {listed(names)}.",
            "Name one in model.signature.",
            key=_KEY,
        )
    if not names and meta.HasField("object_graph_def"):
        raise ModelError(
            f"The SavedModel in {request.path.parent} has no signature, so its inputs are unknown.",
            "Save it again with tf.saved_model.save(model, path, signatures=function), "
            "where the tf.function has an input_signature.",
        )
    return str(names[0]) if names else None


def _tensors(described: Any) -> dict[str, str]:
    if composite := [key for key, info in described.items() if not info.name]:
        raise ModelError(
            f"The signature has sparse or ragged tensors, which TensorRT lacks: {listed(composite)}.",
            "Export a signature that takes and returns dense tensors.",
        )
    return {key: described[key].name for key in sorted(described)}
