"""Keep Python's garbage collector from walking a large graph over and over."""

import contextlib
import gc
from collections.abc import Iterator

_NEVER = 1 << 30


@contextlib.contextmanager
def no_full_collections() -> Iterator[None]:
    """Young garbage is still collected. A weight is in no cycle, so it is freed once nothing reads it."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:  # an outer call, or another thread's, has it in hand
        yield
        return
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
