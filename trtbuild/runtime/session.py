"""A plan on the GPU: TensorRT's runtime, engine and execution context, with their buffers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtbuild import cache, device, records
from trtbuild.device.cuda import Cuda, Handle
from trtbuild.engine import wording
from trtbuild.engine.build import saved_caches
from trtbuild.engine.library import Library
from trtbuild.errors import Error, MachineError, ModelError
from trtbuild.outcome import Json
from trtbuild.runtime.buffers import Array, Buffer, output_allocator


class Session:
    """Takes over `cuda`, and closes it. Every method but `close` must be called inside `cuda.current()`."""

    def __init__(self, library: Library, cuda: Cuda, plan: Path, report: records.Report) -> None:
        self.library, self.cuda = library, cuda
        self.inputs: dict[str, Buffer] = {}
        self.outputs: dict[str, Buffer] = {}
        self.context: Any = None
        self._runtime: Any = None
        self._engine: Any = None
        self._runtime_config: Any = None
        self._kernels: Any = None
        self._profiler: Any = None
        self._profile = 0
        try:
            with cuda.current():
                self._open(plan, report)
        except BaseException:
            self.close()
            raise

    def _open(self, plan: Path, report: records.Report) -> None:
        trt = self.library.trt
        self.stream = self.cuda.stream()
        self._runtime = trt.Runtime(self.library.logger)
        if records.of(report, records.Engine)["requires"]["later_versions"]:
            self._runtime.engine_host_code_allowed = True  # such a plan carries its own runtime
        self._dla_core = records.of(report, records.Engine)["settings"].get("dla_core")
        if self._dla_core is not None:
            self._runtime.DLA_core = self._dla_core
        serialized = plan.read_bytes()
        if self.library.target.compiles_on_load:
            self._require_valid(serialized)
        self._engine = self._runtime.deserialize_cuda_engine(serialized)
        if self._engine is None:
            raise self._failure(MachineError, "TensorRT cannot load the engine on this machine")
        if self.library.target.compiles_on_load:
            self.context = self._engine.create_execution_context(self._rtx_config(report["name"]))
        else:
            self.context = self._engine.create_execution_context()
        if self.context is None:
            raise self._failure(MachineError, "TensorRT cannot create the engine's execution context")
        self.context.nvtx_verbosity = trt.ProfilingVerbosity.LAYER_NAMES_ONLY  # details slow each launch
        self._find_tensors(records.of(report, records.Engine)["renamed_outputs"])

    def _find_tensors(self, renamed: Mapping[str, str]) -> None:
        """Buffers go by the model's names, and each knows the engine's."""
        trt, engine = self.library.trt, self._engine
        in_model = {new: name for name, new in renamed.items()}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            carries_shape = is_input and engine.is_shape_inference_io(name)
            on_host = carries_shape or engine.get_tensor_location(name) == trt.TensorLocation.HOST
            buffer = Buffer(self.cuda, name, engine.get_tensor_dtype(name).name, on_host)
            (self.inputs if is_input else self.outputs)[in_model.get(name, name)] = buffer
        self._varying = {name for name in self.inputs if -1 in tuple(engine.get_tensor_shape(name))}

    def _require_valid(self, serialized: bytes) -> None:
        trt = self.library.trt
        validity, bits = self._runtime.get_engine_validity(serialized)
        if validity == trt.EngineValidity.INVALID:
            flags = trt.EngineInvalidityDiagnostics.__members__
            causes = [name.lower().replace("_", " ") for name, flag in flags.items() if bits & int(flag)]
            raise MachineError(
                f"TensorRT-RTX cannot load the engine here: {', '.join(causes) or 'it gives no reason'}.",
                "Update the NVIDIA driver, or build the engine again for this machine.",
            )

    def _rtx_config(self, name: str) -> Any:
        """Compile the kernels for each shape before running it, and keep them for the next process."""
        strategies = self.library.trt.DynamicShapesKernelSpecializationStrategy
        config = self._runtime_config = self._engine.create_runtime_config()
        if config is None:
            raise self._failure(MachineError, "TensorRT cannot create the engine's runtime config")
        config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
        identity = (self.library.trt.__version__, device.gpus()[0].name, name[:100])
        self._kernels_path = saved_caches.location(cache.KERNELS, *identity)
        kernels = config.create_runtime_cache()
        if kernels is not None:
            if saved := saved_caches.read(self._kernels_path):
                kernels.deserialize(saved)  # a stale or damaged file is refused, and leaves it empty
            self._kernels = kernels if config.set_runtime_cache(kernels) else None
        self.library.forget()
        return config

    def _failure(self, kind: type[Error], cause: str) -> Error:
        return kind(f"{cause}.", details=[wording.readable(line) for line in self.library.logged()])

    def _require(self, accepted: object, what: str) -> None:
        if not accepted:
            raise self._failure(ModelError, f"TensorRT does not accept {what}")

    @property
    def data_dependent(self) -> bool:
        return any(buffer.allocator for buffer in self.outputs.values())

    @property
    def memory(self) -> Json:
        """Bytes of device memory for activations, and for inputs and outputs."""
        engine, buffers = self._engine, (*self.inputs.values(), *self.outputs.values())
        newer = hasattr(engine, "device_memory_size_v2")
        return {
            "activations": engine.device_memory_size_v2 if newer else engine.device_memory_size,
            "buffers": sum(buffer.capacity for buffer in buffers if not buffer.on_host),
        }

    def _bind(self, feed: Mapping[str, Array], profile: int) -> None:
        """Put `feed` in pinned memory, and give every tensor its shape and address."""
        context = self.context
        # An engine whose inputs are all static has one profile, however many the config lists.
        if profile != self._profile and profile < self._engine.num_optimization_profiles:
            self._require(context.set_optimization_profile_async(profile, self.stream.address), "the profile")
            self._profile = profile
        for name, buffer in self.inputs.items():
            buffer.fill(feed[name])
            if name in self._varying:
                self._require(context.set_input_shape(name, buffer.shape), f"the shape of '{name}'")
            self._require(context.set_tensor_address(name, buffer.address), f"the memory of '{name}'")
        # Elsewhere, shapes that do not fit are found when an output's shape is asked for, or on enqueueing.
        if self.library.target.infers_shapes_safely:
            self._require(not context.infer_shapes(), "these input shapes")
        for buffer in self.outputs.values():
            self._bind_output(buffer)

    def _bind_output(self, buffer: Buffer) -> None:
        if buffer.allocator:
            return
        try:
            shape = tuple(self.context.get_tensor_shape(buffer.name))
        except ValueError:  # a rank of -1, which Python takes for a negative length
            raise self._failure(ModelError, "TensorRT does not accept these input shapes") from None
        if -1 in shape:
            buffer.reserve(0)
            buffer.allocator = output_allocator(self.library.trt, buffer)
            accepted = self.context.set_output_allocator(buffer.name, buffer.allocator)
        else:
            buffer.resize(shape)
            accepted = self.context.set_tensor_address(buffer.name, buffer.address)
        self._require(accepted, f"the memory of '{buffer.name}'")

    def upload(self, stream: Handle) -> None:
        for buffer in self.inputs.values():
            buffer.upload(stream)

    def enqueue(self) -> None:
        if self.context.execute_async_v3(self.stream.address):
            return
        for buffer in self.outputs.values():
            failure, buffer.failure = buffer.failure, None
            if failure:
                raise failure
        raise self._failure(ModelError, "The engine failed to run")

    def download(self, stream: Handle) -> None:
        for buffer in self.outputs.values():
            buffer.download(stream)

    def run(self, feed: Mapping[str, Array], profile: int) -> dict[str, Array]:
        """No query may be in flight. This one stays bound, for `enqueue` to repeat."""
        try:
            self._bind(feed, profile)
        except RuntimeError:  # how the bindings report some of TensorRT's refusals
            raise self._failure(ModelError, "TensorRT does not accept these input shapes") from None
        try:
            self.upload(self.stream)
            self.enqueue()
            self.download(self.stream)
        finally:
            self.cuda.wait_for_stream(self.stream)
        return {name: buffer.view().copy() for name, buffer in self.outputs.items() if not buffer.stays}

    def capture(self) -> Handle | None:
        """The bound query as a CUDA graph, if it can be one. It must have run once, to finish its set-up."""
        context, stream = self.context, self.stream
        if (
            self.data_dependent
            or self._dla_core is not None
            or (self.library.target.compiles_on_load and not context.is_stream_capturable(stream.address))
        ):
            return None
        graph = self.cuda.capture(stream, lambda: bool(context.execute_async_v3(stream.address)))
        self.library.forget()
        return graph

    def time_layers(self, runs: int) -> dict[str, list[float]]:
        """Milliseconds by layer for the bound query. The profiler stays on, so time nothing after this."""
        if self._profiler is None:
            self.context.profiler = self._profiler = _profiler(self.library.trt)
        times: dict[str, list[float]] = {}
        self._profiler.times = times
        for _ in range(runs):
            self.enqueue()
            self.cuda.wait_for_stream(self.stream)
        self._profiler.times = {}
        return times

    def close(self) -> None:
        try:
            with self.cuda.current():
                self.cuda.drain()
                self._save_kernels()
                self._drop_tensorrt()
        except Error:  # after a fault on the GPU, every call fails
            self._drop_tensorrt()
        finally:
            self.cuda.close()

    def _save_kernels(self) -> None:
        if self._kernels is not None and (blob := self._kernels.serialize()) is not None:
            saved_caches.update(self._kernels_path, lambda earlier: bytes(blob))

    def _drop_tensorrt(self) -> None:
        # Each must go before the object that made it.
        self.context = None
        self._kernels = None
        self._runtime_config = None
        self._engine = None
        self._runtime = None


def _profiler(trt: Any) -> Any:
    class Profiler(trt.IProfiler):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)
            self.times: dict[str, list[float]] = {}

        def report_layer_time(self, layer_name: str, ms: float) -> None:
            self.times.setdefault(layer_name, []).append(ms)

    return Profiler()
