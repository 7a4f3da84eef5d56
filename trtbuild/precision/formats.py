"""The quantized types: their range, their rounding, and the scales that go with them."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from trtbuild.cpu.rounding import FP16
from trtbuild.graph import Array, DType


@dataclass(frozen=True)
class Format:
    name: str
    dtype: DType
    lowest: int
    highest: int

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype.name

    def rounded(self, steps: Array) -> Array:
        """To the nearest value that it holds, as floats."""
        steps = np.clip(steps, self.lowest, self.highest)
        return np.asarray(np.rint(steps) if self.is_integer else steps.astype(self.dtype).astype(np.float32))

    def scales_for(self, limits: Array | float) -> Array:
        """Rounded up to FP16 where that is close, so that the same steps serve in either type."""
        exact = np.where(np.asarray(limits) > 0, np.asarray(limits, np.float32) / self.highest, 1).astype(
            np.float32
        )
        with np.errstate(over="ignore"):
            near = exact.astype(FP16)
        near = np.where(near < exact, np.nextafter(near, FP16.type(np.inf)), near).astype(np.float32)
        return np.where(near <= 1.1 * exact, near, exact)


INT8 = Format("int8", np.dtype(np.int8), -127, 127)
INT4 = Format("int4", np.dtype(ml_dtypes.int4), -8, 7)
FP8 = Format("fp8", np.dtype(ml_dtypes.float8_e4m3fn), -448, 448)
