"""Transforms that are too long for one matrix."""

import numpy as np
import pytest

from tests.passes.lowering.support import Case, fixed
from tests.support.models import random
from trtbuild import graph


def _paired(z):
    return [np.stack([z.real, z.imag], -1).astype(np.float32)]


def _complex(x):
    return x[..., 0] + 1j * x[..., 1]


@pytest.mark.parametrize(("length", "free"), [(16000, []), (4099, []), (2500, [(0, 1)])])
def test_a_long_transform_needs_no_large_matrix(tmp_path, length, free):
    x = random(2, length, 1)
    case = Case("DFT", x, onesided=1, opset=20, free=[(0, 0), *free])
    result = case.built(tmp_path, _paired(np.fft.rfft(x[..., 0])), atol=2e-3)
    assert max(each.size for each in graph.all_constants(result.model.graph)) < 20_000


@pytest.mark.parametrize("length", [2049, 2053, 3000])
def test_a_long_inverse_is_cut_or_filled_to_its_length(length):
    x = random(1, 2500, 3, 2)
    whole = Case("DFT", x, fixed(length), axis=1, inverse=1, opset=17)
    whole.lowered(_paired(np.fft.ifft(_complex(x), length, 1)))
    real = Case("DFT", x, fixed(length), axis=1, inverse=1, onesided=1, opset=17)
    real.lowered([np.fft.irfft(_complex(x), length, 1)[..., None]])


def test_long_frames():
    x, window = random(2, 6200, 1), random(4096)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 4096, 1)[:, ::1024]
    Case("STFT", x, fixed(1024), fixed(window), opset=17).lowered(_paired(np.fft.rfft(frames * window)), 2e-3)


def test_a_transform_beyond_the_limit_is_declined():
    assert "2,097,152" in Case("DFT", random(1, 4, 1), fixed(3_000_000), opset=17).declined()
