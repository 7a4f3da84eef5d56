"""Write the synthetic models of the pipeline benchmark.

usage: pipeline_models.py chain NODES PATH | heavy GIGABYTES PATH
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8192


def model_of(
    nodes: list[onnx.NodeProto], weights: list[TensorProto], shape: list[int | str]
) -> onnx.ModelProto:
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("x", nodes[-1].output[0])
    ]
    graph = helper.make_graph(nodes, "benchmark", ends[:1], ends[1:], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def chain(count: int, path: Path) -> None:
    """Residual blocks of five nodes, each with weights of its own."""
    generator, last = np.random.default_rng(0), "x"
    nodes, weights = [], []
    for block in range(count // 5):
        w, conv, act, gate, gated, out = (
            f"{part}{block}" for part in ("w", "conv", "act", "gate", "gated", "out")
        )
        weights.append(numpy_helper.from_array(generator.random((4, 4, 3, 3), np.float32), w))
        nodes += [
            helper.make_node("Conv", [last, w], [conv], conv, pads=[1, 1, 1, 1]),
            helper.make_node("Relu", [conv], [act], act),
            helper.make_node("Sigmoid", [conv], [gate], gate),
            helper.make_node("Mul", [act, gate], [gated], gated),
            helper.make_node("Add", [gated, last], [out], out),
        ]
        last = out
    onnx.save(model_of(nodes, weights, ["batch", 4, "height", "width"]), path)


def heavy(gigabytes: int, path: Path) -> None:
    """Dense layers whose weights are in a file beside the model."""
    layer = np.random.default_rng(0).random((WIDTH, WIDTH), np.float32)
    nodes, weights, last = [], [], "x"
    with path.with_suffix(".bin").open("wb") as file:
        for index in range(-(-gigabytes * 10**9 // layer.nbytes)):
            weight = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=layer.shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": path.with_suffix(".bin").name, "offset": file.tell(), "length": layer.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            (layer + index).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [last, weight.name], [f"product{index}"]))
            nodes.append(helper.make_node("Relu", [f"product{index}"], [last := f"layer{index}"]))
    onnx.save(model_of(nodes, weights, ["batch", WIDTH]), path)


if __name__ == "__main__":
    {"chain": chain, "heavy": heavy}[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
