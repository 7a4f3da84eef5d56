"""The `trtbuild` command. Only this package prints or exits."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from trtbuild.cli import bench, build, deepstream, diff, doctor, init, inspect, output, running, triton
from trtbuild.errors import ConfigError
from trtbuild.version import __version__

COMMANDS = {
    "build": build,
    "inspect": inspect,
    "init": init,
    "diff": diff,
    "run": running,
    "bench": bench,
    "triton": triton,
    "deepstream": deepstream,
    "doctor": doctor,
}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    help="Turn a TensorFlow, Keras, PyTorch or ONNX model into a verified TensorRT engine.",
    epilog="Exit status: 0 done; 1 the model cannot be built, or failed a check; 2 bad config or usage; "
    "3 something is missing from the machine.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _name, _module in COMMANDS.items():
    app.command(_name)(_module.command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"trtbuild {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def run(arguments: Sequence[str]) -> int:
    """Carry out one command line, and return its exit status."""
    output.begin_command()
    try:
        with output.guarded("--json" in arguments):
            try:
                status = app(list(arguments) or ["--help"], prog_name="trtbuild", standalone_mode=False)
            except typer.TyperException as error:
                raise _usage_error(error, arguments) from None
    except typer.Exit as stop:
        return stop.exit_code
    if not arguments:
        return ConfigError.exit_status
    return status if isinstance(status, int) else 0


def _usage_error(error: typer.TyperException, arguments: Sequence[str]) -> ConfigError:
    command = f"trtbuild {arguments[0]}" if arguments[0] in COMMANDS else "trtbuild"
    option = getattr(error, "option_name", "")
    if command == "trtbuild build" and option in build.INSTEAD_OF_TRTEXEC:
        return ConfigError(f"{option} is trtexec's, not trtbuild's.", build.INSTEAD_OF_TRTEXEC[option])
    return ConfigError(error.format_message(), f"See `{command} --help`.")


def main() -> NoReturn:
    # pydantic would read the metadata of every installed package in search of plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports and graphs make many objects and little garbage, and at exit none is worth collecting.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with output.interruptible():
        status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
