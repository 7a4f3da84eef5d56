"""Tell protobuf files apart by their outermost fields, without their schemas."""

import re
from contextlib import suppress
from typing import IO

from trtbuild import wire

_UNBOUNDED = 1 << 62
_NODE_HEAD_BYTES = 2048
_OPERATOR = re.compile(rb"[A-Z_a-z][\w>.]*")
_CAFFE_LAYER = 100
_ONNX_FIELDS = {1, 2, 3, 4, 5, 6, 7, 8, 14, 20, 25, 26}


def classify(file: IO[bytes], size: int) -> tuple[str, bool]:
    """The kind of message ("" if unknown), and whether the file holds all of it."""
    found = _fields(file, 0, size)
    whole = bool(found) and found[-1].end == size
    return (_kind(file, found) if found else ""), whole


def _fields(file: IO[bytes], start: int, stop: int) -> list[wire.Field]:
    """The fields that begin before `stop`; the last may run past it."""
    found = []
    with suppress(wire.MalformedError):
        for field in wire.fields(file, start, _UNBOUNDED):
            found.append(field)
            if field.end >= stop:
                break
    return found


def _head(file: IO[bytes], message: wire.Field) -> list[wire.Field]:
    return _fields(file, message.payload, min(message.end, message.payload + _NODE_HEAD_BYTES))


def _is_node(file: IO[bytes], message: wire.Field) -> bool:
    head = _head(file, message)[:2] if message.number == 1 and message.delimited else []
    if [(field.number, field.delimited) for field in head] != [(1, True), (2, True)]:
        return False
    return bool(
        _OPERATOR.fullmatch(wire.read(file, head[1].payload, min(head[1].end, head[1].payload + 200)))
    )


def _holds_graph(file: IO[bytes], fields: list[wire.Field]) -> bool:
    graphs = [field for field in fields if field.number == 2 and field.delimited]
    return any(_is_node(file, node) for graph in graphs[:1] for node in _head(file, graph)[:1])


def _kind(file: IO[bytes], found: list[wire.Field]) -> str:
    messages = {field.number for field in found if field.delimited}
    numbers = {field.number for field in found if not field.delimited}
    if _CAFFE_LAYER in messages:
        return "caffe"
    if 7 in messages and 1 not in messages and messages | numbers <= _ONNX_FIELDS:
        return "onnx"
    if any(_is_node(file, field) for field in found[:3]):
        return "graph"
    if 1 in messages and _holds_graph(file, found):
        return "meta-graph"
    if messages == {2} and numbers <= {1} and _holds_graph(file, _fields(file, *_span(found[-1]))):
        return "saved-model"
    if found[0].number == 1 and not found[0].delimited:
        if 2 in numbers:
            return "tensor" if messages & {4, 7, 8, 9} else ""
        if any(200 <= number < 4000 for number in messages) and 2 in messages:
            return "coreml"
        return "onnx" if 2 in messages and messages | numbers <= _ONNX_FIELDS else ""
    return "caffe" if sum(field.number == 2 and field.delimited for field in found) > 2 else ""


def _span(field: wire.Field) -> tuple[int, int]:
    return field.payload, field.end
