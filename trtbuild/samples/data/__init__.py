"""The user's samples: found at once, read one at a time, and checked against the model's inputs.

Importing this is light, since the cache key needs the files before any model is loaded.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trtbuild.config.around import PreprocessSection
from trtbuild.config.precision import DataSection
from trtbuild.profiles import Profile
from trtbuild.samples.data.files import find_files
from trtbuild.samples.data.samples import Samples, fitted

if TYPE_CHECKING:
    from trtbuild.graph import Model

__all__ = ["Samples", "fitted", "open_samples", "sample_files", "split"]

_FEWEST_TO_SPLIT = 8
_HOLD_OUT_EVERY = 4


def sample_files(data: DataSection) -> list[Path]:
    return [] if data.path is None else find_files(data.path, data.labels).samples


def open_samples(
    data: DataSection,
    model: "Model",
    profiles: Sequence[Profile],
    preprocess: PreprocessSection | None = None,
) -> Samples | None:
    """None without `data.path`."""
    if data.path is None:
        return None
    from trtbuild.samples.data.catalogue import catalogue

    return catalogue(data, data.path, model, profiles, preprocess)


def split(count: int) -> tuple[list[int], list[int]]:
    """The samples to calibrate and tune on, and those held out to verify; too few serve as both.

    They alternate, because folders tend to be sorted by class or by time.
    """
    everything = list(range(count))
    if count < _FEWEST_TO_SPLIT:
        return everything, list(everything)
    held_out = everything[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY]
    return [index for index in everything if (index + 1) % _HOLD_OUT_EVERY], held_out
