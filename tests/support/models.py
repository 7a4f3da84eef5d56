"""Small models from ONNX's text syntax, and ways to run them."""

import numpy as np
import onnx
import onnxruntime

from trtbuild import graph
from trtbuild.profiles import Profile, Range


def parse(text, opset=17, **weights):
    """A ModelProto from a graph in ONNX's text syntax; keyword arrays become initializers."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')
    for domain in sorted({node.domain for node in proto.graph.node} - {""}):
        proto.opset_import.add(domain=domain, version=1)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return proto


def model(text, opset=17, **weights):
    return graph.from_proto(parse(text, opset, **weights))


def save(folder, text, opset=17, **weights):
    onnx.save(parse(text, opset, **weights), folder / "source.onnx")
    return folder / "source.onnx"


def run(subject, feed):
    """The outputs, as a list, of a Model, a ModelProto or a file on ONNX Runtime."""
    if isinstance(subject, graph.Model):
        subject = graph.to_proto(subject, inline=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = subject.SerializeToString() if isinstance(subject, onnx.ModelProto) else str(subject)
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def profile(**inputs):
    """`x=(1, 3)` is one shape; `x=[(1, 3), (2, 3), (8, 3)]` is min, opt and max."""
    return Profile({k: Range(*v) if isinstance(v, list) else Range(v, v, v) for k, v in inputs.items()})


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ops(subject):
    return [node.op for node in graph.all_nodes(subject.graph)]
