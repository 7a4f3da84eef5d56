import contextvars
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from trtbuild import progress
from trtbuild.cli import progress as display
from trtbuild.progress import StageEvent


class Terminal(io.StringIO):
    def isatty(self):
        return True


def side_by_side(monkeypatch, stream):
    """What two builds show, when both are in a stage at once."""
    monkeypatch.setattr(sys, "stderr", stream)
    both = Barrier(2, timeout=10)

    def build(name):
        for stage in ("rewrite", "verify"):
            progress.emit(StageEvent(f"{name} {stage}", "started"))
            both.wait()
            progress.step(f"step of {name}")
            both.wait()

    with display.shown(), ThreadPoolExecutor(2) as threads:
        for job in [threads.submit(contextvars.copy_context().run, build, name) for name in "ab"]:
            job.result()
    return stream.getvalue()


def test_each_build_has_a_row_of_its_own(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    rows = side_by_side(monkeypatch, Terminal()).splitlines()
    for name in "ab":
        assert any(f"{name} verify" in row and f"step of {name}" in row for row in rows)


def test_a_line_in_a_log_names_its_own_build(monkeypatch):
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_LINES", -1)
    lines = side_by_side(monkeypatch, io.StringIO()).splitlines()
    assert {"a verify: step of a", "b verify: step of b"} <= set(lines)
