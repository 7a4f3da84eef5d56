"""Polygraphy's `--save-inputs` file: a JSON list of feeds, each array a base64 .npy.

Polygraphy's own reader holds the whole file, and imports torch to unpickle tensors; this does neither.
"""

import base64
import binascii
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from trtbuild.graph import Array

_CHUNK = 1 << 20
_STRUCTURE = re.compile(rb'\\.|["{}]', re.DOTALL)
_NOT_INPUTS = "it is not a list of inputs, as `polygraphy run --save-inputs` writes"


@dataclass(frozen=True, slots=True)
class JsonEntry:
    name: str
    path: Path
    start: int
    end: int

    @property
    def files(self) -> tuple[Path, ...]:
        return ()

    def read(self) -> dict[str, Array]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            feed = json.loads(file.read(self.end - self.start))
        return {key: _array(value) for key, value in feed.items()}


def json_entries(path: Path, name: str) -> list[JsonEntry]:
    with path.open("rb") as file:
        spans = list(_outermost_objects(file))
    if not spans:
        raise ValueError(_NOT_INPUTS)
    return [JsonEntry(f"{name}[{index}]", path, *span) for index, span in enumerate(spans)]


def _outermost_objects(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    depth = start = offset = 0
    in_string = False
    while chunk := file.read(_CHUNK):
        while chunk.endswith(b"\\") and (escaped := file.read(1)):
            chunk += escaped
        for mark in _STRUCTURE.finditer(chunk):
            if mark[0] == b'"':
                in_string = not in_string
            elif mark[0] == b"{" and not in_string:
                start = start if depth else offset + mark.start()
                depth += 1
            elif mark[0] == b"}" and not in_string:
                depth -= 1
                if not depth:
                    yield start, offset + mark.end()
        offset += len(chunk)
    if depth or in_string:
        raise ValueError("the file is cut short")


def _array(record: Any) -> Array:
    if isinstance(record, dict) and "tensor" in record:
        raise ValueError("it holds pickled PyTorch tensors; save NumPy arrays instead")
    if not isinstance(record, dict) or not isinstance(text := record.get("array"), str):
        raise ValueError(_NOT_INPUTS)
    try:
        raw = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        raw = text.encode("latin-1")  # as old releases wrote it
    loaded = np.load(io.BytesIO(raw), allow_pickle=False)
    array: Array = loaded if isinstance(loaded, np.ndarray) else next(iter(loaded.values()))
    return array
