"""TensorFlow 1: a frozen graph, or a graph or .meta file with a checkpoint."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from trtbuild.errors import ModelError
from trtbuild.sources.refusals import AGAIN
from trtbuild.sources.request import Loaded, SourceSpec, first_line
from trtbuild.sources.sniffing import is_text, sniff
from trtbuild.sources.tf.loaded import LoadedGraph
from trtbuild.sources.tf.program import Program, hollow, strip_leftovers
from trtbuild.sources.tf.variables import Checkpoint


def load(request: SourceSpec) -> Loaded:
    if sniff(request.path) == "meta-graph":
        meta = parse(request.path, tf.compat.v1.MetaGraphDef())
        graph, restore_op = meta.graph_def, meta.saver_def.restore_op_name
    else:
        graph, restore_op = parse(request.path, tf.compat.v1.GraphDef()), ""
    strip_leftovers(graph)
    program = Program(graph)
    program.graph = graph = hollow(graph, program.weights)
    if request.checkpoint is not None:
        program.read_variables = Checkpoint(request.checkpoint, graph, restore_op)
        program.notes.append(f"variables from the checkpoint '{Path(request.checkpoint + '.index').name}'")
    return LoadedGraph(program, request)


def parse(path: Path, proto: Any) -> Any:
    """Fill `proto` from a file in binary or text form."""
    data = path.read_bytes()
    try:
        if is_text(data[: 1 << 16]):
            text_format.Merge(data.decode("utf-8-sig"), proto, allow_unknown_field=True)
        else:
            proto.ParseFromString(data)
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise ModelError(
            f"{path} is truncated or damaged.", AGAIN, details=[first_line(error, 160)]
        ) from error
    return proto
