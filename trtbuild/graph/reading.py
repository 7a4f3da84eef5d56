"""Read an ONNX file, leaving its large weights on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import onnx
from google.protobuf.message import DecodeError

from trtbuild import files, wire
from trtbuild.errors import ModelError
from trtbuild.graph.importing import from_proto
from trtbuild.graph.ir import Model
from trtbuild.graph.weights import LARGE_BYTES, byte_size, numpy_type, point_at

_EXPORT_AGAIN = "Copy, download or export the model again."


def load(path: Path, *, lenient: bool = False) -> Model:
    """With `lenient`, a broken graph or a missing weight file is listed in `Model.faults`, not raised."""
    proto, faults = _read(path)
    model = from_proto(proto, lenient=lenient or bool(faults))
    model.faults[:0] = faults
    if faults and not lenient:
        raise ModelError(
            f"The external weights of {path.name} cannot be read.",
            "Keep the weight files in the model's folder, under the names that they were exported with.",
            details=faults[:10],
        )
    return model


def weight_files(path: Path) -> list[Path]:
    """The other files that hold this model's weights."""
    named = {Path(_entries(tensor)["location"]) for tensor in _external_tensors(_read(path)[0])}
    return sorted(file for file in named - {path.absolute()} if file.is_file())


def _read(path: Path) -> tuple[onnx.ModelProto, list[str]]:
    """The model with each large or external weight as a reference to an absolute path."""
    try:
        with path.open("rb") as file:
            proto, spans = _parse_around_weights(file, path.stat().st_size)
    except (wire.MalformedError, DecodeError, UnicodeDecodeError):
        raise ModelError(f"{path} is cut short or is not an ONNX model.", _EXPORT_AGAIN) from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from error
    if not proto.graph.output:
        raise ModelError(f"{path} holds no ONNX graph with outputs.", _EXPORT_AGAIN)
    faults = [_anchor(tensor, path.absolute()) for tensor in _external_tensors(proto)]
    for index, span in spans.items():
        point_at(proto.graph.initializer[index], str(path.absolute()), span.payload, span.end - span.payload)
    return proto, list(dict.fromkeys(filter(None, faults)))


def _parse_around_weights(file: IO[bytes], size: int) -> tuple[onnx.ModelProto, dict[int, wire.Field]]:
    proto = onnx.ModelProto()
    spans: dict[int, wire.Field] = {}
    for part in wire.fields(file, 0, size):
        if part.number != wire.MODEL_GRAPH or not part.delimited:
            proto.MergeFromString(wire.read(file, part.start, part.end))
            continue
        parsed_to = part.payload
        for item in wire.fields(file, part.payload, part.end):
            if item.number != wire.GRAPH_INITIALIZER or item.end - item.payload <= LARGE_BYTES:
                continue
            inner = wire.fields(file, item.payload, item.end)
            raw = next((f for f in inner if f.number == wire.TENSOR_RAW_DATA and f.delimited), None)
            if raw:
                proto.graph.MergeFromString(wire.read(file, parsed_to, item.start))
                rest = wire.read(file, item.payload, raw.start) + wire.read(file, raw.end, item.end)
                spans[len(proto.graph.initializer)] = raw
                proto.graph.initializer.add().MergeFromString(rest)
                parsed_to = item.end
        proto.graph.MergeFromString(wire.read(file, parsed_to, part.end))
    return proto, spans


def _external_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [proto.graph]
    attributes = [a for f in proto.functions for node in f.node for a in node.attribute]
    attributes += [a for f in proto.functions for a in f.attribute_proto]
    while graphs or attributes:
        if graphs:
            graph = graphs.pop()
            attributes += [attribute for node in graph.node for attribute in node.attribute]
            tensors, sparse = list(graph.initializer), list(graph.sparse_initializer)
        else:
            attribute = attributes.pop()
            if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.STRING):
                continue
            graphs += [attribute.g, *attribute.graphs]
            tensors = [attribute.t, *attribute.tensors]
            sparse = [attribute.sparse_tensor, *attribute.sparse_tensors]
        tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
        yield from (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _anchor(tensor: onnx.TensorProto, model: Path) -> str | None:
    """Make the tensor's location absolute, and say what is wrong with it."""
    entries = _entries(tensor)
    location, offset = entries.get("location", "").replace("\0", ""), entries.get("offset", "0")
    length = byte_size(numpy_type(tensor.data_type), tuple(tensor.dims))
    target = model.parent / location
    point_at(tensor, str(target), int(offset) if offset.isdecimal() else 0, length)
    if not offset.isdecimal() or entries.get("length", str(length)) != str(length):
        return f"'{tensor.name}' has an offset or length in '{location}' that does not fit its shape"
    if not _stays_inside(target, model):
        point_at(tensor, str(model.parent), 0, length)  # not even a lenient load may read it
        return f"'{location}' is outside the model's folder, which is not allowed"
    if not target.is_file():
        return f"'{location}' is missing from {model.parent}"
    if target.stat().st_size < int(offset) + length:
        return f"'{location}' is cut short"
    return None


def _stays_inside(target: Path, model: Path) -> bool:
    # A hub's cache makes the model and its weights links into one store: that store is its folder too.
    folders = (files.real(model.parent), files.real(model).parent)
    return any(files.real(target).is_relative_to(folder) for folder in folders)
