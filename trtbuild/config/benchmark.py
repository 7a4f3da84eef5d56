"""The `benchmark` section."""

from pydantic import Field

from trtbuild.config.section import Section
from trtbuild.config.values import Latency, Seconds, Sizes


class BenchmarkSection(Section):
    enabled: bool = Field(True, description="`benchmark: false` is short for turning this off.")
    duration: Seconds = Field(3.0, gt=0, description="How long to time each shape.")
    warm_up: Seconds = Field(0.2, ge=0, description="How long to run each shape before timing it.")
    shapes: list[dict[str, Sizes]] = Field([], description="Shapes to time, in place of min, opt and max.")
    max_latency: Latency | None = Field(None, gt=0, description="Fail if the median latency is above this.")
    transfers: bool = Field(True, description="Count the copies to and from the GPU in each query.")
    cuda_graph: bool = Field(True, description="Launch through a CUDA graph where it can be captured.")
    layers: bool = Field(False, description="Also time each layer, in a separate run.")
