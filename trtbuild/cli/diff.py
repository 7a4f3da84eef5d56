"""`trtbuild diff`."""

from pathlib import Path
from typing import Annotated

import typer

from trtbuild.cli.output import guarded, print_json, stdout
from trtbuild.errors import ConfigError


def command(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A build's folder. Only its report is read.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Another.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for CI to post.")] = False,
) -> None:
    """Show what changed between two builds."""
    with guarded(as_json):
        from trtbuild.commands.diff import diff
        from trtbuild.report import markdown, terminal

        if as_json and as_markdown:
            raise ConfigError("--json and --markdown cannot share the output.", "Give one of them.")
        document = diff(old, new)
        if as_json:
            print_json(document)
        elif as_markdown:
            typer.echo(markdown.difference(document), nl=False)
        else:
            stdout().print(terminal.difference(document))
