"""Leave elements out of a reduction without changing any shape."""

import numpy as np

from trtbuild.graph import Builder, DType, Tensor

MASKABLE = ("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare")


def masked(edit: Builder, op: str, x: Tensor, keep: Tensor, dtype: DType) -> Tensor:
    """`x`, with a value that the reduction `op` ignores wherever `keep` is false."""
    neutral: float = op == "ReduceProd"
    if op in ("ReduceMax", "ReduceMin"):
        lowest, highest = -np.inf, np.inf
        if dtype.kind in "iub":
            lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        neutral = lowest if op == "ReduceMax" else highest
    return edit.op("Where", keep, x, edit.const(neutral, dtype))
