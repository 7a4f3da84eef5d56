"""TensorRT's runtime, with ONNX Runtime for kernels, and the module that holds it and the builder."""

import ctypes
import json
import pickle
import tempfile
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from tests.support.simulated import builder, names
from tests.support.simulated.builder import Memory, Part
from tests.support.simulated.gpu import DriverError, require
from trtbuild.cpu.runtime import open_session

_NUMPY = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "INT32": "i4", "INT64": "i8", "BOOL": "?", "UINT8": "u1"}
_ENUMS = """BuilderFlag ComputeCapability DataType DynamicShapesKernelSpecializationStrategy EngineValidity
EngineInvalidityDiagnostics HardwareCompatibilityLevel MemoryPoolType NetworkDefinitionCreationFlag
LayerInformationFormat OnnxParserFlag ProfilingVerbosity TensorIOMode TensorLocation"""


class Runtime(Part):
    def __init__(self, trt, logger):
        super().__init__(trt)
        self._logger = logger

    def get_engine_validity(self, plan):
        if flaw := self._trt._invalidity:
            return self._trt.EngineValidity.INVALID, int(self._trt.EngineInvalidityDiagnostics[flaw])
        return self._trt.EngineValidity.VALID, 0

    def deserialize_cuda_engine(self, plan):
        version, model, profiles = pickle.loads(plan)
        require(version == self._trt.__version__, "TensorRT was shown another release's plan")
        return ICudaEngine(self._trt, model, profiles, self._logger)


class IRuntimeCache(Part):
    _kernels = b""

    def deserialize(self, blob):
        self._kernels = bytes(blob)
        return True

    def serialize(self):
        return Memory(self._kernels)


class IRuntimeConfig(Part):
    def create_runtime_cache(self):
        return IRuntimeCache(self._trt)

    def set_runtime_cache(self, cache):
        self._cache = cache
        return True


class EngineInspector(Part):
    """A layer for each node, with no tensors."""

    def __init__(self, trt, nodes):
        super().__init__(trt)
        self._nodes = nodes

    def get_engine_information(self, form):
        require(form.name == "JSON", "not the JSON form")
        layers = [
            {"Name": n.name, "LayerType": "kgen", "Metadata": f"[ONNX Layer: {n.name}]"} for n in self._nodes
        ]
        return json.dumps({"Layers": layers})


class ICudaEngine(Part):
    num_io_tensors = property(lambda self: len(self._tensors))
    num_optimization_profiles = property(lambda self: max(1, len(self._profiles)))
    device_memory_size = device_memory_size_v2 = 4096

    def __init__(self, trt, serialized, profiles, logger):
        super().__init__(trt)
        self._has_our_context = bool(trt._gpu.contexts)
        model = onnx.load_from_string(serialized)
        self._profiles, self._logger, self._nodes = profiles, logger, list(model.graph.node)
        self._inputs = {info.name: info for info in model.graph.input}
        self._outputs = {info.name: info for info in model.graph.output}
        self._tensors = self._outputs | self._inputs  # TensorRT promises no order
        self._on_host = builder.shape_inputs(model)
        self._sized_by_data = {name for n in self._nodes if n.op_type == "NonZero" for name in n.output}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = onnxruntime.InferenceSession(serialized, options)
        except Fail:  # on Python 3.10 the runtime is older than some files
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "model.onnx").write_bytes(serialized)
                self._session = open_session(Path(folder, "model.onnx"))

    def _dtype(self, name):
        return np.dtype(_NUMPY[self.get_tensor_dtype(name).name])

    def _run(self, feed):
        wide = {
            n: onnx.helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type)
            for n, i in self._inputs.items()
        }
        got = self._session.run(None, {name: array.astype(wide[name]) for name, array in feed.items()})
        return {
            n: np.asarray(self._trt._distort(a), self._dtype(n))
            for n, a in zip(self._outputs, got, strict=True)
        }

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return self._trt.TensorIOMode["INPUT" if name in self._inputs else "OUTPUT"]

    def get_tensor_location(self, name):
        return self._trt.TensorLocation["HOST" if name in self._on_host else "DEVICE"]

    def is_shape_inference_io(self, name):
        return name in self._on_host

    def get_tensor_dtype(self, name):
        return builder.data_type(self._trt, self._tensors[name].type.tensor_type.elem_type)

    def get_tensor_shape(self, name):
        return builder.dims(self._tensors[name])

    def create_engine_inspector(self):
        return EngineInspector(self._trt, self._nodes)

    def create_runtime_config(self):
        return IRuntimeConfig(self._trt)

    def create_execution_context(self, config=None):
        require(self._has_our_context, "the engine was loaded with no current context")
        if config:
            self._trt._loads.append(
                (config.dynamic_shapes_kernel_specialization_strategy.name, config._cache._kernels)
            )
            config._cache._kernels = b"compiled"
        return IExecutionContext(self._trt, self)


class IExecutionContext(Part):
    def __init__(self, trt, engine):
        super().__init__(trt)
        self._engine, self._gpu = engine, trt._gpu
        self._addresses, self._allocators = {}, {}
        self.profiler = None
        self._select(0)

    def _select(self, index):
        self._profile = index
        static = {name: self._engine.get_tensor_shape(name) for name in self._engine._inputs}
        self._shapes = {name: shape for name, shape in static.items() if -1 not in shape}

    def set_optimization_profile_async(self, index, stream):
        require(
            index < self._engine.num_optimization_profiles and stream in self._gpu.streams, "a bad profile"
        )
        self._select(index)
        return True

    def set_input_shape(self, name, shape):
        low, _, high = self._engine._profiles[self._profile][0][name]
        require(
            all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True)), "a shape outside the profile"
        )
        self._shapes[name] = tuple(shape)
        return True

    def set_tensor_address(self, name, memory):
        require(memory, "a null address")
        self._addresses[name] = memory
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        return True

    def is_stream_capturable(self, stream):
        return not self._engine._sized_by_data

    def _read(self, name, addresses, shapes):
        dtype = self._engine._dtype(name)
        size = int(np.prod(shapes[name])) * dtype.itemsize
        if name in self._engine._on_host:
            require(addresses[name] not in self._gpu.device, "a shape tensor in device memory")
            return np.frombuffer(ctypes.string_at(addresses[name], size), dtype).reshape(shapes[name])
        return self._gpu.block("device", addresses[name], size).view(dtype).reshape(shapes[name])

    def _shape_values(self):
        return {name: self._read(name, self._addresses, self._shapes) for name in self._engine._on_host}

    def infer_shapes(self):
        require(self._trt.__version__ != names.RELEASES["8.6"], "before 10.13, a failure here is a crash")
        return self._infer()

    def _infer(self):
        lacking = [name for name in self._engine._inputs if name not in self._shapes]
        if lacking := lacking + [name for name in self._engine._on_host if name not in self._addresses]:
            return lacking
        feed = {name: np.zeros(shape) for name, shape in self._shapes.items()} | self._shape_values()
        self._inferred = {name: array.shape for name, array in self._engine._run(feed).items()}
        return []

    def get_tensor_shape(self, name):
        require(not self._infer(), "an output's shape was asked for before all inputs were set")
        shape = self._inferred[name]
        return (shape[0], -1) if name in self._engine._sized_by_data else shape

    def execute_async_v3(self, stream):
        engine, gpu = self._engine, self._gpu
        addresses, shapes, values = dict(self._addresses), dict(self._shapes), self._shape_values()
        self._trt._profiles_run.append(self._profile)

        def compute():
            on_device = {name: self._read(name, addresses, shapes) for name in shapes if name not in values}
            return engine._run(on_device | values)

        def kernel():
            for name, array in compute().items():
                gpu.block("device", addresses[name], array.nbytes)[:] = np.frombuffer(
                    array.tobytes(), np.uint8
                )

        try:
            if engine._sized_by_data and not self._allocate(stream, compute, addresses):
                return False
            if not gpu.kernel(stream, kernel, tuple(a for n, a in addresses.items() if n not in values)):
                return False
        except DriverError as error:
            engine._logger.log(self._trt.ILogger.ERROR, f"Cuda Runtime ({error})")
            return False
        for index, node in enumerate(engine._nodes if self.profiler else ()):
            self.profiler.report_layer_time(node.name, 0.25 * (index + 1))
        return True

    def _allocate(self, stream, compute, addresses):
        self._gpu.wait_for_stream(stream)  # as TensorRT must, to learn the size
        for name, array in compute().items():
            if name in self._engine._sized_by_data:
                allocator, request = self._allocators[name], (name, 0, array.nbytes, 256)
                if "IProgressMonitor" in self._names:
                    addresses[name] = allocator.reallocate_output_async(*request, stream)
                else:
                    addresses[name] = allocator.reallocate_output(*request)
                if not addresses[name]:
                    return False
                allocator.notify_shape(name, array.shape)
        return True


def module(column, gpu):
    """Attributes with an underscore are for tests: what was built and run, and faults to play."""
    trt = ModuleType("tensorrt_rtx" if column.startswith("rtx") else "tensorrt")
    vars(trt).update(
        __version__=names.RELEASES[column], _names=names.NAMES[column], _gpu=gpu, _invalidity=None
    )
    vars(trt).update(
        _builds=[], _loads=[], _profiles_run=[], _vc_plugins=[], _registered=[], _distort=lambda array: array
    )
    members = {name: names.enumeration(column, name) for name in _ENUMS.split() if name in trt._names}
    members |= {cls.__name__: partial(cls, trt) for cls in (builder.Builder, builder.OnnxParser, Runtime)}
    members |= {name: type(name, (), {}) for name in ("IOutputAllocator", "IProfiler", "IProgressMonitor")}
    members["ILogger"] = type("ILogger", (), {"ERROR": 1, "WARNING": 2})
    members["init_libnvinfer_plugins"] = lambda logger, namespace: True
    members["get_plugin_registry"] = lambda: SimpleNamespace(
        load_library=lambda path: [trt._registered.append(path)]
    )
    vars(trt).update({name: member for name, member in members.items() if name in trt._names})
    # The table has no layer classes; these three are in python/src/infer/pyGraph.cpp of release 8.6.
    trt.LayerType = SimpleNamespace(QUANTIZE="QUANTIZE", DEQUANTIZE="DEQUANTIZE", SHAPE="SHAPE")
    trt.DeviceType = SimpleNamespace(DLA="DLA")
    return trt
