"""A decoder's cache, which stays on the GPU from one step to the next."""

from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from trtbuild import records
from trtbuild.errors import ConfigError, listed
from trtbuild.runtime.buffers import Array
from trtbuild.runtime.session import Session


class KeptCache:
    """The memory of each output becomes that of its input, and the other way round."""

    def __init__(self, session: Session, report: records.Report) -> None:
        self._caches = records.of(report, records.Rewrite)["notes"].get("caches", {})
        self._pairs = {x: (session.inputs[x], session.outputs[y["output"]]) for x, y in self._caches.items()}
        self._declared = {tensor["name"]: tensor["shape"] or [] for tensor in report["inputs"]}
        if not self._pairs or any(past.dtype != present.dtype for past, present in self._pairs.values()):
            raise ConfigError(
                "The engine has no cache to keep: no output is a longer form of an input.",
                "Leave out keep_cache. A decoder takes past_key_values and gives present.",
            )
        for past, present in self._pairs.values():
            past.stays = present.stays = True
        self.is_empty = True

    def beside(self, feed: Mapping[str, npt.ArrayLike]) -> dict[str, npt.ArrayLike]:
        """`feed`, and arrays of the caches' shapes that take no memory."""
        if given := [name for name in self._pairs if name in feed]:
            raise ConfigError(
                f"With keep_cache, the engine fills {listed(given, 2)} itself.", "Leave that out."
            )
        return {**feed, **{name: self._stand_in(name, feed) for name in self._pairs}}

    def _stand_in(self, name: str, feed: Mapping[str, npt.ArrayLike]) -> Array:
        past, shape = self._pairs[name][0], self._pairs[name][0].shape
        if self.is_empty:
            sizes = {
                axis: size
                for other, array in feed.items()
                for axis, size in zip(self._declared.get(other, ()), np.shape(array), strict=False)
            }
            rows = next(iter(sizes.values()), 1)
            declared = [
                size if isinstance(size, int) else sizes.get(size, rows) for size in self._declared[name]
            ]
            declared[self._caches[name]["axis"]] = 0
            shape = tuple(declared)
        return np.broadcast_to(np.zeros((), past.dtype), shape)

    def advance(self) -> None:
        for past, present in self._pairs.values():
            past.take_over(present)
        self.is_empty = False
