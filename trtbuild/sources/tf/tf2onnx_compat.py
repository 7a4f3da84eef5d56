"""Every patch of tf2onnx, with its reason."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from tf2onnx import utils
from tf2onnx.graph import Node

from trtbuild.sources.request import first_line


class Failures(logging.Handler):
    """tf2onnx only logs the nodes that it cannot convert, and may then write an invalid model."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.lacking: dict[str, list[str]] = defaultdict(list)
        self.failed: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        arguments = [str(item) for item in record.args or ()]
        if str(record.msg).startswith("Tensorflow op ["):
            self.lacking[arguments[1]].append(arguments[0])
        elif str(record.msg).startswith("Failed to convert node") and record.exc_info and record.exc_info[1]:
            self.failed[arguments[0]] = first_line(record.exc_info[1], 200)


@contextmanager
def listening() -> Iterator[Failures]:
    failures, echo = Failures(), logging.StreamHandler()
    logger = logging.getLogger("tf2onnx")
    logger.handlers, before = [failures, echo], logger.handlers
    try:
        yield failures
    finally:
        logger.handlers = before


@contextmanager
def leaving_constants_alone() -> Iterator[None]:
    """After every step tf2onnx writes each node back into a message whose memory only ever grows.

    It reads a constant's value from elsewhere, so for those this wastes gigabytes to no purpose.
    """
    update = Node.update_proto
    Node.update_proto = lambda node, *rest: None if node.is_const() else update(node, *rest)
    try:
        yield
    finally:
        Node.update_proto = update


def make_repeatable() -> None:
    """The same model should give the same file. Names hold a counter, and nodes are hashed by address."""
    utils.INTERNAL_NAME, serials = 1, itertools.count()
    Node.__hash__ = lambda node: cast(Any, node).__dict__.setdefault("serial", next(serials))
