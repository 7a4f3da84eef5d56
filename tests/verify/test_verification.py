import json

import numpy as np
import pytest

import trtbuild
from tests.support import models
from tests.support.builds import DATA, dense_config
from trtbuild.passes import table
from trtbuild.rewrite.context import Pass


def verified(config, tmp_path, **options):
    return trtbuild.build(config, tmp_path / "out", until="verify", **options).report["stages"]["verify"]


def config_for(tmp_path, text, opset=17, **weights):
    return {"model": str(models.save(tmp_path, text, opset, **weights))}


def test_a_wrong_rewrite_fails_the_run_and_is_named(tmp_path, monkeypatch):
    def sabotage(context):
        for node in context.nodes("Relu"):
            node.op = "Abs"
            context.changed(node, "a mistake")

    monkeypatch.setattr(table, "EXACT", (*table.EXACT, Pass("sabotage", sabotage)))
    config = dense_config(tmp_path)
    with pytest.raises(trtbuild.Error, match=r"(?s)output 'y' differs.*changed the result is sabotage"):
        trtbuild.build(config, tmp_path / "out")
    assert not list((tmp_path / "out").rglob("model.engine"))
    report = json.loads((tmp_path / "out" / "failed" / "report.json").read_text())
    assert not report["stages"]["verify"]["outputs"]["y"]["passed"]
    assert verified(config | {"rewrite": {"skip": ["sabotage"]}}, tmp_path)["status"] == "ok"


@pytest.mark.parametrize("equation", ["aB,CB", "Ab,Cb", "...B,CB"])
def test_an_einsum_that_the_runtime_cannot_read_is_still_verified(equation, tmp_path):
    x, w = models.random(2, 4), models.random(3, 4, seed=1)
    text = f'g (float[2,4] x) => (y) {{ y = Einsum<equation="{equation}">(x, w) }}'
    result = trtbuild.build(config_for(tmp_path, text, w=w), tmp_path / "out", until="engine")
    assert result.report["stages"]["verify"]["status"] == "ok"
    np.testing.assert_allclose(models.run(result.onnx, {"x": x})[0], np.einsum(equation, x, w), atol=1e-5)


def test_every_profile_is_verified_at_its_corners(tmp_path):
    config = dense_config(tmp_path)
    config["profiles"].append({"x": {"min": [16, 64], "opt": [32, 64], "max": [64, 64]}})
    samples = verified(config, tmp_path)["samples"]
    assert {f"x={batch}x64" for batch in (1, 2, 8, 16, 32, 64)} < set(samples)


def test_a_correction_is_checked_against_the_untouched_source_where_that_is_sound(tmp_path):
    def checked(*size):
        config = {"model": str(DATA / "halve10.onnx"), "profiles": [{"input": [1, *size, 3]}]}
        return verified(config, tmp_path)["corrections"][0]

    assert checked(320, 640).startswith("resize_sizes: checked against the untouched source")
    assert checked(895, 489).startswith("resize_sizes: not checked")


def test_a_profile_too_large_for_memory_is_verified_at_smaller_sizes(tmp_path):
    stage = verified(dense_config(tmp_path, most=10**8, limits={"verify_memory": "16MiB"}), tmp_path)
    assert stage["status"] == "ok"
    assert stage["unchecked"][0]["what"] == "the size x=100000000x64"
    assert "limits.verify_memory" in stage["warnings"][0]


def test_a_loop_that_does_not_end_meets_the_timeout(tmp_path):
    text = """g (float[1] x) => (float[1] y) { y = Loop(, go, x) <body = b (int64 i, bool c, float[1] v)
        => (bool again, float[1] w) { w = Abs(v) s = ReduceSum<keepdims=0>(w) again = Greater(s, low) }> }"""
    config = config_for(tmp_path, text, go=np.array(True), low=np.float32(-1))
    with pytest.raises(trtbuild.Error, match=r"(?s)did not finish.*Loop"):
        verified(config | {"limits": {"run_time": "2s"}}, tmp_path)


@pytest.mark.parametrize(("node", "why"), [("Bernoulli(x)", "random"), ("mine.Warp(x)", "no reference")])
def test_what_cannot_be_compared_is_skipped_and_fails_under_strict(tmp_path, node, why):
    config = config_for(tmp_path, f"g (float[2] x) => (float[2] y) {{ y = {node} }}")
    stage = verified(config, tmp_path)
    assert stage["status"] == "skipped"
    assert why in stage["reason"]
    with pytest.raises(trtbuild.Error, match="not verified"):
        verified(config, tmp_path, strict=True)


def test_random_indices_fit_a_table_that_lowering_hides(tmp_path):
    assert verified({"model": str(DATA / "corpus" / "scatter-nd-adds.onnx")}, tmp_path)["status"] == "ok"


def test_a_pool_that_the_runtime_fails_on_is_verified_and_left_runnable(tmp_path):
    pool = 'MaxPool<kernel_shape=[1,1], strides=[2,2], auto_pad="SAME_UPPER">(x)'
    config = config_for(tmp_path, f"g (float[1,1,4,5] x) => (float[1,1,2,3] y) {{ y = {pool} }}")
    assert verified(config, tmp_path)["status"] == "ok"
    x = models.random(1, 1, 4, 5)
    np.testing.assert_array_equal(models.run(tmp_path / "out" / "model.onnx", {"x": x})[0], x[..., ::2, ::2])


def test_the_standard_settles_a_disagreement_with_the_runtime(tmp_path):
    pool = 'MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(x)'
    stage = verified(
        config_for(tmp_path, f"g (float[1,1,6,6] x) => (float[1,1,6,6] y) {{ y = {pool} }}"), tmp_path
    )
    assert stage["status"] == "ok"
    assert "evaluator" in stage["warnings"][0]


def test_a_range_for_an_unknown_input_is_an_error(tmp_path):
    with pytest.raises(trtbuild.Error, match="Did you mean 'x'"):
        verified(dense_config(tmp_path, data={"ranges": {"xx": [0, 1]}}), tmp_path)
