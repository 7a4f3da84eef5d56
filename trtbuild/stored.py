"""What a stored `report.json` must hold, so that damage is named before anything acts on it.

Only fields that are read again are listed. A missing one gets no default, which could skip a check.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trtbuild import config
from trtbuild.errors import ConfigError
from trtbuild.outcome import STAGES, Json
from trtbuild.profiles import CORNERS

_FIRST_RELEASE = "0.1.0"
_LATER_CONFIG_KEYS = {"precision.search_effort"}


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Span(_Record):
    min: list[int]
    opt: list[int]
    max: list[int]
    values: "_Span | None" = None


class _Tensor(_Record):
    name: str
    dtype: str
    shape: list[int | str | None] | None


class _Source(_Record):
    path: str | None
    kind: str
    sha256: str | None


class _Backend(_Record):
    name: str
    version: str | None


class _Failure(_Record):
    message: str
    details: list[str]
    remedy: str


class _File(_Record):
    sha256: str
    bytes: int


class _Stage(_Record):
    status: Literal["ok", "cached", "skipped", "failed"]
    seconds: float
    summary: str
    warnings: list[str]


class _Report(_Record):
    trtbuild: str
    name: str
    created: str
    status: Literal["ok", "partial", "failed"]
    error: _Failure | None
    until: Literal["convert", "rewrite", "shapes", "precision", "verify", "engine", "benchmark"] | None
    warnings: list[str]
    config: dict[str, Any]
    versions: dict[str, str | None]
    stages: dict[str, _Stage]
    files: dict[str, _File]


class _Converted(_Record):
    source: _Source
    backend: _Backend


class _Rewritten(_Record):
    inputs: list[_Tensor]
    outputs: list[_Tensor] = Field(min_length=1)
    profiles: list[dict[str, _Span]] = Field(min_length=1)


class _Slots(_Record):
    shape: list[int | str]


class _Condition(_Record):
    holds: str
    node: str
    fault: str
    detail: str
    sizes: list[str]


class _Accepted(_Record):
    inputs: dict[str, _Slots]
    profiles: list[dict[str, _Span]] = Field(min_length=1)
    conditions: list[_Condition]
    unproved: list[str]


class _Change(_Record):
    rule: str = Field(alias="pass")
    nodes: list[str]
    reason: str
    correction: bool


class _Batch(_Record):
    names: list[str] = Field(min_length=1)
    size: int
    declared: bool


class _Notes(_Record):
    batch: _Batch | None = None
    pad: _Accepted | None = None
    freed: dict[str, int] = {}


class _Rewrite(_Record):
    rewrites: list[_Change]
    declined: list[_Change]
    notes: _Notes


class _Shapes(_Record):
    accepted: _Accepted
    proved: bool
    sentences: list[str]
    unproved: list[str]


class _Precision(_Record):
    precision: str


class _Verify(_Record):
    outputs: dict[str, dict[str, Any]]


class _Gap(_Record):
    what: str
    why: str


class _Gaps(_Record):
    unchecked: list[_Gap]


class _Requirements(_Record):
    backend: Literal["tensorrt", "tensorrt-rtx"]
    version: str
    later_versions: bool
    capabilities: list[str]
    ampere_plus: bool
    platform: str | None


class _Settings(_Record):
    tf32: bool


class _Engine(_Record):
    requires: _Requirements
    settings: _Settings
    plugins: list[str]
    shape_inputs: list[str]
    renamed_outputs: dict[str, str]


# What a stage that was done adds to the report's top level, and to its own record.
_TOP: dict[str, type[_Record]] = {"convert": _Converted, "rewrite": _Rewritten}
_OWN: dict[str, type[_Record]] = {
    "rewrite": _Rewrite, "shapes": _Shapes, "precision": _Precision, "verify": _Verify, "engine": _Engine,
}  # fmt: skip


def damage(report: Json) -> str | None:
    """What is wrong with the report, if anything is."""
    if fault := _misfit(_Report, report):
        return fault
    stages = report["stages"]
    if missing := [name for name in STAGES if name not in stages]:
        return f"stages.{missing[0]} is missing"
    done = [name for name in STAGES if stages[name]["status"] in ("ok", "cached")]
    parts: list[tuple[type[_Record], Json, tuple[str, ...]]] = [
        (_TOP[name], report, ()) for name in done if name in _TOP
    ]
    parts += [(_OWN[name], stages[name], ("stages", name)) for name in done if name in _OWN]
    parts += [(_Gaps, stages["verify"], ("stages", "verify"))] * (report["trtbuild"] != _FIRST_RELEASE)
    return (
        next(filter(None, (_misfit(*part) for part in parts)), None)
        or _config_fault(report)
        or _contradiction(report, done)
    )


def _misfit(record: type[_Record], value: object, path: tuple[str, ...] = ()) -> str | None:
    try:
        record.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, (*path, *first["loc"])))
        return f"{key} is {'missing' if first['type'] == 'missing' else 'not as it was written'}"
    return None


def _config_fault(report: Json) -> str | None:
    stored = report["config"]
    try:
        model = stored.get("model")
        in_memory = isinstance(model, dict) and "path" in model and model["path"] is None
        whole = config.load(stored | {"model": stored["model"] | {"path": "model"}} if in_memory else stored)
    except ConfigError as error:
        return f"its config is not valid. {error.message}"
    for name, section in whole.config.model_dump(mode="json").items():
        if name not in stored or type(stored[name]) is not type(section):
            return f"config.{name} is missing"
        for key in section if isinstance(section, dict) and name != "constants" else ():
            if key not in stored[name] and f"{name}.{key}" not in _LATER_CONFIG_KEYS:
                return f"config.{name}.{key} is missing"
    return None


def _contradiction(report: Json, done: list[str]) -> str | None:
    if report["status"] == "failed":
        return None
    reached = STAGES[: STAGES.index(report["until"] or STAGES[-1]) + 1]
    for name in STAGES:
        may_be_skipped = name in ("verify", "benchmark")
        if (name in done) != (name in reached) and not (may_be_skipped and name in reached):
            return f"`until` does not fit stages.{name}.status"
    if "model.onnx" not in report["files"] or ("engine" in done) != ("model.engine" in report["files"]):
        return "`files` does not list what the stages made"
    return _profile_fault(report, done) if "rewrite" in done else None


def _profile_fault(report: Json, done: list[str]) -> str | None:
    ranks = {tensor["name"]: len(tensor["shape"] or ()) for tensor in report["inputs"]}
    proof = report["stages"]["shapes"]["accepted"] if "shapes" in done else None
    found = [
        {name: len(span[corner]) for name, span in profile.items()}
        for profile in (*report["profiles"], *(proof["profiles"] if proof else ()))
        for corner in CORNERS
    ]
    found += [{name: len(entry["shape"]) for name, entry in proof["inputs"].items()}] if proof else []
    return "`inputs` and the profiles do not agree" if any(each != ranks for each in found) else None
