"""The `benchmark` section."""

from pydantic import Field

from trtbuild.config.values import Seconds, Section, Sizes


class BenchmarkSection(Section):
    enabled: bool = Field(True, description="`benchmark: false` is short for turning this off.")
    duration: Seconds = Field(3.0, gt=0, description="How long to time each shape.")
    shapes: list[dict[str, Sizes]] = Field([], description="Shapes to time, in place of min, opt and max.")
    max_latency: Seconds | None = Field(None, gt=0, description="Fail if the median latency is above this.")
