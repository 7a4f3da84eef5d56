"""The caller's side of conversion and of the reference: the work itself is done in a child."""

import importlib.util
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from trtbuild import child, records
from trtbuild.errors import ModelError, missing_extra
from trtbuild.outcome import Outcome
from trtbuild.sources import handlers, worker
from trtbuild.sources.request import Feed, SourceSpec, Wanted, wanted_shapes
from trtbuild.sources.source import KINDS, Source

if TYPE_CHECKING:
    from trtbuild.config import Config
    from trtbuild.graph import Array

_NO_GPU = ("CUDA_VISIBLE_DEVICES", "-1")
_SAME_ORDER = ("PYTHONHASHSEED", "0")  # the converters name things in the order of their sets
# Only its kernels run channels-first models on a CPU. Without AVX-512, its Conv is a hundred times slower.
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_LACKS_A_KERNEL = re.compile(r"NC?D?HWC?|OpKernel|only support|not support|not implemented", re.IGNORECASE)
_ROLES = {
    "tf": child.Role(
        "TensorFlow",
        (
            _NO_GPU,
            _SAME_ORDER,
            ("KERAS_BACKEND", "tensorflow"),
            ("TF_USE_LEGACY_KERAS", "0"),
            ("TF_CPP_MIN_LOG_LEVEL", "2"),
            (_ONEDNN, "0"),
        ),
    ),
    **dict.fromkeys(("torch", "hf", "timm"), child.Role("PyTorch", (_NO_GPU, _SAME_ORDER))),
}
_PRODUCTS = {"tensorflow": "TensorFlow", "torch": "PyTorch"}


@dataclass(frozen=True)
class ConversionOrder:
    """All that a conversion depends on. Of the profiles, that is little."""

    source: Source
    config: "Config"
    shapes: dict[str, Wanted]
    examples: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, source: Source, config: "Config") -> "ConversionOrder":
        is_traced = source.kind in ("torchscript", "torch-module") or source.is_hugging_face
        shapes, examples = wanted_shapes(config, is_traced)
        return cls(source, config.only("model", "constants"), shapes, examples if is_traced else {})


@dataclass(frozen=True)
class Converted:
    onnx: Path
    outcome: Outcome


@dataclass
class Reference:
    """Runs the source in its own framework."""

    title: str
    role: child.Role
    request: SourceSpec
    timeout: float
    log: Path

    def __call__(self, feed: Feed) -> Feed:
        work = partial(worker.run, self.request, feed)
        try:
            return child.call(self.role, work, self.timeout, self.log)
        except ModelError as error:
            if (_ONEDNN, "0") not in self.role.env or not _LACKS_A_KERNEL.search(str(error)):
                raise
        child.release(self.role)
        self.role = replace(self.role, env=tuple((dict(self.role.env) | {_ONEDNN: "1"}).items()))
        return child.call(self.role, work, self.timeout, self.log)

    @property
    def generates(self) -> bool:
        return self.request.kind == "transformers"

    def generate(self, prompt: Feed, for_the_encoder: Feed, count: int) -> "Array":
        work = partial(worker.generate, self.request, prompt, for_the_encoder, count)
        scores: Array = child.call(self.role, work, self.timeout, self.log)
        return scores


def convert(order: ConversionOrder, work: Path) -> Converted:
    source = order.source
    if source.is_onnx:
        assert source.path
        return Converted(source.path, Outcome("already ONNX", records.Convert(kind=source.kind)))
    role, request = role_for(source.kind, order.config.model.handlers), _request(order, work)
    target = work / "converted.onnx"
    done = child.call(role, partial(worker.convert, request, target), log=work / "convert.log")
    summary = f"{source.title} to ONNX opset {done.opset} with {done.converter}"
    record = records.Convert(
        kind=source.kind,
        converter=done.converter,
        opset=done.opset,
        inputs=done.inputs,
        outputs=done.outputs,
        notes=done.notes,
        limits=done.limits,
    )
    return Converted(target, Outcome(summary, record, done.warnings))


@contextmanager
def reference(source: Source, config: "Config", work: Path) -> Iterator[Reference | None]:
    if source.is_onnx:
        yield None
        return
    role, log = role_for(source.kind, config.model.handlers), work / "reference.log"
    request = _request(ConversionOrder.of(source, config), work)
    runner = Reference("", role, request, config.limits.run_time, log)
    with child.scope():
        try:
            runner.title = child.call(role, partial(worker.title, request), log=log)
            yield runner
        finally:
            child.release(runner.role)


def role_for(kind_name: str, handler_files: Sequence[Path] = ()) -> child.Role:
    """The child that reads this kind of model, if its framework is installed."""
    kind = KINDS[kind_name]
    for module in kind.modules:
        if importlib.util.find_spec(module) is None:
            raise missing_extra(f"{_PRODUCTS.get(module, module)}, which a {kind.title} needs,", kind.extra)
    role = _ROLES[kind.extra]
    if not handler_files:
        return role
    # What handlers register cannot be taken back, so each set of them has a process of its own.
    return child.Role(role.title, (*role.env, ("TRTBUILD_HANDLERS", handlers.fingerprint(handler_files))))


def _request(order: ConversionOrder, work: Path) -> SourceSpec:
    source, model = order.source, order.config.model
    request = SourceSpec(
        token=source.token,
        kind=source.kind,
        path=source.graph or source.path or work / f"model-{source.token}",
        in_memory=source.path is None,
        checkpoint=source.checkpoint,
        inputs=model.inputs,
        outputs=model.outputs,
        opset=model.opset,
        signature=model.signature,
        custom_objects=model.custom_objects,
        handlers=tuple(model.handlers),
        input_types=dict(model.input_types),
        trust_code=model.trust_code or source.path is None,
        task=model.task,
        part=model.part,
        constants=order.config.constants,
        shapes=order.shapes,
        examples=order.examples,
    )
    if request.in_memory and not request.path.exists():
        if source.kind == "torch-module" and importlib.util.find_spec("cloudpickle") is None:
            raise missing_extra("cloudpickle, which a module in memory needs,", "torch")
        reader = importlib.import_module(f"trtbuild.sources.{KINDS[source.kind].reader}")
        reader.store(source.instance, request)
    return request
