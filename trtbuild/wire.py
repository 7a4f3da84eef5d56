"""Just enough of protobuf's wire format to step over weights instead of parsing them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

MODEL_GRAPH = 7
GRAPH_INITIALIZER = 5
TENSOR_RAW_DATA = 9
_DELIMITED = 2
_FIXED_WIDTH = {1: 8, 5: 4}


class MalformedError(ValueError):
    pass


@dataclass(slots=True)
class Field:
    number: int
    start: int
    payload: int
    end: int
    delimited: bool


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def prefix(number: int, length: int) -> bytes:
    """What stands before `length` bytes of a message or bytes field."""
    return varint(number << 3 | _DELIMITED) + varint(length)


def _varint_at(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    for index in range(position, min(len(data), position + 10)):
        value |= (data[index] & 0x7F) << shift
        if data[index] < 0x80:
            return value, index + 1
        shift += 7
    raise MalformedError


def fields(file: IO[bytes], start: int, end: int) -> Iterator[Field]:
    while start < end:
        head = read(file, start, min(end, start + 20))
        tag, used = _varint_at(head, 0)
        kind, length = tag & 7, 0
        if kind in _FIXED_WIDTH:
            length = _FIXED_WIDTH[kind]
        elif kind == _DELIMITED:
            length, used = _varint_at(head, used)
        elif kind == 0:
            _, used = _varint_at(head, used)
        else:
            raise MalformedError
        if tag < 8 or start + used + length > end:
            raise MalformedError
        yield Field(tag >> 3, start, start + used, start + used + length, kind == _DELIMITED)
        start += used + length


def read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
