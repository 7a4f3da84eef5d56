"""Read the counts that stand beside outputs of a fixed size."""

from collections.abc import Mapping
from typing import Any

import numpy.typing as npt

from trtbuild.errors import CheckError, listed
from trtbuild.records import Bounded

Array = npt.NDArray[Any]


def _valid(bounded: Bounded, outputs: Mapping[str, Array], name: str) -> dict[int, int]:
    """By axis. Where each sample has its own count, the largest."""
    counted = bounded["outputs"][name]
    counts = outputs[counted["count"]].reshape(-1, len(counted["axes"])).max(0)
    return dict(zip(counted["axes"], counts.tolist(), strict=True))


def reached(bounded: Bounded, outputs: Mapping[str, Array]) -> str | None:
    """What shows that a bound was reached, if one was."""
    for name in bounded["outputs"]:
        for axis, count in _valid(bounded, outputs, name).items():
            if count > (room := outputs[name].shape[axis]):
                return f"The output '{name}' has room for {room:,} entries, and its count is {count:,}"
    is_flagged = "flag" in bounded and outputs[bounded["flag"]].any()
    return f"The size of {listed(bounded['limits'])} went past its bound" if is_flagged else None


def trimmed(bounded: Bounded, outputs: Mapping[str, Array]) -> dict[str, Array]:
    if cause := reached(bounded, outputs):
        raise CheckError(
            f"{cause}, so the result is not complete.", "Raise `bounds` in the config, and build again."
        )
    result = dict(outputs)
    for name in bounded["outputs"]:
        counts = _valid(bounded, outputs, name)
        result[name] = outputs[name][tuple(slice(counts.get(axis)) for axis in range(outputs[name].ndim))]
    return result
