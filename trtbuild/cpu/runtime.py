"""Run an ONNX file on the CPU, through Polygraphy and ONNX Runtime, in a child process."""

import importlib
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
from typing_extensions import Self

from trtbuild import child
from trtbuild.errors import Error, ModelError
from trtbuild.target import Target

Feed = dict[str, npt.NDArray[Any]]
Runner = Callable[[Feed], Feed]
# "quick" lets the runtime optimize a large model, "plain" runs each node as written, and "standard" uses
# ONNX's own evaluator.
Mode = Literal["quick", "plain", "standard"]
ROLE = child.Role("ONNX Runtime")
# Below this size, speed does not matter, and running each node as written is the better evidence.
OPTIMIZE_FROM_BYTES = 8 << 20
_TOO_NEW = re.compile("Unsupported model IR version|official released onnx opset|is under development")
_tickets = itertools.count()
_loaded: dict[tuple[int, int], "_Loaded"] = {}  # in the child


class LoadError(ModelError):
    """ONNX Runtime does not take the file, whatever the inputs."""


class OnnxRunner:
    """Casts each input to the type that the file declares, and ignores those that it does not have."""

    def __init__(self, path: Path, timeout: float | None = None, mode: Mode = "quick") -> None:
        self.path, self.timeout, self.mode = path, timeout, mode
        self._ticket = (os.getpid(), next(_tickets))
        self._used = False
        self.tries_both_ways = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._used and (failure is None or issubclass(failure, Exception)):
            with suppress(Error):
                child.call(ROLE, partial(_unload, self._ticket))

    def __call__(self, feed: Feed) -> Feed:
        self._used = True
        try:
            work = partial(_run, self._ticket, self.path, self.mode, feed, self.tries_both_ways)
            return child.call(ROLE, work, self.timeout)
        except child.ChildTimeoutError as error:
            error.remedy = "Look for a Loop that never ends on this data, or raise limits.run_time."
            raise


def warm_up() -> None:
    child.warm_up(ROLE, _import_libraries)


def _import_libraries() -> None:
    for name in ("onnxruntime", "polygraphy.backend.onnxrt", "trtbuild.graph"):
        importlib.import_module(name)


def open_session(path: Path, optimize: bool = False) -> Any:
    """For code that itself runs in the child."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # each open session would hold on to its peak
    options.use_deterministic_compute = True
    options.enable_mem_pattern = False  # it would keep a plan for every shape
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # file order, which holds the least
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.x64quantprecision", "1")  # or 8-bit sums can saturate
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    start = partial(onnxruntime.InferenceSession, sess_options=options, providers=["CPUExecutionProvider"])
    try:
        return start(str(path))
    except Exception as error:  # the runtime has one exception class per status code
        if _TOO_NEW.search(str(error)):
            with suppress(Exception), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                return start(str(_in_oldest_terms(path, Path(scratch))))
        raise LoadError(f"ONNX Runtime cannot load it: {_gist(error, path)}") from None


def _in_oldest_terms(path: Path, scratch: Path) -> Path:
    """A copy for a runtime that is older than the file, as Python 3.10's is."""
    import onnx

    from trtbuild import graph
    from trtbuild.graph import versions

    model = graph.load(path)
    if model.opset > max(onnx.defs.onnx_opset_version(), Target.audited_opset):
        raise LoadError("Nothing here knows what its opset changed.")
    copy = graph.save(model, scratch / path.name)[0]
    versions.stamp(copy, versions.lowest(model))
    return copy


def _gist(error: Exception, path: Path) -> str:
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    text = re.sub(r"/\S+\.(?:cc|h|cpp):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return text.replace(f"Load model from {path} failed:", "").strip()[:500]


class _Loaded:
    """One file, with other ways to run it held in reserve."""

    def __init__(self, path: Path, mode: Mode) -> None:
        from trtbuild import graph
        from trtbuild.cpu import determinism

        self.path = path
        model = graph.load(path)
        self.types = {tensor.name: tensor.dtype for tensor in model.graph.inputs}
        weight = sum(graph.byte_size(c.dtype, c.shape) for c in graph.all_constants(model.graph))
        self.small = weight < OPTIMIZE_FROM_BYTES
        self.optimize = mode == "quick" and not (self.small or determinism.rounds_on_purpose(model))
        unusable = LoadError("ONNX's own evaluator cannot load it.")
        self.runner = _standard_evaluator(path, unusable) if mode == "standard" else self._open(self.optimize)

    def _open(self, optimize: bool) -> Runner:
        from polygraphy.backend.onnxrt import OnnxrtRunner

        # Polygraphy would import PyTorch, for seconds, only to see that an array is no tensor of its own.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
        try:
            runner = OnnxrtRunner(open_session(self.path, optimize))
        except LoadError as error:
            if self.small and "Could not find an implementation" in error.message:
                return _standard_evaluator(self.path, error)
            raise
        runner.activate()
        return lambda feed: dict(runner.infer(feed, check_inputs=False))

    def run(self, feed: Feed, both_ways: bool) -> Feed:
        typed = {name: np.asarray(feed[name], self.types[name]) for name in self.types if name in feed}
        try:
            return self.runner(typed)
        except MemoryError:
            raise
        except Exception as error:
            # Some kernels refuse valid nodes that their optimized twins take, and the other way round.
            if both_ways or self.optimize:
                with suppress(Exception):
                    other = self._open(not self.optimize)
                    outputs = other(typed)
                    self.runner, self.optimize = other, not self.optimize
                    return outputs
            raise ModelError(f"ONNX Runtime cannot run it: {_gist(error, self.path)}") from None


def _standard_evaluator(path: Path, refusal: LoadError) -> Runner:
    """Slow, but it has operators and types that the runtime lacks or gets wrong."""
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(str(path))
    except Exception:
        raise refusal from None
    return lambda feed: dict(zip(evaluator.output_names, evaluator.run(None, feed), strict=True))


def _run(ticket: tuple[int, int], path: Path, mode: Mode, feed: Feed, both_ways: bool) -> Feed:
    if ticket not in _loaded:
        _loaded[ticket] = _Loaded(path, mode)
    return _loaded[ticket].run(feed, both_ways)


def _unload(ticket: tuple[int, int]) -> None:
    _loaded.pop(ticket, None)
