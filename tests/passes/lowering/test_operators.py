"""Operators with a rule of their own, each through the real parser and builder."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.passes.lowering.support import Case, fixed
from tests.support.models import ops, random

BATCH = [(0, 0)]
SMALL = np.arange(-6, 6, dtype=np.int32).reshape(3, 4)
CHANNELS = [fixed(np.abs(random(3, seed=seed))) for seed in range(4)]
BOXES = np.float32([[1, 1, 9, 7], [-4, 2, 3, 30], [5, 5, 5.2, 5.1]])
ODD = np.float32([0, -5.5, 5.5, 4, np.inf, np.nan, -3, 3]), np.float32([2, 2, -2, -2, 2, 2, np.inf, np.inf])
RING = {"mode": "circular", "axis": 1, "opset": 24}
NGRAMS = {"pool_int64s": [2, 3, 5, 6, 6, 2], "ngram_counts": [0, 2], "ngram_indexes": [3, 0, 1, 2]}
NGRAMS |= {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2, "mode": "TF"}

CASES = {
    "any": Case("ReduceMax", random(2, 3) > 0, fixed([-1]), opset=20, free=BATCH),
    "integer matmul": Case("MatMul", SMALL, fixed(SMALL.T), free=BATCH),
    "integer relu": Case("Relu", SMALL),
    "vector matmul": Case("MatMul", random(4), random(2, 4, 3)),
    "train": Case("BatchNormalization", random(4, 3, 5), *CHANNELS, outputs=3, training_mode=1, free=BATCH),
    "statistics": Case("LayerNormalization", random(2, 5, 3), CHANNELS[0], outputs=3, free=BATCH),
    "no dropout": Case("Dropout", random(2, 3), fixed(0, np.float32), fixed(True), outputs=2, free=BATCH),
    "floored mod": Case("Mod", *ODD, opset=28),
    "crossed clip": Case("Clip", random(5), fixed(2, np.float32), fixed(1, np.float32)),
    "log softmax": Case("LogSoftmax", np.float32([[0, -200, 5]]), free=BATCH),
    "old log softmax": Case("LogSoftmax", random(2, 3, 4), opset=11),
    "no axes": Case("ReduceSumSquare", random(2, 3), noop_with_empty_axes=1),
    "cumprod": Case("CumProd", random(5, 7), fixed(-1), exclusive=1, reverse=1, opset=26, free=[(0, 1)]),
    "hardmax": Case("Hardmax", random(3, 4).round(), axis=0, free=BATCH),
    "det": Case("Det", random(3, 5, 5), free=BATCH),
    "singular det": Case("Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 7]])),
    "squeeze": Case("Squeeze", random(2, 1, 3), free=BATCH),
    "crop and mirror": Case("Pad", random(2, 6), fixed([0, -3, 0, 2]), mode="wrap"),
    "space to depth": Case("SpaceToDepth", random(1, 2, 4, 6), blocksize=2, mode="CRD", opset=28, free=BATCH),
    "slice": Case("Slice", random(3, 4), fixed([1]), fixed([3]), free=BATCH),
    "affine": Case("AffineGrid", random(1, 2, 3), fixed([1, 3, 4, 5]), opset=20, free=BATCH),
    "affine 3d": Case("AffineGrid", random(2, 3, 4), fixed([2, 1, 2, 3, 4]), align_corners=1, opset=20),
    "compress": Case("Compress", random(3, 4), fixed([True, False, True]), axis=-1, free=BATCH),
    "eye": Case("EyeLike", random(3, 4), k=1, free=BATCH),
    "dft": Case("DFT", random(2, 6, 3, 2), fixed(8), axis=1, inverse=1, opset=17, free=BATCH),
    "real dft": Case("DFT", random(2, 7, 1), onesided=1, opset=20, free=[(0, 1)]),
    "stft": Case("STFT", random(2, 40, 1), fixed(4), random(8), opset=17, free=[(0, 1)]),
    "deform": Case(
        "DeformConv",
        *(random(2, 4, 5, 6), fixed(random(6, 2, 2, 3))),
        *(random(2, 24, 3, 4), fixed(random(6)), random(2, 12, 3, 4)),
        group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 0],
    ),
    "roi": Case(
        "RoiAlign",
        *(random(2, 3, 8, 8), BOXES, np.array([1, 0, 1])),
        output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5,
    ),
    "n-grams": Case("TfIdfVectorizer", np.array([[5, 6, 2, 6, 3], [2, 5, 1, 6, 2]]), **NGRAMS),
    "scaler": Case("Scaler", random(2, 2), offset=[1.0, 2.0], scale=[3.0, 4.0], domain="ai.onnx.ml"),
    "cache": Case("TensorScatter", random(2, 4), random(2, 2), np.array([3, 0]), **RING),
    "loss": Case("SoftmaxCrossEntropyLoss", random(3, 4), np.array([1, 0, 3]), outputs=2, opset=13),
    "attention": Case("Attention", *(random(2, 2, 4, 8, seed=s) for s in range(3)), is_causal=1, opset=23),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_it_builds_and_matches(name, tmp_path):
    result = CASES[name].built(tmp_path, atol=1e-4)
    assert "subject" not in [node.name for node in result.model.graph.nodes]


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_batch_first_recurrence(op, tmp_path):
    rows = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = fixed(random(1, rows, 4)), fixed(random(1, rows, 2))
    case = Case(op, random(3, 5, 4), *weights, outputs=2, hidden_size=2, layout=1)
    result = case.built(tmp_path, ReferenceEvaluator(case.proto).run(None, case.feed))
    assert not any(node.attrs.get("layout") for node in result.model.graph.nodes)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("aB, BC", [(2, 3), (3, 4)]),
        ("Bb,bB->B", [(2, 3), (3, 2)]),
        ("...ij,...jk", [(2, 1, 4, 4), (3, 4, 4)]),
        ("...i,...i->...", [(2, 4), (4,)]),
    ],
)
def test_einsum_spellings(equation, shapes, tmp_path):
    operands = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    Case("Einsum", *operands, equation=equation).built(tmp_path, [np.einsum(equation, *operands)])


def test_lrn_with_an_even_window(tmp_path):
    x = random(2, 5, 3)
    sums = np.stack([(x[:, max(0, c - 1) : c + 3] ** 2).sum(1) for c in range(5)], 1)
    Case("LRN", x, size=4, alpha=0.5).built(tmp_path, [x / (1 + 0.5 / 4 * sums) ** 0.75])


def test_integer_matmul_states_its_range():
    assert "16,777,216" in next(iter(CASES["integer matmul"].lowered().warnings))


def test_attention_with_a_fused_kernel_is_kept(tmp_path):
    case = Case("Attention", *[random(1, 2, 8, 32).astype(np.float16)] * 3, opset=23)
    assert ops(case.built(tmp_path).model) == ["Attention"]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("Squeeze", random(1, 3), free=BATCH), "axis 0"),
        (Case("Compress", random(3), np.array([True, False])), "depends on the data"),
        (Case("Dropout", random(3), fixed(0.5, np.float32), fixed(True)), "at random"),
        (Case("RoiAlign", random(1, 1, 4, 4), BOXES, np.zeros(3, np.int64)), "sampling_ratio"),
        (Case("Det", random(65, 65)), "65 rows"),
    ],
)
def test_what_cannot_be_exact_is_declined(case, reason):
    assert reason in case.declined()
