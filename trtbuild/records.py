"""What each stage records. `report.json` is these, and its JSON Schema is made from them.

A stored report is checked against them. So a field that a release did not write stays `NotRequired`, and a
missing one gets no default, which could skip a check.
"""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar, cast

from typing_extensions import NotRequired, TypedDict  # pydantic needs this TypedDict before Python 3.12

from trtbuild.outcome import Json, StageName

R = TypeVar("R")
Builder = Literal["tensorrt", "tensorrt-rtx"]
Status = Literal["ok", "cached", "skipped", "failed"]


class Corners(TypedDict):
    min: list[int]
    opt: list[int]
    max: list[int]


class Span(Corners):
    """An input's shapes, and the `values` of one that carries a shape."""

    values: NotRequired[Corners]


class Tensor(TypedDict):
    name: str
    dtype: str
    shape: list[int | str | None] | None


class Convert(TypedDict):
    """`limits` has, by input and axis, the lowest and highest size that the source itself allows."""

    kind: str
    converter: NotRequired[str]
    opset: NotRequired[int]
    inputs: NotRequired[list[str]]
    outputs: NotRequired[list[str]]
    notes: NotRequired[list[str]]
    limits: NotRequired[Json]


class Slots(TypedDict):
    shape: list[int | str]
    values: NotRequired[list[int | str]]


class Condition(TypedDict):
    holds: str
    node: str
    fault: str
    detail: str
    sizes: list[str]


class Accepted(TypedDict):
    """The sizes that run: those inside a profile for which every condition holds."""

    inputs: dict[str, Slots]
    profiles: list[dict[str, Span]]
    conditions: list[Condition]
    unproved: list[str]


class Batch(TypedDict):
    """A batch that the source holds at one `size`, and whether its inputs `declared` that."""

    names: list[str]
    size: int
    declared: bool
    runs_at_one: NotRequired[bool]
    new_axes: NotRequired[list[str]]  # the outputs that have gained an axis in front for it


class Cells(TypedDict):
    """An output axis that lists grids. A side is a number, or [name, times, plus, per] of a padded size."""

    axis: int
    grids: list[list[int | list[str | int]]]


class Counted(TypedDict):
    """An output whose `axes` have a fixed size, and the output that says how much of each is valid."""

    axes: list[int]
    count: str


class Bounded(TypedDict):
    """`flag` is an output that is 1 if a bound was reached, for a model in which no count would show that."""

    outputs: dict[str, Counted]
    limits: dict[str, int]
    flag: NotRequired[str]


class Cache(TypedDict):
    """For a decoder's input: the output that the next step takes there, and the axis that grows."""

    output: str
    axis: int


class Notes(TypedDict, total=False):
    """What the corrections tell `verify`, which may run later and on another machine."""

    batch: Batch
    bounded: Bounded
    caches: dict[str, Cache]
    freed: dict[str, int]
    traced: dict[str, int]
    pad: Accepted
    pad_axes: dict[str, str]
    pad_blends: dict[str, str]
    pad_cells: dict[str, Cells]
    resized: list[str]
    disputed_when_shrinking: list[str]
    retyped: dict[str, dict[str, str]]


Change = TypedDict("Change", {"pass": str, "nodes": list[str], "reason": str, "correction": bool})


class Rewrite(TypedDict):
    rewrites: list[Change]
    declined: list[Change]
    opset: int
    nodes_before: int
    nodes_after: int
    notes: Notes
    withdrawn: NotRequired[dict[str, str]]


class Shapes(TypedDict):
    accepted: Accepted
    proved: bool
    sentences: list[str]
    unproved: list[str]
    moved: NotRequired[bool]


class LeftOut(TypedDict):
    node: str
    reason: str


class Search(TypedDict):
    work_spent: float
    timed_out: bool


class Calibration(TypedDict):
    method: str
    samples: int


class Candidate(TypedDict):
    """One type that `precision: auto` tried. Figures are there as far as it got."""

    precision: str
    chosen: bool
    failure: str | None
    cosine: NotRequired[float | None]
    metric: NotRequired[float | None]
    file_bytes: NotRequired[int]
    kernels: NotRequired[int]
    bytes_moved: NotRequired[int]
    latency_ms: NotRequired[float]


class Precision(TypedDict):
    precision: str
    weights: dict[str, float]
    size_ratio: float
    kept_fp32: list[LeftOut]
    not_quantized: NotRequired[list[LeftOut]]
    clamped_masks: NotRequired[list[str]]
    search: NotRequired[Search]
    calibration: NotRequired[Calibration]
    quantized_share: NotRequired[float]  # of the multiply-adds with weights, at opt
    quantized_products: NotRequired[float]  # of all of them, those that have both sides quantized
    candidates: NotRequired[list[Candidate]]


class Part(TypedDict):
    part: str
    cosine: float | None


class Difference(TypedDict):
    """The worst over all samples, for one output. Null stands for a figure that is not finite or not apt."""

    max_abs: float | None
    max_rel: float | None
    cosine: float | None
    top1: float | None
    parts: NotRequired[list[Part]]
    passed: bool


class Gap(TypedDict):
    what: str
    why: str


class Metric(TypedDict):
    """`labels` says what both sides were scored by. `interval` is Wilson's, at 95%."""

    name: str
    source: float
    result: float | None
    max_drop: float
    count: int
    labels: Literal["given", "source"]
    interval: NotRequired[list[float]]


class Generation(TypedDict):
    """Of the `tokens` that the source chose greedily, the result chose the `same` ones too."""

    prompts: int
    tokens: int
    same: int
    with_encoder: bool


class Verify(TypedDict):
    reference: str
    tolerance: dict[str, float]
    sample_count: int
    samples: list[str]
    outputs: dict[str, Difference]
    corrections: list[str]
    padding: NotRequired[Json]
    metric: NotRequired[Metric]
    generation: NotRequired[Generation]
    unchecked: NotRequired[list[Gap]]
    lowered_again: NotRequired[dict[str, Difference]]  # against the graph that was verified


class Requirements(TypedDict):
    backend: Builder
    version: str
    later_versions: bool
    capabilities: list[str]
    ampere_plus: bool
    platform: str | None


class Settings(TypedDict):
    workspace: int | None
    target_gpus: list[str]
    hardware_compatibility: str
    version_compatible: bool
    optimization_level: int | None
    tf32: bool
    dla_core: NotRequired[int | None]
    gpu_fallback: NotRequired[bool]


class Fit(TypedDict):
    """`runtime` and `gpus` say to people what `requires` says to programs."""

    runtime: str
    gpus: str
    requires: Requirements


class Kernel(TypedDict):
    """`changes` are those of type and layout between what it reads and what it writes."""

    name: str
    kind: str
    dtype: str
    nodes: list[str]
    bytes_moved: int | None
    changes: list[str]


class Advice(TypedDict):
    topic: str
    message: str
    nodes: list[str]


class Plan(TypedDict):
    """Counts, not times, for the first profile. A figure that is left out has its reason in `dropped`."""

    origin: str
    kernels: int
    activation_bytes: NotRequired[int]
    weight_bytes: NotRequired[int]
    bytes_moved: NotRequired[int]
    fused_attention: int
    dropped: dict[str, str]
    has_branches: bool
    layers: list[Kernel]
    advice: list[Advice]


class Cost(TypedDict):
    """The plan of a quantized graph's twin that has no Q/DQ nodes."""

    kernels: int
    bytes_moved: int


class Engine(Fit):
    bytes: int
    settings: Settings
    plugins: list[str]
    embedded_plugins: NotRequired[list[str]]
    shape_inputs: list[str]
    renamed_outputs: dict[str, str]
    builder_warnings: list[str]
    plan: NotRequired[Plan]
    no_plan: NotRequired[str]
    in_fp16: NotRequired[Cost]


class Timing(TypedDict):
    """Queries at one size. Each `_ms` has the min, max, mean, median and three percentiles."""

    shapes: dict[str, list[int]]
    values: NotRequired[dict[str, list[int]]]
    profile: int
    corners: list[str]
    queries: int
    throughput: float
    latency_ms: dict[str, float]
    variation: float
    histogram: Json
    enqueue_ms: dict[str, float]
    h2d_ms: dict[str, float]
    compute_ms: dict[str, float]
    d2h_ms: dict[str, float]
    cuda_graph: bool
    layers: NotRequired[list[Json]]


class Check(TypedDict):
    """The engine against `model.onnx`. Where they could not be compared, `passed` is null."""

    passed: bool | None
    reason: NotRequired[str]
    tolerance: NotRequired[dict[str, float]]
    samples: NotRequired[list[str]]
    outputs: NotRequired[dict[str, Difference]]


class Timings(TypedDict):
    cuda: str
    transfers: bool
    memory_bytes: dict[str, int]
    runs: list[Timing]


class Benchmark(Timings):
    device: str
    capability: str
    check: Check


class Stage(TypedDict):
    """What every stage has. One that is `ok` or `cached` has its own record's fields beside these."""

    status: Status
    seconds: float
    summary: str
    warnings: list[str]
    reason: NotRequired[str]


class Source(TypedDict):
    path: str | None
    kind: str
    sha256: str | None
    revision: NotRequired[str]  # the commit of a repository on the Hugging Face Hub


class Backend(TypedDict):
    name: Builder
    version: str | None
    parser: Literal["builder", "table"]
    gpu: dict[str, str] | None


class Trtexec(TypedDict):
    """The command that builds the same engine from `model.onnx`, in its folder, and where it falls short."""

    command: str
    notes: list[str]


class Data(TypedDict):
    files: int
    left_out: dict[str, list[str]]


class Failure(TypedDict):
    exit_status: int
    location: str
    message: str
    details: list[str]
    remedy: str


class File(TypedDict):
    sha256: str
    bytes: int


class Report(TypedDict):
    format: int
    trtbuild: str
    name: str
    created: str
    status: Literal["ok", "partial", "failed"]
    error: Failure | None
    until: StageName | None
    warnings: list[str]
    config: dict[str, Any]
    versions: dict[str, str | None]
    stages: dict[str, Stage]
    files: dict[str, File]
    seconds: NotRequired[float]
    resumed_after: NotRequired[str]
    source: NotRequired[Source]
    backend: NotRequired[Backend]
    inputs: NotRequired[list[Tensor]]
    outputs: NotRequired[list[Tensor]]
    profiles: NotRequired[list[dict[str, Span]]]
    data: NotRequired[Data]
    trtexec: NotRequired[Trtexec]


# What is shown may also be the stub of a refused config, which has few of the fields.
Shown = Mapping[str, Any]
BY_STAGE: dict[str, type] = {
    kind.__name__.lower(): kind for kind in (Convert, Rewrite, Shapes, Precision, Verify, Engine, Benchmark)
}


def is_done(report: Shown, stage: str) -> bool:
    return stage in report["stages"] and report["stages"][stage]["status"] in ("ok", "cached")


def of(report: Report, kind: type[R]) -> R:
    """The record of a stage that was done, without the fields that every stage has."""
    stage = report["stages"][kind.__name__.lower()]
    return cast(R, {name: value for name, value in stage.items() if name not in Stage.__annotations__})


def found(report: Report, kind: type[R]) -> R | None:
    return of(report, kind) if is_done(report, kind.__name__.lower()) else None


def plain(report: Report) -> Json:
    """For users, to whom a report is a dictionary."""
    return cast(Json, report)
