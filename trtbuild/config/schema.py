"""The whole config, its shorthands, and the sections that have no file of their own."""

import math
import os
import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from trtbuild.config import around
from trtbuild.config.around import PostprocessSection, PreprocessSection
from trtbuild.config.benchmark import BenchmarkSection
from trtbuild.config.dims import Corners, corners
from trtbuild.config.document import plain_value
from trtbuild.config.engine import EngineSection
from trtbuild.config.model import ModelSection
from trtbuild.config.precision import DataSection, PrecisionSection
from trtbuild.config.profiles import InputProfile, Span, by_input
from trtbuild.config.section import BadValueError, Section
from trtbuild.config.spelling import shown, truth
from trtbuild.config.values import AS_A_SHAPE, ByteCount, Number, Seconds

__all__ = ["SHORTHANDS", "Config", "InputProfile", "LimitsSection", "RewriteSection", "Span", "VerifySection"]

# The key that a section's value stands for when it is not a mapping.
SHORTHANDS = {
    "model": "path",
    "precision": "type",
    "data": "path",
    "verify": "enabled",
    "engine": "backend",
    "benchmark": "enabled",
}
_NOT_FINITE = re.compile(r"[-+]?\.?(nan|inf|infinity)", re.IGNORECASE)


def _constant(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_constant(item) for item in value]
    if (flag := truth(value)) is not None:
        return flag
    if isinstance(value, str) and plain_value(value) is not None:
        value = plain_value(value)
    if isinstance(value, str) and not _NOT_FINITE.fullmatch(value):
        return str(value)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise BadValueError(
        f"Expected true, false, a finite number or a list of those, but got {shown(value)}.",
        "Write it like `is_training: false` or `size: [224, 224]`.",
    )


class RewriteSection(Section):
    skip: list[str] = Field([], description="Passes to turn off, by name.")


class VerifySection(Section):
    enabled: bool = Field(True, description="Whether to verify at all.")
    atol: Number | None = Field(None, ge=0, description="Absolute tolerance; 1e-4 for FP32.")
    rtol: Number | None = Field(None, ge=0, description="Relative tolerance; 1e-3 for FP32.")
    min_cosine: Number | None = Field(
        None, ge=0, le=1, description="Lowest cosine similarity; 0.999 for FP16, 0.99 for BF16 and INT8."
    )
    min_top1: Number | None = Field(
        None, ge=0, le=1, description="Lowest top-1 agreement; 0.98 for reduced precision."
    )
    metric: Literal["top1", "map", "miou", "retrieval", "perplexity"] | None = Field(
        None, description="The task's own measure, by `data.labels` or else by the source's predictions."
    )
    max_drop: Number = Field(0.01, ge=0, le=1, description="How far the metric may fall below the source's.")
    extra_sizes: int = Field(
        2, ge=0, le=10_000, description="Valid sizes to draw from each profile besides its corners."
    )


class LimitsSection(Section):
    verify_memory: ByteCount = Field(
        8 << 30, description="Shapes that need more memory are verified at smaller valid sizes."
    )
    folded_constant: ByteCount = Field(1 << 20, description="How much constant folding may add to the file.")
    run_time: Seconds = Field(300.0, gt=0, description="The longest that one run of the model may take.")


class Config(Section):
    # model_construct gives the defaults without building a second validator for the section.
    model: ModelSection = Field(description="What to build.")
    constants: dict[str, Annotated[Any, BeforeValidator(_constant)]] = Field(
        {}, description="Inputs frozen to a value, by name."
    )
    dims: list[dict[str, Annotated[Corners, BeforeValidator(corners), AS_A_SHAPE]]] = Field(
        [],
        description="Min, opt and max by the name of an axis, for each input with it; or a list of such.",
    )
    profiles: list[dict[str, InputProfile]] = Field(
        [], description="One mapping from input name to sizes per optimization profile; `*` matches any text."
    )
    pad: bool = Field(False, description="Pad inside the graph, so that every size in the profile runs.")
    bounds: Annotated[int | dict[str, int], BeforeValidator(around.bounds)] | None = Field(
        None, description="The most entries on an axis whose size the data decides: one number, or by tensor."
    )
    preprocess: PreprocessSection | None = Field(
        None, description="Take camera frames: resize and normalize them inside the engine."
    )
    postprocess: PostprocessSection | None = Field(
        None, description="Give boxes or classes: decode the model's outputs inside the engine."
    )
    precision: PrecisionSection = Field(
        default_factory=PrecisionSection.model_construct, description="The type that the engine computes in."
    )
    data: DataSection = Field(
        default_factory=DataSection.model_construct,
        description="Inputs for verification and calibration; seeded random when absent.",
    )
    rewrite: RewriteSection = Field(
        default_factory=RewriteSection.model_construct, description="The graph's rewrites."
    )
    verify: VerifySection = Field(
        default_factory=VerifySection.model_construct,
        description="How close the result must be to the source.",
    )
    engine: EngineSection = Field(
        default_factory=EngineSection.model_construct, description="The TensorRT builder."
    )
    benchmark: BenchmarkSection = Field(
        default_factory=BenchmarkSection.model_construct, description="Timing the engine."
    )
    limits: LimitsSection = Field(
        default_factory=LimitsSection.model_construct, description="Bounds on memory and time."
    )

    @model_validator(mode="after")
    def _dla_has_its_type(self) -> "Config":
        if self.engine.dla_core is not None and self.precision.type != "fp16":
            raise BadValueError(
                f"The DLA would run no layer of a graph in {self.precision.type}.",
                "Set precision: fp16. The DLA has no FP32 or BF16, and its INT8 does not go by Q/DQ nodes.",
                key=("engine", "dla_core"),
            )
        return self

    @model_validator(mode="after")
    def _metric_has_its_inputs(self) -> "Config":
        if self.data.labels and not (self.verify.metric and self.data.path):
            raise BadValueError(
                "`data.labels` is for scoring the samples in `data.path` by `verify.metric`.",
                "Set both, as in `verify: {metric: top1}`.",
                key=("data", "labels"),
            )
        if self.verify.metric == "map" and not (self.postprocess and self.postprocess.detections):
            raise BadValueError(
                "mAP is measured on boxes, so the model's outputs must be decoded.",
                "Add `postprocess: {detections: {head: ...}}`; `trtbuild init` knows the usual heads.",
                key=("verify", "metric"),
            )
        return self

    def after_converting(self) -> "Config":
        """What is left for the passes: a converter has cut the graph and frozen its constants."""
        uncut = self.model.model_copy(update={"inputs": None, "outputs": None})
        return self.model_copy(update={"model": uncut, "constants": {}})

    @classmethod
    def spelt_out(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        keys = cls.respelt(data)
        for name, main in SHORTHANDS.items():
            if keys.get(name) is not None and not isinstance(keys[name], Mapping | Section):
                keys[name] = {main: keys[name]}
        if truth(keys.get("preprocess")) is not None:
            keys["preprocess"] = {} if truth(keys["preprocess"]) else None
        model = keys.get("model")
        if isinstance(model, Mapping) and _is_instance(model.get("path")):
            keys["model"] = {**model, "path": None, "instance": model["path"]}
        if isinstance(keys.get("profiles"), Mapping):
            keys["profiles"] = [keys["profiles"]] if keys["profiles"] else []
        if isinstance(keys.get("profiles"), list | tuple):
            keys["profiles"] = [by_input(entry, ("profiles", n)) for n, entry in enumerate(keys["profiles"])]
        return keys


def _is_instance(value: object) -> bool:
    return value is not None and not isinstance(value, str | os.PathLike | Real | list | tuple | dict)
