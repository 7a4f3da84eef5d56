"""The options that `inspect` and `init` share."""

import re
from typing import Annotated

import typer

from trtbuild.errors import ConfigError

ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=SHAPE", help="An input's shape, as in images=1x3x640x640; may repeat."
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A key of the config, as in model.outputs=logits; may repeat."
    ),
]


def shapes(typed: list[str] | None) -> dict[str, tuple[int, ...]]:
    """`NAME=1x3x8x8`, or trtexec's `NAME:1x3x8x8`."""
    from trtbuild.config import parse_shapes

    found: dict[str, tuple[int, ...]] = {}
    for entry in typed or ():
        if "=" not in entry and ":" not in entry:
            raise ConfigError(f"--shape {entry} names no input.", "Write it like --shape images=1x3x224x224.")
        for name, shape in parse_shapes(
            re.sub(r"=(?=[\dxX*, \[\]()-]*(,|$))", ":", entry), "--shape"
        ).items():
            if found.setdefault(name, shape) != shape:
                raise ConfigError(f"--shape gives '{name}' twice.", "Keep one of them.")
    return found
