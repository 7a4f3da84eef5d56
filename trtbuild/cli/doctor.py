"""`trtbuild doctor`."""

from typing import Annotated

import typer

from trtbuild.cli.output import guarded, print_json, stdout


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Say what is installed, which GPU there is, and what a build here will skip."""
    with guarded(as_json):
        from trtbuild.commands import doctor

        findings = doctor.examine()
        if as_json:
            print_json(findings)
        else:
            stdout().print(doctor.summary(findings))
