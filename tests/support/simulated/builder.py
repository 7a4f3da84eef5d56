"""TensorRT's builder, of any supported release. Its plan is the ONNX model with the builder's settings."""

import pickle
from types import SimpleNamespace

import onnx

from tests.support.simulated.gpu import require
from tests.support.simulated.names import Real

TYPES = {1: "FLOAT", 2: "UINT8", 3: "INT8", 6: "INT32", 7: "INT64", 9: "BOOL", 10: "HALF", 11: "FLOAT"}
_SHAPE_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}


class Part(Real):
    def __init__(self, trt):
        self._trt, self._names = trt, trt._names


class Memory(bytes):
    nbytes = property(len)


def data_type(trt, code):
    return trt.DataType.__members__.get(TYPES[code], trt.DataType.INT32)  # 8.6 has no INT64


def dims(info):
    return tuple(d.dim_value if d.HasField("dim_value") else -1 for d in info.type.tensor_type.shape.dim)


def shape_inputs(model):
    operands = {
        n.input[at] for n in model.graph.node if len(n.input) > (at := _SHAPE_OPERANDS.get(n.op_type, 99))
    }
    return operands & {info.name for info in model.graph.input}


def _read(node):
    """Like the real parser, this one does not know of Attention's seventh input."""
    return node.input[:6] if node.op_type == "Attention" else node.input


class ITensor(Part):
    def __init__(self, trt, info, is_shape=False):
        super().__init__(trt)
        self.name, self.shape, self.is_shape_tensor = info.name, dims(info), is_shape
        self.dtype = data_type(trt, info.type.tensor_type.elem_type)


class INetworkDefinition(Part):
    num_inputs = property(lambda self: len(self._model.graph.input))
    num_outputs = property(lambda self: len(self._model.graph.output))
    num_layers = property(lambda self: len(self._layers))

    def _fill(self, model):
        self._model = model
        graph = onnx.shape_inference.infer_shapes(model).graph
        known = {i.name: ITensor(self._trt, i) for i in (*graph.input, *graph.value_info, *graph.output)}
        kinds = {"QuantizeLinear": "QUANTIZE", "DequantizeLinear": "DEQUANTIZE", "Shape": "SHAPE"}
        self._layers = [
            SimpleNamespace(
                name=node.name,
                type=kinds.get(node.op_type, "OTHER"),
                precision=None,
                num_inputs=len(read := _read(node)),
                num_outputs=len(node.output),
                get_input=[known.get(name) for name in read].__getitem__,
                get_output=[known.get(name) for name in node.output].__getitem__,
            )
            for node in graph.node
        ]

    def get_input(self, index):
        info = self._model.graph.input[index]
        return ITensor(self._trt, info, info.name in shape_inputs(self._model))

    def get_output(self, index):
        return ITensor(self._trt, self._model.graph.output[index])

    def get_layer(self, index):
        return self._layers[index]


class ParserError(Part):
    def __init__(self, trt, index, node):
        super().__init__(trt)
        self.node, self.func = lambda: index, lambda: "importFallbackPluginImporter"
        self.desc = lambda: 'Assertion failed: creator && "Plugin not found, are the plugin name correct?"'
        if "ParserError.node_name" in self._names:
            self.node_name = lambda: node.name


class OnnxParser(Part):
    num_errors = property(lambda self: len(self._errors))

    def __init__(self, trt, network, logger):
        super().__init__(trt)
        self._network, self._errors = network, []

    def set_flag(self, flag):
        require(isinstance(flag, self._trt.OnnxParserFlag), "not a parser flag")

    def parse(self, model, path):
        proto = onnx.load_from_string(model)
        nodes = enumerate(proto.graph.node)
        self._errors = [ParserError(self._trt, index, node) for index, node in nodes if node.domain][:1]
        if not self._errors:
            self._network._fill(proto)
        return not self._errors

    def parse_from_file(self, path):
        return self.parse(onnx.load(path).SerializeToString(), path)

    def get_used_vc_plugin_libraries(self):
        return list(self._trt._vc_plugins)

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile(Part):
    def __init__(self, trt):
        super().__init__(trt)
        self._shapes, self._values = {}, {}

    def set_shape(self, name, low, usual, high):
        self._shapes[name] = (low, usual, high)

    def set_shape_input(self, name, low, usual, high):
        self._values[name] = (low, usual, high)


class ITimingCache(Part):
    def serialize(self):
        return Memory(pickle.dumps(self._entries))

    def combine(self, input_cache, ignore_mismatch):
        self._entries |= input_cache._entries
        return True


class IBuilderConfig(Part):
    def __init__(self, trt):
        super().__init__(trt)
        self._flags, self._profiles, self._pools, self._targets = {"TF32"}, [], {}, {}
        self._timings = None

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, size):
        self._pools[pool.name] = size

    def set_compute_capability(self, capability, index):
        self._targets[index] = capability.name
        return index < self.num_compute_capabilities

    def add_optimization_profile(self, profile):
        self._profiles.append((profile._shapes, profile._values))
        return len(self._profiles) - 1

    def create_timing_cache(self, blob):
        cache = ITimingCache(self._trt)
        try:
            cache._entries = pickle.loads(blob) if blob else set()
        except pickle.UnpicklingError:
            return None
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True


class Builder(Part):
    def __init__(self, trt, logger):
        super().__init__(trt)

    num_DLA_cores = property(lambda self: self._trt._gpu.dla_cores)  # noqa: N815

    def create_network(self, flags):
        kinds = self._trt.NetworkDefinitionCreationFlag.__members__
        network = INetworkDefinition(self._trt)
        (network._kind,) = (name for name, bit in kinds.items() if flags == 1 << bit)
        return network

    def create_builder_config(self):
        return IBuilderConfig(self._trt)

    def create_optimization_profile(self):
        return IOptimizationProfile(self._trt)

    def build_serialized_network(self, network, config):
        model = network._model
        on_dla = "default_device_type" in object.__getattribute__(config, "__dict__")
        is_weak = int(self._trt.__version__.split(".")[0]) in ((8, 10) if on_dla else (8,))
        require(network._kind == ("EXPLICIT_BATCH" if is_weak else "STRONGLY_TYPED"), "wrong network flags")
        varying = {info.name for info in model.graph.input if -1 in dims(info)}
        for shapes, values in config._profiles or [({}, {})]:
            require(set(shapes) == varying and set(values) == shape_inputs(model), "an incomplete profile")
        operators = {node.op_type for node in model.graph.node}
        known = set(config._timings._entries) if config._timings else set()
        if config._timings:
            config._timings._entries |= operators
        self._trt._builds.append(SimpleNamespace(config=config, network=network, timed=operators - known))
        return Memory(pickle.dumps((self._trt.__version__, model.SerializeToString(), config._profiles)))
