"""`trtbuild run`."""

from pathlib import Path
from typing import Annotated

import typer

from trtbuild.cli.output import guarded, print_json, stdout

_MOST_LINES = 20


def command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A build.")],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Samples, or folders of them.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="Where the results go.")] = Path(
        "results"
    ),
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Run a build on pictures or other samples, and draw what it finds."""
    with guarded(as_json):
        from trtbuild.cli.progress import shown
        from trtbuild.commands.running import run
        from trtbuild.report import terminal

        with shown():
            done = run(directory, inputs, out)
        if as_json:
            print_json(done.document)
            return
        more = [f"and {len(done.lines) - _MOST_LINES} more"] * (len(done.lines) > _MOST_LINES)
        entries = [
            ("Ran", [done.document["ran"]]),
            ("Results", [*done.lines[:_MOST_LINES], *more]),
            ("Warning", done.document["warnings"]),
            ("Wrote", [str(done.file)]),
        ]
        stdout().print(terminal.labelled(entries))
