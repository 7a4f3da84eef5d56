"""How the library says what it is doing without printing: the CLI listens, and by default nobody does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Step:
    text: str
    done: int | None = None
    total: int | None = None


@dataclass(frozen=True)
class StageEvent:
    stage: str
    status: str  # "started", or how the stage ended
    seconds: float = 0.0


Listener = Callable[[Step | StageEvent], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Put `label` before the names of stages, to tell several builds apart."""
    outer = _listener.get()

    def relay(event: Step | StageEvent) -> None:
        if outer:
            outer(replace(event, stage=label + event.stage) if isinstance(event, StageEvent) else event)

    with listening(relay):
        yield


def emit(event: Step | StageEvent) -> None:
    if listener := _listener.get():
        listener(event)


def step(text: str, done: int | None = None, total: int | None = None) -> None:
    emit(Step(text, done, total))
