"""A list of samples that holds none of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from trtbuild.errors import ConfigError, Error
from trtbuild.profiles import Shape
from trtbuild.samples.data.files import KEY

if TYPE_CHECKING:
    from trtbuild.graph import Array
    from trtbuild.samples.data.signature import Signature


class SampleLocation(Protocol):
    """Where one sample is."""

    @property
    def name(self) -> str: ...

    @property
    def files(self) -> tuple[Path, ...]: ...

    def read(self) -> dict[str, "Array"]: ...


def unreadable(name: str, error: Exception) -> ConfigError:
    cause = (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__
    return ConfigError(
        f"The sample '{name}' cannot be read: {cause.rstrip('.')}.", "Write it again, or remove it.", key=KEY
    )


def fitted(array: "Array", shape: Shape) -> "Array":
    """`array`, repeated or cropped along each axis to `shape`. An empty one has only zeros to give."""
    if not array.size:
        import numpy as np

        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        if array.shape[axis] != size:
            array = array.take([index % array.shape[axis] for index in range(size)], axis)
    return array


@dataclass(frozen=True)
class Samples:
    """Each sample is read and checked when it is asked for. This can be sent to a child process."""

    files: list[Path]
    entries: Sequence[SampleLocation]
    signature: "Signature"

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[dict[str, "Array"]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> dict[str, "Array"]:
        entry = self.entries[index]
        try:
            arrays = entry.read()
        except (Error, MemoryError):
            raise
        except Exception as error:  # numpy, zipfile, zlib and Pillow each have their own for a damaged file
            raise unreadable(entry.name, error) from error
        return self.signature.fit(arrays, entry.name)

    def name(self, index: int) -> str:
        return self.entries[index].name
