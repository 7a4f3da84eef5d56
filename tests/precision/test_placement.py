"""Q/DQ nodes where TensorRT fuses them, and the warning where that does not pay."""

import numpy as np

from tests.precision.helpers import applied, built, samples
from tests.support import models
from tests.support.passes import Refusing

BLOCKS = """g (float[1,16,12,12] x) => (float[1,16,1,1] features) {
    s = Conv<pads = [1, 1, 1, 1]>(x, k0, bias) r = Relu(s)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    a = Conv<pads = [1, 1, 1, 1]>(p, k1, bias) b = Relu(a) c = Conv<pads = [1, 1, 1, 1], group = 16>(b, deep)
    projected = Conv(p, one) e = Add(c, projected) f = Relu(e)
    g = Conv<pads = [1, 1, 1, 1]>(f, k2) h = Relu(g) joined = Concat<axis = 1>(f, h)
    m = Conv(joined, wide) n = Relu(m) features = GlobalAveragePool(n) }"""
EVERYTHING = {"type": "int8", "search_time": 0}


def blocks(folder):
    samples(folder, [models.random(1, 16, 12, 12, seed=seed) for seed in range(12)])
    kernels = {f"k{n}": models.random(16, 16, 3, 3, seed=n) / 12 for n in range(3)}
    kernels["k1"] *= np.geomspace(1, 0.02, 16, dtype="f")[:, None, None, None]
    others = {"deep": (16, 1, 3, 3), "one": (16, 16, 1, 1), "wide": (16, 32, 1, 1), "bias": (16,)}
    return models.parse(
        BLOCKS, **kernels, **{name: models.random(*shape) / 4 for name, shape in others.items()}
    )


def scale_of(tensor):
    maker = tensor.producer
    return maker.inputs[1].values.item() if maker.op == "DequantizeLinear" else None


def test_shortcuts_pools_concats_and_depthwise_convolutions(tmp_path):
    result = applied(tmp_path, blocks(tmp_path), EVERYTHING, data=str(tmp_path / "samples"))
    assert all(scale_of(conv.inputs[0]) for conv in result.nodes("Conv"))
    ((add,), (pool,), (concat,), (mean,)) = map(
        result.nodes, ("Add", "MaxPool", "Concat", "GlobalAveragePool")
    )
    assert [bool(scale_of(x)) for x in add.inputs] == [False, True]
    assert scale_of(pool.inputs[0]) == scale_of(result.nodes("Conv")[1].inputs[0])
    assert {scale_of(x) for x in concat.inputs} == {scale_of(result.nodes("Conv")[-1].inputs[0])}
    assert scale_of(mean.inputs[0])
    assert result.error({"x": models.random(1, 16, 12, 12, seed=99)}) < 0.03


def test_equalizing_leaves_no_node_behind(tmp_path):
    samples(tmp_path, [models.random(1, 16, 6, 6, seed=seed) for seed in range(12)])
    gains = np.geomspace(1, 0.01, 16, dtype="f")
    first, second = (
        models.random(16, 16, 1, 1) * gains[:, None, None, None],
        models.random(16, 16, 1, 1, seed=1),
    )
    text = "g (float[1,16,6,6] x) => (float[1,16,6,6] y) { a = Conv(x, k, bias) b = Relu(a) y = Conv(b, l) }"
    source = models.parse(text, k=first, l=second / gains[:, None, None], bias=gains)
    results = [
        applied(tmp_path, source, EVERYTHING | {"calibration": method}, data=str(tmp_path / "samples")).error(
            {"x": models.random(1, 16, 6, 6, seed=99)}
        )
        for method in ("minmax", "mse")
    ]
    assert results[1] < results[0] / 3
    assert not applied(tmp_path, source, EVERYTHING, data=str(tmp_path / "samples")).nodes("Mul")


def test_tensorrt_8_gets_a_pair_for_each_reader(tmp_path):
    old = Refusing(name="tensorrt", version=(8, 6))
    result = applied(tmp_path, blocks(tmp_path), EVERYTHING, old, data=str(tmp_path / "samples"))
    assert all(len(node.outputs[0].consumers) == 1 for node in result.nodes("DequantizeLinear"))


def test_attentions_products_are_quantized_only_where_they_then_fuse(tmp_path):
    text = """g (float[1,8,32] x) => (float[1,8,32] y) { q = MatMul(x, w) v = MatMul(x, u)
        k = Transpose<perm = [0, 2, 1]>(v) s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    source = models.parse(text, w=models.random(32, 32) / 12, u=models.random(32, 32, seed=1) / 12)
    samples(tmp_path, [models.random(1, 8, 32, seed=seed) for seed in range(8)])
    for backend, share in ((Refusing(name="tensorrt", version=(10, 3)), 1), (Refusing(), 0.8)):
        result = applied(tmp_path, source, EVERYTHING, backend, data=str(tmp_path / "samples"))
        assert result.outcome.details["quantized_products"] == share


def test_it_says_when_int8_does_not_pay(tmp_path):
    source, data = blocks(tmp_path), str(tmp_path / "samples")
    half = built(tmp_path, source, "fp16", data=data)["engine"]["plan"]
    engine = built(tmp_path, source, "int8", data=data)["engine"]
    assert engine["in_fp16"] == {key: half[key] for key in ("kernels", "bytes_moved")}
    (warning,) = [each for each in engine["warnings"] if "does not pay" in each]
    assert (
        f"{engine['plan']['kernels']} kernels" in warning and f"FP16 has {half['kernels']} kernels" in warning
    )
