"""`trtbuild init`."""

import sys
from contextlib import suppress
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
    """Print a commented config that builds the model."""
    with guarded(False):
        from trtbuild.commands.starter import starter

        home = None if path.is_absolute() or str(path).startswith("~") else _home()
        config = starter(path, options.shapes(shape), overrides or (), home)
        for warning in config.warnings:
            typer.echo(f"warning: {plain(warning)}", err=True)
        typer.echo(config.text.encode(), nl=False)  # a config is UTF-8, whatever the terminal is


def _home() -> Path:
    """The folder of the file that standard output goes to, where the system tells; else the current one."""
    with suppress(OSError, ValueError):
        target = Path(f"/proc/self/fd/{sys.stdout.fileno()}").resolve()
        if target.is_file() and target.suffix in (".yaml", ".yml"):
            return target.parent
    return Path.cwd()
