"""The untouched source is the reference, and what it cannot answer is listed."""

import numpy as np
import pytest

import trtbuild
from tests.support import models
from tests.support.builds import built, outputs_of, span, unchecked
from tests.support.passes import changing
from trtbuild import cli
from trtbuild.passes import driver, table
from trtbuild.passes.lowering import arithmetic
from trtbuild.passes.lowering import table as rules
from trtbuild.report import markdown
from trtbuild.report.verdict import judge

RELU = "g (float[2,8] x) => (float[2,8] y) { y = Relu(x) }"
FIXED_LENGTH = "g (float[2,8] x) => (float[2,8] y) { y = Softmax(x) }"
FREED = {"profiles": [{"x": span("2x2", "2x8", "2x16")}]}


def to_abs(_, node):
    node.op = "Abs"


def test_a_plain_build_has_nothing_unchecked(tmp_path):
    result = built(tmp_path, RELU, strict=True)
    assert unchecked(result) == []
    assert judge(result.report).checks[0].state == "passed"


def test_rows_that_share_a_softmax_keep_sharing_it(tmp_path):
    text = "g (float[rows,3] x) => (float[sets,count] y) { flat = Reshape(x, s) y = Softmax(flat) }"
    result = built(tmp_path, text, {"profiles": [{"x": span("1x3", "4x3", "8x3")}]}, s=[1, -1])
    x = models.random(5, 3)
    np.testing.assert_allclose(
        outputs_of(result, x=x)[0], np.exp(x).reshape(1, -1) / np.exp(x).sum(), rtol=1e-5
    )


def test_a_correction_that_disagrees_is_withdrawn_and_the_build_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CORRECTIONS", (*table.CORRECTIONS, changing("Relu", to_abs, correction=True)))
    for status in ("ok", "cached"):
        result = built(tmp_path, RELU, until="engine", strict=True)
        assert result.report["stages"]["verify"]["status"] == status
        assert outputs_of(result, x=-np.ones((2, 8), np.float32))[0].max() == 0
        assert "The correction sabotage was withdrawn" in result.report["warnings"][0]
        assert list(result.report["stages"]["rewrite"]["withdrawn"]) == ["sabotage"]


def test_a_freed_size_is_unchecked_and_amber_and_fails_under_strict(tmp_path, capsys):
    result = built(tmp_path, FIXED_LENGTH, FREED, until="engine")
    assert unchecked(result) == ["other sizes of 'length'"]
    assert result.report["stages"]["verify"]["samples"] == ["x=2x8", "x=2x8, sample 2"]
    assert "graph only partly verified" in judge(result.report).headline
    assert "Not checked: other sizes" in markdown.render(result.report)
    built(tmp_path, FIXED_LENGTH, FREED)
    assert cli.run(["build", str(tmp_path / "out"), "--strict", "--until", "engine"]) == 1
    assert "other sizes of 'length'" in capsys.readouterr().err
    with pytest.raises(trtbuild.Error, match="--strict") as raised:
        built(tmp_path, FIXED_LENGTH, FREED, strict=True)
    assert raised.value.report["stages"]["verify"]["unchecked"]


def test_our_own_graph_is_never_called_the_source(tmp_path):
    text = "g (int32[4] x) => (float[4] y) { p = Mul(x, k) y = Cast<to=1>(p) }"
    result = built(tmp_path, text, k=np.int64(10**6))
    assert result.report["stages"]["verify"]["summary"].startswith("agrees only with its own corrected graph")
    assert unchecked(result) == ["the correction by mixed_types"]
    assert (
        outputs_of(result, x=np.int32([1, 60, 3600, 86400]))[0].tolist()
        == np.float32([1e6, 6e7, 3.6e9, 8.64e10]).tolist()
    )


def test_a_freed_batch_is_checked_by_separate_runs(tmp_path):
    text = "g (float[1,8] x) => (float[1,2,4] y) { y = Reshape(x, s) }"
    assert (
        unchecked(built(tmp_path, text, {"profiles": [{"x": span("1x8", "2x8", "5x8")}]}, s=[1, 2, 4])) == []
    )


def test_unsigned_values_survive_a_round_trip(tmp_path):
    result = built(tmp_path, "g (uint32[3] x) => (uint32[3] y) { s = Cast<to=6>(x) y = Cast<to=12>(s) }")
    values = [1, 2**31 + 256, 4_000_000_001]
    assert outputs_of(result, x=np.int64(values))[0].tolist() == values
    assert unchecked(result) == []


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_small_fault_of_a_pass_is_not_hidden_by_a_narrow_type_or_laid_on_the_tolerance(
    tmp_path, monkeypatch, precision
):
    def leak(_, node):
        node.op, node.attrs = "LeakyRelu", {"alpha": 0.02}

    monkeypatch.setattr(table, "EXACT", (*table.EXACT, changing("Relu", leak)))
    with pytest.raises(trtbuild.Error, match="changed the result is sabotage") as raised:
        built(tmp_path, RELU, {"precision": precision})
    assert "atol" not in raised.value.remedy and "loosen" not in raised.value.remedy


def test_the_sweep_limit_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "EXACT", (*table.EXACT, changing("Relu", lambda *_: None)))
    with pytest.raises(trtbuild.Error, match=f"did not settle in {driver.MOST_SWEEPS} sweeps: sabotage"):
        built(tmp_path, RELU)


@pytest.mark.parametrize("fault", [AttributeError, TypeError, KeyError])
def test_a_bug_in_a_rule_is_loud(tmp_path, monkeypatch, fault):
    def broken(site):
        raise fault("ours")

    monkeypatch.setattr(
        "trtbuild.passes.lowering.UNSOUND", (rules.Rule("clip", "Relu", arithmetic.hardmax, broken),)
    )
    with pytest.raises(trtbuild.Error, match=f"bug in trtbuild.*{fault.__name__}"):
        built(tmp_path, RELU)


@pytest.mark.parametrize(
    ("text", "config", "opset", "weights"),
    [
        ("g (float[8] x) => (y) { y = Softmax(x) }", {"profiles": [{"x": span("2", "8", "16")}]}, 17, {}),
        (
            "g (float[6,1,2] x) => (float[6,1,1,2] y) { y = RNN<hidden_size=2>(x, w, w) }",
            {"profiles": [{"x": span("2x1x2", "6x1x2", "12x1x2")}]}, 17, {"w": models.random(1, 2, 2)},
        ),
        (
            "g (float[n,1,4] x) => (y) { q = Squeeze(x) r = RMSNormalization(q, w) y = Reshape(r, s) }",
            {"profiles": [{"x": span("1x1x4", "2x1x4", "4x1x4")}]}, 23, {"w": models.random(4), "s": [-1, 4]},
        ),
        (
            "g (int64[1,6] ids) => (float[1,8,2] y) { p = Pad(ids, pads) y = Gather(w, p) }",
            {}, 17, {"w": models.random(4, 2), "pads": [0, 1, 0, 1]},
        ),
        (
            "g (int64[1,6] ids) => (float[1,6,2] y) { p = Mul(ids, two) y = Gather(w, p) }",
            {}, 17, {"w": models.random(4, 2), "two": 2},
        ),
    ],
)  # fmt: skip
def test_valid_models_build(tmp_path, text, config, opset, weights):
    assert built(tmp_path, text, config, opset, until="engine", **weights).engine.stat().st_size


def test_a_known_blocker_is_reported_before_the_precision_search(tmp_path, monkeypatch):
    monkeypatch.setattr("trtbuild.precision.apply", lambda *_: pytest.fail("the search began"))
    with pytest.raises(trtbuild.Error, match="blocker"):
        built(
            tmp_path,
            "g (float[8] x) => (float[8] y) { a = Exp(x) y = mine.Warp(a) }",
            {"precision": "fp16"},
            until=None,
        )


PADDED = {"pad": True, "profiles": [{"x": span("1x4", "1x8", "1x15")}]}
IN_FOURS = "g (float[1,n] x) => (y) {{ r = Reshape(x, fours) b = Cos(r) t = Reshape(b, flat) {} }}"


def test_the_effect_of_padding_on_a_mean_is_measured(tmp_path):
    text = IN_FOURS.format("[mean] y = ReduceMean(t)")
    result = built(tmp_path, text, PADDED, fours=[1, -1, 4], flat=[1, -1])
    effect = result.report["stages"]["verify"]["padding"]["outputs"]["y"]
    assert effect["node"] == "ReduceMean 'mean'" and 0.01 < effect["relative"] < 0.2
    assert "`pad` is approximate: ReduceMean 'mean'" in result.report["warnings"][0]


def test_exact_padding_has_no_effect_and_no_warning(tmp_path):
    result = built(
        tmp_path, IN_FOURS.format("y = Neg(t)"), PADDED, strict=True, fours=[1, -1, 4], flat=[1, -1]
    )
    assert result.report["stages"]["verify"]["padding"]["outputs"]["y"]["max_abs"] == 0
    assert result.report["warnings"] == []


def test_padding_that_moves_values_in_a_way_that_no_rule_knows_is_refused(tmp_path):
    text = IN_FOURS.format(
        "s = Shape(t) n = Gather(s, one) at = Range(zero, n, one) last = Sub(n, one) m = Less(at, last) "
        "y = Where(m, t, none)"
    )
    with pytest.raises(trtbuild.Error, match="`pad` would change the caller's part"):
        built(tmp_path, text, PADDED, fours=[1, -1, 4], flat=[1, -1], zero=0, one=1, none=np.float32(0))


def test_a_freed_batch_that_mixes_samples_after_all_is_withdrawn(tmp_path):
    text = """g (float[n,4] x) => (float[n,4] y) { s = Shape(x) n = Gather(s, zero) at = Range(zero, n, one)
        earlier = Sub(at, one) rolled = Gather(x, earlier) y = Reshape(rolled, pair) }"""
    with pytest.raises(trtbuild.Error) as raised:
        built(tmp_path, text, {"profiles": [{"x": span("1x4", "2x4", "6x4")}]}, zero=0, one=1, pair=[2, 4])
    assert "free_batch was withdrawn" in " ".join(raised.value.report["warnings"])


def test_a_stopped_build_whose_correction_disagrees_fails(tmp_path, monkeypatch):
    """It is past rewriting, so the correction cannot be withdrawn."""
    monkeypatch.setattr(table, "CORRECTIONS", (*table.CORRECTIONS, changing("Relu", to_abs, correction=True)))
    built(tmp_path, RELU, until="shapes")
    with pytest.raises(trtbuild.Error, match=r"(?s)does not match the source.*sabotage"):
        trtbuild.build(tmp_path / "out")


def test_a_model_that_takes_text_is_not_called_verified(tmp_path):
    result = built(tmp_path, "g (string[2] x) => (float[2] y) { y = Cast<to=1>(x) }")
    assert result.report["stages"]["verify"]["reason"] == "there is no sample text for 'x'"
    assert unchecked(result) == ["the whole graph"]


COUNTING = """g (float[n,2] x) => (float[n,4] y, int64[1,1] total) {
    e = Expand(k, two) y = Concat<axis=1>(e, x)
    rare = Greater(x, large) at = NonZero(rare) total = ReduceSum(at) }"""
COUNTED = {"k": models.random(1, 2), "two": [2, 1], "large": np.float32(50)}
BATCHES = {"profiles": [{"x": span("1x2", "2x2", "5x2")}]}


def test_a_batch_that_turns_out_to_be_mixed_after_a_repair_is_refused(tmp_path):
    with pytest.raises(trtbuild.Error, match="The batch of 2 cannot be freed"):
        built(tmp_path, COUNTING, BATCHES, **COUNTED)


def test_an_output_that_may_mix_the_samples_of_a_freed_batch_is_unchecked(tmp_path):
    result = built(tmp_path, COUNTING, BATCHES | {"engine": "tensorrt"}, **COUNTED)
    assert "other sizes of the batch, for the output 'total'" in unchecked(result)


def test_padding_that_moves_where_a_slice_starts_is_called_approximate(tmp_path):
    text = """g (float[2,w] x) => (float[2,m,3] y, float[2,k] z) { y = Reshape(x, threes)
        s = Shape<start=1>(x) at = Mod(s, three) z = Slice(x, at, end, one) }"""
    config = {"pad": True, "profiles": [{"x": span("2x6", "2x9", "2x12")}]}
    result = built(tmp_path, text, config, threes=[2, -1, 3], three=[3], end=[1 << 62], one=[1])
    assert any("`pad` is approximate: Slice" in warning for warning in result.report["warnings"])
