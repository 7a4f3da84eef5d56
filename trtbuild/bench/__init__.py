"""Check an engine's outputs, time it, and hold it to its gates."""

from trtbuild.bench.stage import cpu_baseline, run

__all__ = ["cpu_baseline", "run"]
