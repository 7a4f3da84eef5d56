"""What every command prints with, and how a failure becomes a message and an exit status."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import typer

from trtbuild.errors import Error, as_error

if TYPE_CHECKING:
    from rich.console import Console

CLOSED_PIPE = 141  # as a shell reports SIGPIPE
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LOG_WIDTH = 120
_json_printed = False
_interruptions: list[KeyboardInterrupt] = []


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is how CI cancels a job, unwinding as Ctrl-C does."""


def plain(text: object) -> str:
    """`text` without the characters that could steer a terminal. Line breaks and tabs stay."""
    return _CONTROL.sub("", str(text))


def stdout() -> "Console":
    return _console(sys.stdout)


def stderr() -> "Console":
    return _console(sys.stderr)


def _console(stream: TextIO) -> "Console":
    from rich.console import Console

    class PipeAwareConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    width = None if stream.isatty() or "COLUMNS" in os.environ else _LOG_WIDTH
    return PipeAwareConsole(file=stream, width=width, highlight=False, emoji=False)


def print_json(document: Any) -> None:
    global _json_printed
    text = json.dumps(document, indent=2)
    _json_printed = True
    typer.echo(text)


def print_error(error: Error) -> None:
    label = typer.style("error:", fg="red", bold=True) if not os.environ.get("NO_COLOR") else "error:"
    typer.echo(f"{label} {plain(error)}", err=True)


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C and SIGTERM unwind the command. Each is noted too: an import may make it another error."""

    def interrupt(number: int, _: object) -> NoReturn:
        _interruptions.append(Terminated() if number == signal.SIGTERM else KeyboardInterrupt())
        raise _interruptions[-1]

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    except KeyboardInterrupt as cause:
        print_error(error := _interruption(cause))
        sys.exit(error.exit_status)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _interruption(cause: KeyboardInterrupt) -> Error:
    error = Error("Interrupted.")
    error.exit_status = 128 + (signal.SIGTERM if isinstance(cause, Terminated) else signal.SIGINT)
    return error


def _failure_document(error: Error) -> dict[str, Any]:
    """The build's report if it got as far as one, or else the part of a report that can be given."""
    return error.report or {"format": 1, "status": "failed", "error": error.to_json(), "stages": {}}


@contextmanager
def guarded(as_json: bool = False) -> Iterator[None]:
    """End any failure inside with its message, its exit status and, if asked, one JSON document."""
    try:
        yield
        sys.stdout.flush()
    except (typer.Exit, typer.TyperException):
        raise
    except BrokenPipeError:
        _silence_closed_pipe()
        raise typer.Exit(CLOSED_PIPE) from None
    except (Exception, KeyboardInterrupt) as problem:
        cause = next(iter(_interruptions), problem)
        error = _interruption(cause) if isinstance(cause, KeyboardInterrupt) else as_error(cause)
        if os.environ.get("TRTBUILD_DEBUG", "0") not in ("", "0"):
            import traceback

            traceback.print_exception(problem)
        with suppress(OSError):
            print_error(error)
        try:
            if as_json and not _json_printed:
                print_json(_failure_document(error))
            sys.stdout.flush()
        except OSError:
            _silence_closed_pipe()
        raise typer.Exit(error.exit_status) from None


def begin_command() -> None:
    """Make the standard streams safe for any name, and allow one JSON document."""
    global _json_printed
    _json_printed = False
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")


def _silence_closed_pipe() -> None:
    """Python flushes once more as it exits, and would complain."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
