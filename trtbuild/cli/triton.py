"""`trtbuild triton`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from trtbuild.cli.output import guarded, stdout


def command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A finished build.")],
    repository: Annotated[Path, typer.Argument(metavar="REPOSITORY", help="Triton's model repository.")],
    onnx: Annotated[bool, typer.Option("--onnx", help="Lay out the repaired ONNX, not the engine.")] = False,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The model's name; by default the build's.")
    ] = None,
) -> None:
    """Lay a build out for Triton Inference Server."""
    with guarded(False):
        from trtbuild.report import facts, terminal
        from trtbuild.serving.triton import lay_out

        layout = lay_out(directory, repository, onnx=onnx, name=name)
        batch = layout.batching
        source = f"--model-repository={shlex.quote(str(repository.absolute()))}"
        entries = [
            ("Wrote", [str(layout.config), str(layout.model)]),
            ("Batching", [f"up to {batch.size}" if batch.size else f"off: {batch.reason}"]),
            ("Sizes", facts.valid_sizes(layout.report)),
            ("Runtime", [] if onnx else facts.loads_in(layout.report)),
            ("Triton", layout.releases),
            ("Warning", layout.warnings),
            ("Serve with", [" ".join(["tritonserver", source, *layout.server_options])]),
        ]
        stdout().print(terminal.headline(layout.report), terminal.labelled(entries))
