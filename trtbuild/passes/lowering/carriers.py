"""The integer types that TensorRT lacks, and the wider ones that carry their values.

uint64 has no wider type, so it is carried as the int64 with the same bits.
"""

import numpy as np

from trtbuild.graph import DType
from trtbuild.rewrite.terms import INT32, INT64, Term

UINT64 = np.dtype(np.uint64)
TOP_BIT = -(1 << 63)
CARRIERS: dict[DType | None, DType] = {
    **{np.dtype(name): INT32 for name in ("int8", "uint8", "int16", "uint16")},
    **{np.dtype(name): INT64 for name in ("uint32", "uint64")},
}


def carried(x: Term) -> Term:
    return x.to(CARRIERS.get(x.dtype, x.dtype))


def wrapped(x: Term, dtype: DType) -> Term:
    """The value that overflow in `dtype` leaves."""
    if dtype == UINT64:
        return x
    low = int(np.iinfo(dtype).min)
    return (x - low) % (1 << (8 * dtype.itemsize)) - -low


def in_signed_order(x: Term) -> Term:
    """Flip the top bit of a carried uint64, so that signed comparisons order it. It is its own inverse."""
    return (x - TOP_BIT).where(x < 0, x + TOP_BIT)


def unsigned_quotient(a: Term, b: Term) -> Term:
    """Divide carried uint64s: halve the dividend so that it is positive, then correct the last bit."""
    half = ((a - TOP_BIT) / 2 + (1 << 62)).where(a < 0, a / 2)
    estimate = (half / b * 2).where(b > 0, 0)
    short = ~(in_signed_order(a - estimate * b) < in_signed_order(b))
    return estimate + short.to(INT64)
