"""`trtbuild deepstream`."""

from pathlib import Path
from typing import Annotated

import typer

from trtbuild.cli.output import guarded, stdout


def command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A finished build.")],
    home: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where nvinfer's files go.")],
) -> None:
    """Write nvinfer's config and labels for a build."""
    with guarded(False):
        from trtbuild.report import terminal
        from trtbuild.serving.deepstream import lay_out

        layout = lay_out(directory, home)
        entries = [
            ("Wrote", [*map(str, layout.files)]),
            ("Warning", layout.warnings),
            ("Compile", layout.steps),
        ]
        stdout().print(terminal.headline(layout.report), terminal.labelled(entries))
