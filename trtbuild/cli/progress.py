"""Progress on standard error: a live bar in a terminal, and plain lines in a log.

Builds that run side by side each report from a thread of their own.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trtbuild import progress
from trtbuild.cli import output
from trtbuild.progress import StageEvent, Step

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def shown() -> Iterator[None]:
    with _bar() if sys.stderr.isatty() else progress.listening(_Lines()):
        yield


class _Lines(threading.local):
    def __init__(self) -> None:
        self.stage = ""
        self.last_line = time.monotonic()

    def __call__(self, event: Step | StageEvent) -> None:
        if isinstance(event, StageEvent):
            self.stage = event.stage
            self._write(
                event.status if event.status == "started" else f"{event.status} ({event.seconds:.1f} s)"
            )
        elif time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            self._write(event.text + (f" ({event.done}/{event.total})" if event.total else ""))

    def _write(self, text: str) -> None:
        self.last_line = time.monotonic()
        sys.stderr.write(output.plain(f"{self.stage}: {text}\n"))
        sys.stderr.flush()


@contextmanager
def _bar() -> Iterator[None]:
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
    from rich.table import Column

    detail = TextColumn(
        "{task.fields[detail]}", "dim", markup=False, table_column=Column(no_wrap=True, max_width=60)
    )
    stage = TextColumn("{task.description}", "bold", markup=False)
    columns = (SpinnerColumn(), stage, BarColumn(20), TimeElapsedColumn(), detail)
    with Progress(*columns, console=output.stderr(), transient=True, redirect_stdout=False) as bar:
        opening = bar.add_task("reading the model", total=None, detail="")
        rows: dict[int, TaskID] = {}

        def listen(event: Step | StageEvent) -> None:
            thread = threading.get_ident()
            if isinstance(event, Step):
                # One more than the total, or rich would stop the spinner between two phases of a stage.
                total = event.total + 1 if event.total else None
                row = rows.get(thread, opening)
                bar.update(row, detail=output.plain(event.text), completed=event.done or 0, total=total)
                return
            bar.update(opening, visible=False)
            if thread in rows:
                bar.remove_task(rows.pop(thread))
            if event.status == "started":
                rows[thread] = bar.add_task(output.plain(event.stage), total=None, detail="")

        with progress.listening(listen):
            yield
