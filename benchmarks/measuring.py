"""Time and peak memory of whole processes, children included."""

import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

Command = Sequence[object]
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e6:,.0f} MB"


def measure(*commands: Command) -> Cost:
    """The commands in turn: their times added, and the highest of their peaks."""
    costs = [_measure(command) for command in commands]
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def in_turn(contestants: dict[str, Callable[[], Cost]], rounds: int) -> dict[str, Cost]:
    """Each contestant's median. They take turns, so that a slow minute falls on all of them."""
    runs = [{name: run() for name, run in contestants.items()} for _ in range(rounds)]
    return {
        name: Cost(
            statistics.median(each[name].seconds for each in runs),
            statistics.median(each[name].peak_bytes for each in runs),
        )
        for name in contestants
    }


def _measure(command: Command) -> Cost:
    peaks, ended = [0], threading.Event()

    def watch(root: psutil.Process) -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            with suppress(psutil.Error):
                peaks.append(sum(each.memory_info().rss for each in (root, *root.children(recursive=True))))

    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        threading.Thread(target=watch, args=(psutil.Process(process.pid),), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != getattr(command, "exit_status", 0):
            log.seek(0)
            raise SystemExit(
                f"{' '.join(map(str, command))} ended with {process.returncode}:\n{log.read()[-2000:]}"
            )
    return Cost(seconds, max(*peaks, usage.ru_maxrss * 1024))


class Failing(list[object]):
    """A command that is meant to end with a usage error."""

    exit_status = 2
