"""Every patch of tf2onnx, with its reason."""

import itertools
import logging
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

from tf2onnx import tfonnx, utils
from tf2onnx.graph import Node
from tf2onnx.handler import tf_op

from trtbuild.sources.request import first_line


class Failures(logging.Handler):
    """tf2onnx only logs the nodes that it cannot convert, and may then write an invalid model."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.lacking: dict[str, str] = {}  # by node, its operator
        self.failed: dict[str, str] = {}  # by node, the reason
        self.other = ""

    def emit(self, record: logging.LogRecord) -> None:
        arguments = [str(item) for item in record.args or ()]
        if str(record.msg).startswith("Tensorflow op ["):
            self.lacking[arguments[0]] = arguments[1]
        elif str(record.msg).startswith("Failed to convert node") and record.exc_info and record.exc_info[1]:
            self.failed[arguments[0]] = first_line(record.exc_info[1], 200)
        elif str(record.msg).startswith("rewriter "):
            self.other = self.other or arguments[1]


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


@contextmanager
def never_folding(ops: Container[str]) -> Iterator[None]:
    """tf2onnx computes a fake quantizer of weights, and so loses that they are quantized."""
    fold = tfonnx.compute_const_folding_using_tf

    def fold_others(graph: Any, *rest: Any) -> Any:
        others = [each for each in graph.get_operations() if each.type not in ops]
        return fold(SimpleNamespace(get_operations=lambda: others), *rest)

    tfonnx.compute_const_folding_using_tf = fold_others
    try:
        yield
    finally:
        tfonnx.compute_const_folding_using_tf = fold


def users_handlers(opset: int) -> dict[str, tuple[Callable[..., None], list[str]]]:
    """What others registered with `tf_op`, as `custom_op_handlers`: else a later version of its own wins."""
    return {
        op: (partial(_handle, handler, options), [])
        for versions in tf_op.get_opsets().values()
        for handlers in versions[: opset + 1]
        for op, (handler, options) in handlers.items()
        if handler.__module__.partition(".")[0] != "tf2onnx"
    }


def _handle(handler: Callable[..., None], options: dict[str, Any], graph: Any, node: Any, *_: Any) -> None:
    op, node.type = node.type, options.get("onnx_op", node.type)
    handler(graph, node, **(options | {"tf_op": op}))
