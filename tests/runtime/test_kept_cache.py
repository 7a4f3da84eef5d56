"""A decoder's cache stays on the GPU, on each simulated machine and, where there is one, on the real GPU."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import trtbuild
from tests.support import models
from tests.support.decoders import DIMS, PAST, TEXT, WEIGHTS
from trtbuild.errors import ConfigError

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))


def greedy(prompt, count):
    source, past, new, tokens = models.parse(TEXT, **WEIGHTS), np.zeros((1, 0, 8), np.float32), prompt, []
    for length in range(len(prompt), len(prompt) + count):
        feed = {"input_ids": np.array([new]), "attention_mask": np.ones((1, length), np.int64), PAST: past}
        logits, past = models.run(source, feed)
        new = [int(logits[0, -1].argmax())]
        tokens += new
    return tokens, logits


def test_each_step_gets_the_cache_of_the_one_before(machine, built):
    folder = built(TEXT, weights=WEIGHTS, dims=DIMS, verify=False, engine={"tf32": False}).engine.parent
    assert list(EXAMPLE["continuation"](folder, [3, 1, 4], 20)) == greedy([3, 1, 4], 20)[0]
    with trtbuild.load(folder, keep_cache=True) as engine:
        for prompt in ([5, 9, 2], [7]):
            engine.reset()
            (token, _), wanted = greedy(prompt, 2)
            engine({"input_ids": [prompt], "attention_mask": [[1] * len(prompt)]})
            outputs = engine({"input_ids": [[token]], "attention_mask": [[1] * (len(prompt) + 1)]})
            assert list(outputs) == ["logits"]
            np.testing.assert_allclose(outputs["logits"], wanted, atol=0.05)
        with pytest.raises(ConfigError, match="fills 'past_key_values"):
            engine({"input_ids": [[1]], "attention_mask": [[1]], PAST: np.zeros((1, 0, 8))})


def test_an_engine_without_a_cache_is_refused(machine, built):
    with pytest.raises(ConfigError, match="no cache to keep"):
        trtbuild.load(built("g (float[2] x) => (float[2] y) { y = Relu(x) }").engine.parent, keep_cache=True)
