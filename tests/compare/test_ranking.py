import numpy as np
import pytest

import trtbuild
from tests.support import models
from tests.support.builds import built, outputs_of, unchecked
from tests.support.passes import changing
from trtbuild.compare import ranking
from trtbuild.compare.comparison import Tolerance
from trtbuild.config.schema import VerifySection
from trtbuild.passes import table

DETR = """g (float[300,32] queries) => (float[100] scores, int64[100] labels, float[100,4] boxes) {
    p = MatMul(queries, hidden) h = Relu(p) logits = MatMul(h, classify) chances = Sigmoid(logits)
    raw = MatMul(h, locate) all = Sigmoid(raw) listed = Reshape(chances, flat) scores, best = TopK(listed, k)
    labels = Mod(best, classes) rows = Div(best, classes) boxes = Gather(all, rows) }"""
WEIGHTS = {
    "hidden": models.random(32, 64) / 6, "classify": models.random(64, 20, seed=1) / 6,
    "locate": models.random(64, 4, seed=2) / 6, "flat": [-1], "k": [100], "classes": 20,
}  # fmt: skip


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_detr_head_passes_in_a_narrow_type(tmp_path, precision):
    result = built(tmp_path, DETR, {"precision": precision}, **WEIGHTS)
    assert result.report["stages"]["precision"]["weights"].get("float32", 0) < 0.5
    assert unchecked(result) == []
    queries = models.random(300, 32) / 2
    scores, labels, _ = models.run(tmp_path / "source.onnx", {"queries": queries})
    ours = outputs_of(result, queries=queries)
    np.testing.assert_allclose(ours[0], scores, atol=0.01)
    assert (ours[1] != labels).any(), "no near tie changed places, so this shows nothing"


def test_a_wrong_row_after_a_top_k_is_still_found(tmp_path, monkeypatch):
    def spoil(context, node):
        node.op, node.inputs[1] = "Mod", context.edit(node).const(300)

    monkeypatch.setattr(table, "EXACT", (*table.EXACT, changing("Div", spoil)))
    with pytest.raises(trtbuild.Error, match=r"(?s)'boxes'.*sabotage"):
        built(tmp_path, DETR, {"precision": "fp16"}, **WEIGHTS)


def test_scores_of_made_up_inputs_unlike_the_samples_only_warn(tmp_path):
    text = """g (float[1,64] x) => (float[1,4] top, int64[1,4] best, float[1,64] bright) {
        p = MatMul(x, w) q = Mul(p, p) s = MatMul(q, w) top, best = TopK(s, k)
        over = Sub(x, five) bright = Relu(over) }"""
    np.savez(tmp_path / "samples.npz", x=models.random(8, 64) / 4)
    config = {"precision": "fp16", "data": str(tmp_path / "samples.npz")}
    result = built(tmp_path, text, config, w=models.random(64, 64), k=[4], five=np.float32(5))
    assert "inputs unlike the samples" in str(unchecked(result))


TOP = ranking.Ranking("top", -1, 1, ("rows", "ids"))
FP32 = Tolerance.of(VerifySection(), "fp32")
SCORES = np.float32([[9, 7, 7, 5, 3, 3, 1]])
TABLE = models.random(7, 5)


def picked(order):
    return {"rows": TABLE[None, order], "ids": np.array([order])}


@pytest.mark.parametrize(
    ("theirs", "same"),
    [
        ([0, 2, 1, 3, 4], True),
        ([0, 1, 2, 3, 5], True),
        ([0, 2, 1, 3, 5], True),
        ([1, 0, 2, 3, 4], False),
        ([0, 1, 6, 3, 4], False),
    ],
)
def test_only_tied_rows_may_change_places(theirs, same):
    ours, expected = [0, 1, 2, 3, 4], picked(theirs)
    exposed = {TOP.scores: SCORES, TOP.order: np.array([ours])}
    result, mostly_tied = ranking.realigned([TOP], exposed, expected, picked(ours), FP32)
    assert all(np.array_equal(result[name], expected[name]) for name in expected) == same
    assert mostly_tied == []


def test_rows_that_all_tie_prove_nothing():
    exposed = {TOP.scores: np.zeros((1, 7), np.float32), TOP.order: np.array([[0, 1, 2]])}
    assert ranking.realigned([TOP], exposed, picked([4, 5, 6]), picked([0, 1, 2]), FP32)[1] == ["top"]
