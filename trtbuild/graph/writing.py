"""Write an ONNX file, streaming its large weights instead of holding them."""

from pathlib import Path
from typing import IO

import numpy as np
import onnx

from trtbuild import wire
from trtbuild.graph.exporting import tensor_header, tensor_proto, without_weights
from trtbuild.graph.ir import Constant, Model
from trtbuild.graph.walk import all_constants
from trtbuild.graph.weights import LARGE_BYTES, byte_size, point_at

ONE_FILE_BYTES = (1 << 31) - (1 << 24)  # protobuf's limit, less room for the weights' headers
_ALIGNMENT = 4096


def save(model: Model, path: Path, *, one_file_bytes: int = ONE_FILE_BYTES) -> list[Path]:
    """Write `path`, and `path.data` if the weights need it. Neither may be a file that `model` reads."""
    proto = without_weights(model)
    large = []
    for constant in all_constants(model.graph):
        if _length(constant) > LARGE_BYTES and constant.dtype.kind != "O":
            large.append(constant)
        else:
            proto.graph.initializer.append(tensor_proto(constant))
    if proto.ByteSize() + sum(map(_length, large)) <= one_file_bytes:
        _write_one_file(proto, large, path)
        return [path]
    data = path.with_name(path.name + ".data")
    with data.open("wb") as file:
        for constant in large:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            reference = tensor_header(constant)
            point_at(reference, data.name, file.tell(), _length(constant))
            proto.graph.initializer.append(reference)
            _write_values(constant, file)
    path.write_bytes(proto.SerializeToString())
    return [path, data]


def _write_one_file(proto: onnx.ModelProto, large: list[Constant], path: Path) -> None:
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    heads = []
    for constant in large:
        head = tensor_header(constant).SerializeToString() + wire.prefix(
            wire.TENSOR_RAW_DATA, _length(constant)
        )
        heads.append(wire.prefix(wire.GRAPH_INITIALIZER, len(head) + _length(constant)) + head)
    total = len(graph) + sum(map(len, heads)) + sum(map(_length, large))
    with path.open("wb") as file:
        file.write(proto.SerializeToString() + wire.prefix(wire.MODEL_GRAPH, total))
        file.write(graph)
        for head, constant in zip(heads, large, strict=True):
            file.write(head)
            _write_values(constant, file)


def _length(constant: Constant) -> int:
    return byte_size(constant.dtype, constant.shape)


def _write_values(constant: Constant, file: IO[bytes]) -> None:
    if constant.stored:
        constant.stored.copy_to(file)
    elif constant.values.nbytes == _length(constant):
        file.write(np.ascontiguousarray(constant.values).reshape(-1).view(np.uint8).data)
    else:
        file.write(tensor_proto(constant).raw_data)
