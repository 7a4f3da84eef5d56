import numpy as np
import onnxruntime
import pytest

from tests.support import models
from tests.support.builds import built, outputs_of, span, unchecked

NMS = """g (float[b,n,4] boxes, float[b,{classes},n] scores, float[1] overlap, float[1] least)
    => (int64[?,3] y)
    {{ y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least) }}"""


def random_case(random, classes):
    """On a coarse grid, so that scores tie, overlaps equal the threshold, and boxes are empty or flipped."""
    batch, count, steps = random.integers(1, 3), random.choice([1, 5, 40, 200]), random.choice([3, 8, 1000])
    return {
        "boxes": np.float32(random.integers(0, steps + 1, (batch, count, 4)) / steps),
        "scores": np.float32(random.integers(-steps, steps, (batch, classes, count)) / steps),
        "overlap": np.float32([random.choice([0, 0.25, 0.5, 1, random.random()])]),
        "least": np.float32([random.choice([-2, 0, 0.5, 2])]),
    }


@pytest.mark.parametrize(
    ("classes", "centred", "most", "bounds"),
    [(1, 0, 7, None), (3, 1, 4, None), (2, 0, 1 << 62, None), (2, 0, 1 << 62, 9)],
)
def test_it_equals_onnx_runtime_on_random_cases(tmp_path, classes, centred, most, bounds):
    profile = {
        "boxes": span([1, 1, 4], [1, 40, 4], [2, 200, 4]),
        "scores": span([1, classes, 1], [1, classes, 40], [2, classes, 200]),
    }
    config = {"profiles": [profile], "bounds": bounds, "data": {"ranges": {"overlap": [0, 1]}}}
    result = built(
        tmp_path, NMS.format(classes=classes, centred=centred), config, until="engine", most=[most]
    )
    source, ours = (onnxruntime.InferenceSession(path) for path in (tmp_path / "source.onnx", result.onnx))
    random, seen = np.random.default_rng(classes), set()
    for _ in range(250):
        feed = random_case(random, classes)
        (expected,), (rows, (count,)) = source.run(None, feed), ours.run(None, feed)
        assert count == len(expected)
        np.testing.assert_array_equal(rows[:count], expected[: len(rows)])
        assert not rows[count:].any()
        seen.add("none" if not count else "past" if count > len(rows) else "some")
    assert seen == {"none", "some", *["past"] * bool(bounds)}


# As torchvision's detectors are traced: for one picture, with a threshold, NMS and the best few.
DETECTOR = """g (float[1,8,6,6] x) => (float[?,4] kept, float[?] confidence) {
    h = Conv(x, w) flat = Reshape(h, five) table = Transpose(flat)
    corner = Slice(table, v0, v2, v1) size = Slice(table, v2, v4, v1) e = Exp(size) far = Add(corner, e)
    all = Concat<axis = 1>(corner, far) logit = Gather<axis = 1>(table, four) score = Sigmoid(logit)
    m = Greater(score, half) nz = NonZero(m) i = Squeeze(nz, v0) b = Gather(all, i) s = Gather(score, i)
    b3 = Unsqueeze(b, v0) s3 = Unsqueeze(s, v01) rows = NonMaxSuppression(b3, s3, many, third)
    column = Gather<axis = 1>(rows, v2) every = Squeeze(column, v1) keep = Slice(every, v0, ten)
    kept = Gather(b, keep) confidence = Gather(s, keep) }"""
WEIGHTS = {
    "w": models.random(5, 8, 1, 1) / 2, "five": [5, -1], "four": 4, "half": np.float32(0.5),
    "many": [1 << 62],
    "third": np.float32([0.3]), "ten": [10], "v01": [0, 1], **{f"v{n}": [n] for n in range(5)},
}  # fmt: skip


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_detector_for_one_picture_gets_a_batch(tmp_path, precision):
    config = {"profiles": [{"x": span([1, 8, 6, 6], [2, 8, 6, 6], [3, 8, 6, 6])}], "precision": precision}
    result = built(tmp_path, DETECTOR, config, until="engine", **WEIGHTS)
    shapes = {y["name"]: y["shape"] for y in result.report["outputs"]}
    assert shapes["kept"] == ["batch", 10, 4] and shapes["kept_count"] == ["batch"]
    assert not unchecked(result) and result.report["stages"]["precision"]["precision"] == precision
    x = models.random(3, 8, 6, 6, seed=1)
    x[1] = 0
    kept, _, counts, _ = outputs_of(result, x=x)
    for row in range(3):
        expected = models.run(tmp_path / "source.onnx", {"x": x[row : row + 1]})[0]
        np.testing.assert_allclose(kept[row, : counts[row]], expected, rtol=0.01, atol=0.01)


SPEECH = """g (float[1,2,4] x) => (float[1,2,?] y) {
    d = ReduceMean<axes = [1]>(x) e = Exp(d) c = Ceil(e) total = ReduceSum<keepdims = 0>(c)
    n = Cast<to = 7>(total)
    r = Range(zero, n, one) at = Mod(r, four) frames = Gather<axis = 2>(x, at)
    noise = RandomNormalLike(frames) z = Add(frames, noise) y = Conv<pads = [1, 1]>(z, w) }"""


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_noisy_output_of_a_predicted_length_is_verified(tmp_path, precision):
    config = {"bounds": 16, "precision": precision}
    result = built(tmp_path, SPEECH, config, until="engine", zero=0, one=1, four=4, w=models.random(2, 2, 3))
    verify = result.report["stages"]["verify"]
    assert verify["status"] == "ok" and verify["outputs"]["y"]["passed"]
    assert [what.split(" '")[0] for what in unchecked(result)] == ["the noise that RandomNormalLike"]


def test_samples_that_reach_the_bound_are_named(tmp_path):
    result = built(tmp_path, SPEECH, {"bounds": 5}, zero=0, one=1, four=4, w=models.random(2, 2, 3))
    assert any("`bounds` was reached" in warning for warning in result.report["warnings"])


def test_a_selection_inside_a_loop_is_fixed_there(tmp_path):
    text = """g (float[3,5] x) => (float[3,2] y) {
    y = Scan<num_scan_inputs = 1, body = b (float[5] row) => (float[2] two) {
        m = Greater(row, nought) some = Compress(row, m) more = Concat<axis = 0>(some, row)
        two = Slice(more, v0, v2) }>(x) }"""
    result = built(tmp_path, text, until="engine", nought=np.float32(0), v0=[0], v2=[2])
    assert [y["name"] for y in result.report["outputs"]] == ["y"]
    assert result.report["stages"]["verify"]["status"] == "ok"
