"""FP8, weight-only types, calibration caches, models that come quantized, and `auto`."""

import struct

import ml_dtypes
import numpy as np
import onnx
import pytest

import trtbuild
from tests.precision.helpers import applied, built, samples
from tests.support import models
from tests.support.builds import unchecked
from tests.support.passes import Refusing
from trtbuild.cpu import rounding
from trtbuild.errors import ConfigError, MachineError
from trtbuild.precision import weights
from trtbuild.precision.formats import INT4

DENSE = """g (float[1,8,128] x) => (float[1,8,128] features) {
    a = MatMul(x, w1) b = Add(a, bias) c = Relu(b) d = MatMul(c, w2) features = Add(d, x) }"""


def dense():
    matrices = {f"w{n}": models.random(128, 128, seed=n) / 12 for n in (1, 2)}
    return models.parse(DENSE, bias=models.random(128) / 4, **matrices)


def inputs(folder, count=12, loud=1.0):
    gains = np.where(np.arange(128) % 32, 1, loud).astype(np.float32)
    samples(folder, [models.random(1, 8, 128, seed=seed) * gains for seed in range(count)])
    return str(folder / "samples")


def stored_types(path):
    return {onnx.TensorProto.DataType.Name(each.data_type) for each in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(
    ("kind", "stored", "oldest"),
    [("fp8", "FLOAT8E4M3FN", "8.9"), ("int8-weights", "INT8", "8.0"), ("int4-weights", "INT4", "8.0")],
)
def test_each_type_builds_for_the_gpus_that_have_it(tmp_path, kind, stored, oldest):
    stages = built(tmp_path, dense(), kind, **({"data": inputs(tmp_path)} if kind == "fp8" else {}))
    assert stages["precision"]["precision"] == kind and stages["precision"]["quantized_share"] == 1
    assert stages["precision"]["quantized_products"] == (kind == "fp8")
    assert stored in stored_types(tmp_path / "build" / "model.onnx")
    assert 0.99 < stages["verify"]["outputs"]["features"]["cosine"] < 1
    assert stages["engine"]["requires"]["capabilities"][0] == oldest


def test_a_type_that_the_target_lacks_is_refused(tmp_path):
    with pytest.raises(
        ConfigError, match=r"FP8 needs a GPU of compute capability 8\.9 or later, and not 8\.6"
    ):
        built(tmp_path, dense(), "fp8", data=inputs(tmp_path), engine={"target_gpus": [8.6]})
    with pytest.raises(MachineError, match="has no INT4-WEIGHTS"):
        applied(tmp_path, dense(), "int4-weights", Refusing(name="tensorrt", version=(8, 6)))


def test_a_layer_that_int4_would_spoil_keeps_int8_weights(tmp_path):
    stages = built(tmp_path, dense(), "int4-weights", verify={"min_cosine": 0.9999})
    assert stages["precision"]["precision"] == "int8-weights"
    assert all("weights are INT8" in each["reason"] for each in stages["precision"]["not_quantized"])


def test_rounding_by_the_inputs_beats_rounding_to_the_nearest():
    matrix, mixing = models.random(128, 64), models.random(16, 128, seed=1)
    rows = models.random(2000, 16, seed=2) @ mixing + 0.1 * models.random(2000, 128, seed=3)
    (seen := weights.Correlations()).add(rows)

    def error(correlations):
        form = weights.quantize(matrix, 1, INT4, correlations, block=64)
        return np.linalg.norm(rows @ (form.steps.astype(np.float32) * form.scales.repeat(64, 0) - matrix))

    assert error(seen) < 0.6 * error(None)


def test_smoothing_saves_a_layer_with_loud_channels(tmp_path):
    source, data = dense(), inputs(tmp_path, loud=40)
    matrix = next(each for each in source.graph.initializer if each.name == "w1")
    quiet = onnx.numpy_helper.to_array(matrix) / np.where(np.arange(128) % 32, 1, 40)[:, None].astype("f")
    matrix.CopyFrom(onnx.numpy_helper.from_array(quiet, "w1"))
    source.graph.node[-1].input[1] = "c"
    feed = dict(np.load(tmp_path / "samples" / "003.npz"))
    errors = {
        method: applied(
            tmp_path, source, {"type": "int8", "calibration": method, "search_time": 0}, data=data
        ).error(feed)
        for method in ("mse", "minmax")
    }
    assert errors["mse"] < errors["minmax"] / 3


def cache(folder, **limits):
    lines = [f"{name}: {struct.pack('>f', limit / 127).hex()}" for name, limit in limits.items()]
    (folder / "calib.cache").write_text("\r\n".join(["TRT-8601-EntropyCalibration2", *lines, ""]))
    onnx.save(dense(), folder / "source.onnx")
    return {
        "model": str(folder / "source.onnx"),
        "precision": {"calibration_cache": str(folder / "calib.cache")},
    }


def test_a_calibration_cache_gives_the_scales(tmp_path):
    result = trtbuild.build(cache(tmp_path, x=1.27, c=2.54), tmp_path / "out", until="engine")
    graph = onnx.load(result.onnx).graph
    values = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    scales = [values[node.input[1]].item() for node in graph.node if node.op_type == "QuantizeLinear"]
    assert scales == pytest.approx([0.01, 0.02], rel=1e-3)
    assert unchecked(result) == ["the accuracy in INT8"]
    partly = trtbuild.build(cache(tmp_path, x=1.27), tmp_path / "out", until="precision").report
    assert "no range for its input" in partly["stages"]["precision"]["not_quantized"][0]["reason"]


def test_a_wrong_cache_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="a range for no layer's input"):
        trtbuild.build(cache(tmp_path, other=1), tmp_path / "out")
    with pytest.raises(trtbuild.Error, match="does not match"):
        trtbuild.build(cache(tmp_path, x=1e-3, c=1e-3), tmp_path / "out")
    config = cache(tmp_path, x=1)
    (tmp_path / "calib.cache").write_text("TRT-8601-EntropyCalibration2\nx: 3c0\n")
    with pytest.raises(ConfigError, match="Line 2"):
        trtbuild.build(config, tmp_path / "out")


NVFP4 = """g (float16[1,8,64] x) => (float16[1,8,64] y) {
    q, e = trt.TRT_FP4DynamicQuantize<axis = -1, block_size = 16, scale_type = 17>(x, overall)
    f = DequantizeLinear(e, half) d = DequantizeLinear<axis = -1, block_size = 16>(q, f)
    h = DequantizeLinear(scales, half) t = DequantizeLinear<axis = -1, block_size = 16>(w, h)
    v = Transpose(t) y = MatMul(d, v) }"""


def test_nvfp4_passes_through_and_is_verified_on_a_twin(tmp_path):
    fp4, fp8, overall = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, 1 / 64
    w = (2 * models.random(64, 64)).astype(fp4)
    numbers = {
        "overall": np.float32(overall),
        "half": np.float16(overall),
        "scales": np.full((64, 4), 2, fp8),
    }
    stages = built(tmp_path, models.parse(NVFP4, 23, w=w, **numbers), "fp32")
    assert stages["precision"]["precision"] == "fp4" and stages["precision"]["quantized_share"] == 1
    assert stages["engine"]["requires"]["capabilities"] == ["12.0", "12.1"]
    final = tmp_path / "build" / "model.onnx"
    assert [node.op_type for node in onnx.load(final).graph.node].count("DequantizeLinear") == 4
    x = models.random(1, 8, 64).astype(np.float16)
    blocks = x.astype("f").reshape(8, 4, 16)
    steps = (np.abs(blocks).max(-1, keepdims=True) / 6 / overall).astype(fp8).astype("f") * overall
    expected = ((blocks / steps).astype(fp4).astype("f") * steps).reshape(1, 8, 64) @ (
        w.astype("f").T * 2 * overall
    )
    np.testing.assert_allclose(
        models.run(rounding.runnable(final, tmp_path), {"x": x})[0], expected, atol=5e-3
    )


def test_auto_keeps_the_cheapest_type_that_passes(tmp_path):
    stages = built(tmp_path, dense(), "auto", data=inputs(tmp_path), verify={"min_cosine": 0.9999})
    tried = {each["precision"]: each for each in stages["precision"]["candidates"]}
    assert list(tried) == ["fp32", "fp16", "int8-weights", "int8", "int4-weights"]  # not every GPU has FP8
    passing = [each for each in tried.values() if not each["failure"]]
    (chosen,) = [each for each in passing if each["chosen"]]
    assert (
        chosen["bytes_moved"]
        == min(each["bytes_moved"] for each in passing)
        == stages["engine"]["plan"]["bytes_moved"]
    )
    assert chosen["precision"] == stages["precision"]["precision"] and tried["int4-weights"]["failure"]
    assert "Types tried" in (tmp_path / "build" / "report.html").read_text()
