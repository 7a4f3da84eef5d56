"""`trtbuild inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from trtbuild.cli import options
from trtbuild.cli.output import guarded, print_json, stdout


def command(
    path: Annotated[
        Path, typer.Argument(metavar="MODEL|DIR", help="A model, a config, or a build's folder.")
    ],
    shape: options.ShapeOption = None,
    overrides: options.SetOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Show a model's layers, shapes, types and connections, or a built engine's record."""
    with guarded(as_json):
        from trtbuild.commands.inspection import inspect

        document = inspect(path, options.shapes(shape), overrides or ())
        if as_json:
            print_json(document)
        elif "stages" in document:
            from trtbuild import folder
            from trtbuild.report import terminal

            stdout().print(terminal.record(document))
            for later in folder.later_runs(path):
                stdout().print(
                    terminal.line(f"A later run did not replace this build: see {later}.", "yellow")
                )
        else:
            from trtbuild.report import listing

            typer.echo("\n".join(listing.lines(document)))
