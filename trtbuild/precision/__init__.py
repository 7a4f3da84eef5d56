"""FP16, BF16 and INT8, written into the graph."""

from trtbuild.precision.stage import apply, describe

__all__ = ["apply", "describe"]
