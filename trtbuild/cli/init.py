"""`trtbuild init`."""

from pathlib import Path
from typing import Annotated

import typer

from trtbuild.cli import options
from trtbuild.cli.output import guarded, plain


def command(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="The model's file or folder.")],
    shape: options.ShapeOption = None,
    overrides: options.SetOption = None,
) -> None:
    """Print a commented config that builds the model. Save it in the current folder."""
    with guarded(False):
        from trtbuild.starter import starter

        config = starter(path, options.shapes(shape), overrides or ())
        for warning in config.warnings:
            typer.echo(f"warning: {plain(warning)}", err=True)
        typer.echo(config.text.encode(), nl=False)  # a config is UTF-8, whatever the terminal is
