"""Run a function in a child process, so that a crash, a hang or a flood of logs becomes an error message.

Calls of one `Role` inside a `scope()` share a process, which pays for heavy imports once. The process
ends with the scope, and with the parent however that dies.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from trtbuild import progress
from trtbuild.errors import MachineError, ModelError

T = TypeVar("T")
_LOG_TAIL_LINES = 6
# Load this very package by its path: putting its parent on sys.path could shadow other modules.
_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path);"  # "" is the working folder, which is the user's
    "import importlib.util as u;"
    "s = u.spec_from_file_location('trtbuild', sys.argv[1]);"
    "s.loader.exec_module(sys.modules.setdefault('trtbuild', u.module_from_spec(s)));"
    "from trtbuild.child_main import serve; serve(int(sys.argv[2]))"
)


@dataclass(frozen=True)
class Role:
    """A kind of child: its name in messages ("the TensorRT builder"), and its environment variables."""

    title: str
    env: tuple[tuple[str, str], ...] = ()


class ChildError(ModelError):
    """The child crashed, or raised something other than a trtbuild error."""


class OutOfMemoryError(MachineError):
    pass


class ChildTimeoutError(ChildError):
    """The child was stopped at its time limit."""


class _Process:
    def __init__(self, role: Role) -> None:
        self.noise: IO[bytes] = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed in stop()
        self.noise_taken = 0
        self.busy = False
        self.unwanted = 0  # replies to come that nobody waits for
        self.replies: queue.Queue[tuple[str, Any]] = queue.Queue()
        package = Path(__file__).with_name("__init__.py")
        self.popen = subprocess.Popen(
            [sys.executable, "-c", _BOOT, str(package), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.noise,
            env={**os.environ, **dict(role.env)},
        )
        self.reader = threading.Thread(target=self._read_replies, daemon=True)
        self.reader.start()

    def _read_replies(self) -> None:
        assert self.popen.stdout
        with suppress(Exception), self.popen.stdout:  # a dying child can cut a reply anywhere
            while True:
                self.replies.put(pickle.load(self.popen.stdout))
        self.replies.put(("ended", None))

    def send(self, work: Callable[[], Any]) -> None:
        assert self.popen.stdin
        request = pickle.dumps((Path.cwd(), sys.path, pickle.dumps(work, protocol=5)), protocol=5)
        self.busy = True
        with suppress(OSError):  # the reader reports a dead child
            self.popen.stdin.write(request)
            self.popen.stdin.flush()

    def take_noise(self) -> str:
        self.noise.seek(self.noise_taken)
        text = self.noise.read()
        self.noise_taken += len(text)
        return text.decode(errors="replace")

    def stop(self) -> None:
        assert self.popen.stdin
        self.popen.kill()
        self.popen.wait()
        with suppress(OSError):
            self.popen.stdin.close()
        self.noise.close()


@dataclass
class _Scope:
    keep: bool
    processes: dict[Role, _Process] = field(default_factory=dict)

    def process(self, role: Role) -> _Process:
        known = self.processes.get(role)
        if known and (known.busy or known.popen.poll() is not None):
            self.stop(role)
        if role not in self.processes:
            self.processes[role] = _Process(role)
        return self.processes[role]

    def stop(self, role: Role) -> None:
        if process := self.processes.pop(role, None):
            process.stop()


_scope: ContextVar[_Scope | None] = ContextVar("child_scope", default=None)


@contextmanager
def scope(keep: bool = False) -> Iterator[_Scope]:
    """Share children until the outermost scope ends. With `keep`, `release` leaves them running."""
    if outer := _scope.get():
        yield outer
        return
    opened = _Scope(keep)
    token = _scope.set(opened)
    try:
        yield opened
    finally:
        _scope.reset(token)
        for role in list(opened.processes):
            opened.stop(role)


def leave_scope() -> None:
    """For a new thread, which may not share its parent's children."""
    _scope.set(None)


def release(role: Role) -> None:
    """Give back the memory of a child that is not needed for now."""
    if (current := _scope.get()) and not current.keep:
        current.stop(role)


@dataclass(frozen=True)
class Pending(Generic[T]):
    """A call under way. Another call of the same role before `result` abandons it."""

    role: Role
    owner: _Scope
    process: _Process

    def result(self, timeout: float | None = None, log: Path | None = None) -> T:
        kind, payload = self._await_reply(timeout)
        noise = self.process.take_noise()
        if log and noise:
            with log.open("a", encoding="utf-8") as file:
                file.write(noise)
        if kind in ("timeout", "ended"):
            raise self._ended_error(kind, timeout, noise)
        self.process.busy = False
        if kind == "error":
            raise payload
        if kind == "memory":
            raise self._memory_error()
        if kind == "unexpected":
            raise ChildError(f"{self._subject} failed: {payload}")
        value: T = payload
        return value

    def _await_reply(self, timeout: float | None) -> tuple[str, Any]:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            try:
                kind, payload = self.process.replies.get(timeout=left)
            except queue.Empty:
                return "timeout", None
            if kind == "progress":
                progress.emit(payload)
            elif self.process.unwanted and kind != "ended":
                self.process.unwanted -= 1
            else:
                return kind, payload

    @property
    def _subject(self) -> str:
        return self.role.title[:1].upper() + self.role.title[1:]

    def _memory_error(self) -> MachineError:
        return OutOfMemoryError(
            f"{self._subject} ran out of memory, or was killed.",
            "Give the machine or container more memory, or lower the profile's maximum.",
        )

    def _ended_error(self, kind: str, timeout: float | None, noise: str) -> Exception:
        status = None
        if kind == "ended":
            with suppress(subprocess.TimeoutExpired):
                status = self.process.popen.wait(5)
        self.owner.stop(self.role)
        if kind == "timeout":
            return ChildTimeoutError(f"{self._subject} did not finish in {timeout:g} s.")
        if status == -9:
            return self._memory_error()
        how = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        tail = [line[:300] for line in noise.splitlines() if line.strip()][-_LOG_TAIL_LINES:]
        return ChildError(f"{self._subject} crashed ({how}).", details=tail)


def start(role: Role, work: Callable[[], T]) -> Pending[T]:
    """Begin `work` in the role's child and return at once. Needs an open `scope`."""
    current = _scope.get()
    assert current, "child.start needs a scope"
    process = current.process(role)
    process.send(work)
    return Pending(role, current, process)


def warm_up(role: Role, imports: Callable[[], object]) -> None:
    """Let a child that is not running yet start and import meanwhile. A failure shows in the next call."""
    if (current := _scope.get()) and role not in current.processes:
        process = start(role, imports).process
        process.busy, process.unwanted = False, 1


def call(role: Role, work: Callable[[], T], timeout: float | None = None, log: Path | None = None) -> T:
    """Run `work`, a `functools.partial` of a module-level function, and append what it prints to `log`."""
    with scope():
        return start(role, work).result(timeout, log)
