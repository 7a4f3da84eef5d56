"""The starter config as YAML. It is written by hand, since its comments and layout are the point."""

import json
import os
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trtbuild import text
from trtbuild.commands.starter import detecting
from trtbuild.commands.starter.settling import Settled
from trtbuild.config import Config
from trtbuild.config.dims import HEIGHT, Dims
from trtbuild.config.values import hub_address
from trtbuild.graph import Model, type_name
from trtbuild.outcome import Json
from trtbuild.profiles import Profile, Range, alike_as_one

_PLAIN = re.compile(
    r"(?!(y|n|yes|no|on|off|true|false|null|none)$)(\.*/|[a-z_])[\w./-]*", re.IGNORECASE | re.ASCII
)
_HEADING = "# Written by `trtbuild init`. Paths are relative to this file."
_WIDTH = 100
_MOST_LINES = 6
_FURTHER = {
    "precision": "precision: fp32  # or fp16, bf16, int8, fp8, int8-weights, int4-weights, auto",
    "data": "# data: {path: samples/}  # real inputs to verify with; seeded random ones are used otherwise",
}


def config(
    given: Config,
    home: Path | None,
    model: Model,
    settled: Settled,
    listed: list[str],
    warnings: list[str],
    sizes: Dims | None,
) -> str:
    """`listed` are the inputs that need an entry in the profile, unless `sizes` say it by axis."""
    settings = given.model_dump(mode="json", exclude_defaults=True, exclude={"profiles", "dims"})
    lines = [
        _HEADING,
        *comment(f"Warning: {warning}" for warning in warnings),
        *model_section(settings.pop("model"), home),
    ]
    if constants := settings.pop("constants", None):
        lines.append(f"constants: {flow(constants)}  # inputs frozen to a value")
    described = {x.name: f"{type_name(x.dtype)} {text.dims(x.shape)}" for x in model.graph.inputs}
    inputs = [f"{name} is {each}" for name, each in alike_as_one(described).items()]
    lines += ["", *comment(inputs[:_MOST_LINES])]
    if listed or sizes:
        lines += comment(settled.sentences[:_MOST_LINES])
        lines.append(
            "# These sizes are a first guess. The engine is tuned for opt, and holds memory for max."
        )
        lines += [dims_line(sizes)] if sizes else profile_section(settled.profile, listed)
    else:
        lines.append(
            "# Every size is fixed, so no profile is needed. To free the batch, give it a range in one."
        )
    if "postprocess" not in settings and (head := detecting.detector_head(model, settled.profile)):
        lines += ["", *detecting.section(head)]
    return _ending(lines, settings)


def for_hugging_face(given: Config, home: Path | None, task: str, sizes: Dims) -> str:
    settings = given.model_dump(mode="json", exclude_defaults=True)
    lines = [_HEADING, *model_section(settings.pop("model"), home), "", f"# Its task is {task}."]
    lines += [] if {"dims", "profiles"} & settings.keys() else [dims_line(sizes)]
    if HEIGHT in sizes and "preprocess" not in settings:
        lines.append(
            "# preprocess: true  # take uint8 frames of this height and width, as its processor does"
        )
    return _ending(lines, settings)


def dims_line(sizes: Dims) -> str:
    short = {name: span[0] if span[0] == span[2] else span for name, span in sizes.items()}
    return f"dims: {flow(short)}  # min, opt, max"


def _ending(lines: list[str], settings: Json) -> str:
    given = [f"{key}: {flow(value)}" for key, value in settings.items()]
    further = [line for key, line in _FURTHER.items() if key not in settings]
    return "\n".join([*lines, "", *given, *further]) + "\n"


def comment(lines: Iterable[str], indent: str = "") -> list[str]:
    return [
        piece
        for line in lines
        for piece in textwrap.wrap(
            text.visible(line),
            _WIDTH,
            initial_indent=f"{indent}# ",
            subsequent_indent=f"{indent}#   ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]


def flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str):
        return value if _PLAIN.fullmatch(value) else text.visible(json.dumps(value, ensure_ascii=False))
    return json.dumps(value)


def model_section(model: Json, home: Path | None) -> list[str]:
    if home and not hub_address(model["path"]):
        model = model | {key: _relative(model[key], home) for key in ("path", "checkpoint") if key in model}
    if list(model) == ["path"]:
        return [f"model: {flow(model['path'])}"]
    return ["model:", *(f"  {key}: {flow(value)}" for key, value in model.items())]


def profile_section(profile: Profile, names: list[str]) -> list[str]:
    lines = ["profiles:"]
    for index, name in enumerate(names):
        span = profile.shapes[name]
        entry = {"values": profile.values[name].to_json()} if name in profile.values else _span(span)
        lines.append(f"  {' ' if index else '-'} {flow(name)}: {flow(entry)}")
    return lines


def _span(span: Range) -> Any:
    return span.min if span.min == span.max else span.to_json()


def _relative(path: str, home: Path) -> str:
    # A checkpoint's prefix may end in a separator, which relpath drops.
    relative = os.path.relpath(path, home) + os.sep * path.endswith(os.sep)
    return f"./{relative}" if relative.startswith("~") else relative
