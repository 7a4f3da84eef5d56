"""Samples in .npy and .npz files. A file with more rows than the model's batch is a stack of samples."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from trtbuild.graph import Array, DType
from trtbuild.profiles import Shape
from trtbuild.samples.data.signature import Signature

_UNNAMED = ""


@dataclass(frozen=True, slots=True)
class ArrayEntry:
    name: str
    path: Path
    keys: tuple[str, ...]
    rows: int | range | None = None  # all of the file, some of its rows, or one row without its axis

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self) -> dict[str, Array]:
        arrays = {}
        for key in self.keys:
            with _opened(self.path, key) as file:
                arrays[key] = _read_rows(file, self.rows)
        return arrays


def array_entries(path: Path, name: str, signature: Signature, *, stacks: bool = True) -> list[ArrayEntry]:
    """Reads only the headers."""
    keys = signature.match(_keys(path), name)
    shapes = {}
    for input_name, key in keys.items():
        with _opened(path, key) as file:
            shapes[input_name] = _header(file)[0]
    used = tuple(keys.values())
    whole = {input_name: signature.batched(input_name, shape) for input_name, shape in shapes.items()}
    if stacks and not signature.takes(whole) and (parts := _stacked(shapes, signature)):
        return [ArrayEntry(f"{name}[{_spell(rows)}]", path, used, rows) for rows in parts]
    signature.check_shapes(whole, name)
    return [ArrayEntry(name, path, used)]


def _stacked(shapes: dict[str, Shape], signature: Signature) -> list[int | range]:
    counts = {shape[0] if shape else 0 for shape in shapes.values()}
    if len(counts) != 1 or not (count := counts.pop()):
        return []
    if signature.takes({name: shape[1:] for name, shape in shapes.items()}):
        return list(range(count))
    spans = [span for profile in signature.profiles for span in profile.shapes.values() if len(span.min) > 1]
    # An axis that runs from 100 to 5,000 is a length, not a batch.
    for batch in sorted({max(s.min[0], 1) for s in spans if s.min[0] <= 1 or s.min[0] == s.max[0]}):
        if batch < count and signature.takes({name: (batch, *shape[1:]) for name, shape in shapes.items()}):
            return [range(start, start + batch) for start in range(0, count - batch + 1, batch)]
    return []


def _spell(rows: int | range) -> str:
    if isinstance(rows, int):
        return str(rows)
    return str(rows.start) if len(rows) == 1 else f"{rows.start}:{rows.stop}"


def _keys(path: Path) -> list[str]:
    if path.suffix.lower() == ".npy":
        return [_UNNAMED]
    with zipfile.ZipFile(path) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]


@contextmanager
def _opened(path: Path, key: str) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield file
    else:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
            yield member


def _header(file: IO[bytes]) -> tuple[Shape, bool, DType]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, not a plain array")
    return shape, by_column, dtype


def _read_rows(file: IO[bytes], rows: int | range | None) -> Array:
    shape, by_column, dtype = _header(file)
    if rows is None or by_column:
        file.seek(0)
        whole: Array = npy.read_array(file, allow_pickle=False)
        return whole if rows is None else np.array(whole[rows])
    first, wanted = (rows, shape[1:]) if isinstance(rows, int) else (rows.start, (len(rows), *shape[1:]))
    file.seek(first * math.prod(shape[1:]) * dtype.itemsize, 1)
    length = math.prod(wanted) * dtype.itemsize
    if len(raw := file.read(length)) < length:
        raise ValueError("the file is cut short")
    return np.frombuffer(raw, dtype).reshape(wanted).copy()
