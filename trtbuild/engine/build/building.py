"""Parse and build: one code path for TensorRT 8.6, 10, 11 and TensorRT-RTX. Runs in the builder's child."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trtbuild import progress
from trtbuild.engine import plugins
from trtbuild.engine.build import saved_caches, settings
from trtbuild.engine.build.settings import Settings
from trtbuild.engine.library import Library
from trtbuild.engine.parser.parsing import Complaint, complaints
from trtbuild.engine.parser.wiring import Wiring, trace
from trtbuild.engine.plan import log
from trtbuild.engine.plan.listing import Listing, UnreadableError
from trtbuild.errors import ConfigError
from trtbuild.profiles import Profile

INCONSISTENT = "not self-consistent"
_PROGRESS_SECONDS = 0.1


@dataclass(frozen=True)
class BuildOrder:
    """Without `plan` the engine is built and thrown away."""

    onnx: Path
    profiles: Sequence[Profile]
    settings: Settings
    plan: Path | None = None
    timing_cache: Path | None = None
    input_names: Sequence[str] = ()
    lists_layers: bool = False


@dataclass(frozen=True)
class Attempt:
    """`size` is the plan's, in bytes, and 0 if there is none. A `listing` that is text says why it is not."""

    size: int = 0
    complaints: list[Complaint] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    shape_inputs: list[str] = field(default_factory=list)
    renamed_outputs: dict[str, str] = field(default_factory=dict)
    wiring: Wiring = field(default_factory=Wiring)
    embedded_plugins: list[str] = field(default_factory=list)
    listing: Listing | str = "engine.list_kernels is false"
    weight_bytes: int | None = None
    seconds: float = 0.0


def attempt(library: Library, request: BuildOrder) -> Attempt:
    library.echo, library.wanted, started = True, log.WANTED, time.monotonic()
    try:
        return replace(_attempt(library, request), seconds=time.monotonic() - started)
    finally:
        library.echo, library.wanted = False, ()


def _attempt(library: Library, request: BuildOrder) -> Attempt:
    weakly_typed = not request.settings.is_strongly_typed(library.target)
    network = library.new_network(weakly_typed)
    parser = library.new_parser(network)  # it owns the weights, so it must outlive the build
    progress.step("parsing")
    if not parser.parse_from_file(str(request.onnx)):
        return Attempt(complaints=complaints(parser), errors=library.logged())
    config = library.builder.create_builder_config()
    settings.apply(library, config, request.settings)
    if request.lists_layers:
        config.profiling_verbosity = library.trt.ProfilingVerbosity.DETAILED
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    renamed = _restore_input_names(network, inputs, request.input_names)
    wiring = trace(library.trt, network)
    _add_profiles(library, config, inputs, request.profiles)
    _allow_plain_attention(library.trt, network)
    embedded = _embed_plugins(library, parser, config) if request.settings.version_compatible else []
    if weakly_typed:
        _follow_graph_types(library.trt, network, config)
    timings = _load_timings(config, request.timing_cache) if request.timing_cache else None
    monitor = _monitor(library.trt)
    if monitor:
        config.progress_monitor = monitor
    progress.step("building")
    plan = library.builder.build_serialized_network(network, config)
    warnings = list(dict.fromkeys(library.warnings))
    if plan is None:
        return Attempt(errors=library.logged(), warnings=warnings)
    if timings and request.timing_cache:
        _save_timings(config, timings, request.timing_cache)
    if request.plan and not any(INCONSISTENT in line for line in warnings):
        request.plan.write_bytes(plan)
    shape_inputs = [tensor.name for tensor in inputs if tensor.is_shape_tensor]
    built = Attempt(plan.nbytes, [], [], warnings, shape_inputs, renamed, wiring, embedded)
    if not request.lists_layers:
        return built
    return replace(built, listing=_listing(library), weight_bytes=log.weight_bytes(library.noted))


def _listing(library: Library) -> Listing | str:
    try:
        return log.read(library.noted)
    except UnreadableError as reason:
        return str(reason)


def _embed_plugins(library: Library, parser: Any, config: Any) -> list[str]:
    """A version-compatible plan brings its own runtime, which has no plugins but those in the plan."""
    needed = list(parser.get_used_vc_plugin_libraries())
    for path in needed:
        library.trt.get_plugin_registry().load_library(path)
    embedded = list(dict.fromkeys([*needed, *map(str, plugins.embeddable())]))
    if embedded:
        config.plugins_to_serialize = embedded
    return embedded


def _restore_input_names(network: Any, inputs: list[Any], names: Sequence[str]) -> dict[str, str]:
    """Give the inputs their `names` back, and return the outputs that had to give way.

    The parser calls an input that is also an output `__NAME`, and a Loop's condition as the body does.
    """
    moved = {name: x for name, x in zip(names, inputs, strict=False) if x.name not in names}
    if not moved:
        return {}
    outputs = {(output := network.get_output(i)).name: output for i in range(network.num_outputs)}
    inner = (layer.get_output(i) for layer in _layers(network) for i in range(layer.num_outputs))
    taken = {*names, *(tensor.name for tensor in inner if tensor is not None)}
    renamed = {}
    for name in sorted(moved):
        if name in outputs:
            fresh = f"{name}_out"
            while fresh in taken:
                fresh += "_"
            taken.add(fresh)
            outputs[name].name = renamed[name] = fresh
        moved[name].name = name
    return renamed


def _add_profiles(library: Library, config: Any, inputs: list[Any], profiles: Sequence[Profile]) -> None:
    varying = [tensor for tensor in inputs if tensor.is_shape_tensor or -1 in tuple(tensor.shape)]
    for index, profile in enumerate(profiles if varying else ()):
        made = library.builder.create_optimization_profile()
        try:
            for tensor in varying:
                _set_range(made, tensor, profile, index)
            accepted = config.add_optimization_profile(made) >= 0
        except (RuntimeError, TypeError):  # the second is for a number that does not fit
            accepted = False
        if not accepted:
            raise ConfigError(
                f"TensorRT does not accept profile {index}.",
                "Each input needs min <= opt <= max on every axis, and sizes that fit in 32 bits.",
                details=library.logged(),
                key=("profiles", index),
            )


def _set_range(made: Any, tensor: Any, profile: Profile, index: int) -> None:
    if -1 in tuple(tensor.shape):
        span = profile.shapes[tensor.name]
        made.set_shape(tensor.name, span.min, span.opt, span.max)
    if not tensor.is_shape_tensor:
        return
    if tensor.name not in profile.values:
        raise ConfigError(
            f"The contents of the input '{tensor.name}' decide a shape, so TensorRT needs their range.",
            f"Give it in each profile, as {tensor.name}: {{values: {{min: [...], opt: [...], max: [...]}}}},"
            f" or freeze it with constants: {{{tensor.name}: VALUE}}.",
            key=("profiles", index),
        )
    span = profile.values[tensor.name]
    made.set_shape_input(tensor.name, list(span.min), list(span.opt), list(span.max))


def _layers(network: Any) -> list[Any]:
    return [network.get_layer(index) for index in range(network.num_layers)]


def _allow_plain_attention(trt: Any, network: Any) -> None:
    """Left alone, an Attention for which no fused kernel exists fails the build."""
    if not hasattr(trt, "IAttentionInputLayer"):
        return
    for layer in _layers(network):
        if layer.type == trt.LayerType.ATTENTION_INPUT:
            layer.__class__ = trt.IAttentionInputLayer  # how the bindings downcast
            layer.attention.decomposable = True


def _follow_graph_types(trt: Any, network: Any, config: Any) -> None:
    """A weakly typed network picks its types: allow what the graph uses, and hold the rest to FP32."""
    layers = _layers(network)
    if any(layer.type in (trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE) for layer in layers):
        config.set_flag(trt.BuilderFlag.INT8)
    made = [(layer, {layer.get_output(i).dtype for i in range(layer.num_outputs)}) for layer in layers]
    if not any(trt.DataType.HALF in types for _, types in made):
        return
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    for layer, types in made:
        read = {tensor.dtype for i in range(layer.num_inputs) if (tensor := layer.get_input(i)) is not None}
        quantizes = layer.type in (trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE)
        if types == read == {trt.DataType.FLOAT} and not quantizes:
            layer.precision = trt.DataType.FLOAT


def _load_timings(config: Any, path: Path) -> Any:
    for blob in (saved_caches.read(path), b""):  # a damaged file gives way to an empty cache
        timings = config.create_timing_cache(blob)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            return timings
    return None


def _save_timings(config: Any, timings: Any, path: Path) -> None:
    def merge(saved: bytes) -> bytes:
        if saved and (other := config.create_timing_cache(saved)) is not None:
            timings.combine(other, ignore_mismatch=False)
        return bytes(timings.serialize())

    saved_caches.update(path, merge)


def _monitor(trt: Any) -> Any:
    if not hasattr(trt, "IProgressMonitor"):
        return None

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.totals: dict[str, int] = {}
            self.shown = 0.0

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self.totals[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            if time.monotonic() - self.shown > _PROGRESS_SECONDS:
                self.shown = time.monotonic()
                progress.step(phase_name.lower(), step + 1, self.totals.get(phase_name))
            return True

        def phase_finish(self, phase_name: str) -> None:
            self.totals.pop(phase_name, None)

    return Monitor()
