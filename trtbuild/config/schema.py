"""The whole config, and the sections that have no file of their own."""

from typing import Any

from pydantic import Field

from trtbuild.config.benchmark import BenchmarkSection
from trtbuild.config.engine import EngineSection
from trtbuild.config.model import ModelSection
from trtbuild.config.precision import DataSection, PrecisionSection
from trtbuild.config.values import ByteCount, Number, Seconds, Section, Sizes


class Span(Section):
    min: Sizes
    opt: Sizes
    max: Sizes


class InputProfile(Section):
    """Either all of min, opt and max, or `values`, or both."""

    min: Sizes | None = None
    opt: Sizes | None = None
    max: Sizes | None = None
    values: Span | None = None


class RewriteSection(Section):
    skip: list[str] = Field([], description="Passes to turn off, by name.")


class VerifySection(Section):
    enabled: bool = Field(True, description="`verify: false` is short for turning this off.")
    atol: Number | None = Field(None, ge=0, description="Absolute tolerance; 1e-4 for FP32.")
    rtol: Number | None = Field(None, ge=0, description="Relative tolerance; 1e-3 for FP32.")
    min_cosine: Number | None = Field(None, ge=0, le=1, description="0.999 for FP16, 0.99 for BF16 and INT8.")
    min_top1: Number | None = Field(None, ge=0, le=1, description="0.98 for reduced precision.")
    extra_sizes: int = Field(
        2, ge=0, description="Valid sizes to draw from each profile besides its corners."
    )


class LimitsSection(Section):
    verify_memory: ByteCount = Field(
        8 << 30, description="Larger shapes are verified at smaller valid sizes."
    )
    folded_constant: ByteCount = Field(
        1 << 20, description="How much one folded constant may add to the file."
    )
    run_time: Seconds = Field(300.0, gt=0, description="The longest that one run of the model may take.")


class Config(Section):
    model: ModelSection
    constants: dict[str, Any] = Field({}, description="Inputs frozen to a value.")
    profiles: list[dict[str, InputProfile]] = Field([], description="One mapping per optimization profile.")
    pad: bool = Field(False, description="Pad inside the graph, so that every size in the profile runs.")
    precision: PrecisionSection = Field(default_factory=PrecisionSection)
    data: DataSection = Field(default_factory=DataSection)
    rewrite: RewriteSection = Field(default_factory=RewriteSection)
    verify: VerifySection = Field(default_factory=VerifySection)
    engine: EngineSection = Field(default_factory=EngineSection)
    benchmark: BenchmarkSection = Field(default_factory=BenchmarkSection)
    limits: LimitsSection = Field(default_factory=LimitsSection)
