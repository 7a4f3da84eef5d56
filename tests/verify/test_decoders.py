"""Decoders that arrive as ONNX: their profiles, their caches, and decoding over many steps."""

import numpy as np
import pytest

from tests.support import models
from tests.support.builds import built, span, unchecked
from tests.support.decoders import DIMS, PAST, TEXT, WEIGHTS
from trtbuild import graph
from trtbuild.config.precision import DataSection
from trtbuild.errors import CheckError
from trtbuild.pipeline import tasks
from trtbuild.samples.priming import Primer
from trtbuild.shapes.caches import caches_of


def shapes(new, old):
    return {"input_ids": (1, new), "attention_mask": (1, new + old), PAST: (1, old, 8)}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_gets_two_profiles_and_is_decoded_beside_its_source(tmp_path, precision):
    result = built(tmp_path, TEXT, {"dims": DIMS, "precision": precision}, **WEIGHTS)
    prompt, step = result.report["profiles"]
    assert (prompt[PAST]["opt"], step["input_ids"]["max"]) == ([1, 0, 8], [2, 1])
    assert result.accepts(shapes(16, 0)) and result.accepts(shapes(1, 47))
    record = result.report["stages"]["verify"]["generation"]
    assert (record["prompts"], record["tokens"]) == (5, 160)
    assert record["same"] == 160 or precision == "fp16"


def test_a_long_prompt_and_a_long_past_that_never_meet_both_run(tmp_path):
    profile = {
        "input_ids": span([1, 1], [1, 1], [1, 32]),
        "attention_mask": span([1, 1], [1, 17], [1, 64]),
        "past*": span([1, 0, 8], [1, 16, 8], [1, 63, 8]),
    }
    result = built(tmp_path, TEXT, {"profiles": profile}, **WEIGHTS)
    assert result.accepts(shapes(32, 0)) and result.accepts(shapes(1, 63))
    assert "profile 1 takes prompts" in result.report["warnings"][0]


def test_without_an_empty_past_decoding_is_unchecked(tmp_path):
    result = built(tmp_path, TEXT, {"dims": DIMS | {"past": [2, 4, 8]}}, **WEIGHTS)
    assert unchecked(result) == ["decoding over many steps"]


def test_samples_may_have_an_empty_cache(tmp_path):
    (tmp_path / "samples").mkdir()
    for index, (new, old) in enumerate([(5, 0), (1, 5)]):
        feed = {name: np.ones(shape, np.int64) for name, shape in shapes(new, old).items()}
        np.savez(tmp_path / f"samples/{index}.npz", **feed | {PAST: models.random(1, old, 8)})
    config = {"dims": DIMS, "precision": "fp16", "data": str(tmp_path / "samples")}
    assert built(tmp_path, TEXT, config, **WEIGHTS).report["stages"]["verify"]["generation"]["prompts"] == 1


def test_an_error_that_only_grows_over_steps_is_found(tmp_path, monkeypatch):
    with_graph = tasks._with_graph

    def leaking(outcome, held, work):
        """Within the tolerance for one step."""
        model, present = held.model, held.model.graph.outputs[1]
        grown = graph.Variable("grown", present.dtype)
        concat = present.producer
        for reader in present.consumers:
            reader.inputs[reader.inputs.index(present)] = grown
        concat.outputs = [grown]
        gain = graph.Constant("gain", np.array(1.0009, np.float32))
        graph.Node(model.graph, "Mul", "leak", [grown, gain], [present])
        graph.tidy(model)
        return with_graph(outcome, held, work)

    monkeypatch.setattr(tasks, "_with_graph", leaking)
    with pytest.raises(CheckError, match="Over many steps the result drifts"):
        built(tmp_path, TEXT, {"dims": DIMS}, **WEIGHTS)


def test_caches_hold_what_the_model_made():
    model = models.model(TEXT, **WEIGHTS)
    profile = models.profile(
        **{name: [shapes(1, 0)[name], shape, shape] for name, shape in shapes(6, 9).items()}
    )

    def run(feed):
        return dict(zip(("logits", "present.0.key"), models.run(model, feed), strict=True))

    past = Primer(model, [profile], DataSection(), run).primed({PAST: models.random(2, 9, 8)})[PAST]
    keys = WEIGHTS["table"] @ WEIGHTS["keys"]
    assert past.shape == (2, 9, 8)
    assert np.abs(past.reshape(-1, 1, 8) - keys).max(-1).min(-1).max() < 1e-5


def test_another_input_that_is_joined_to_something_is_no_cache():
    assert not caches_of(
        models.model("g (float[n] a, float[m] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    )
