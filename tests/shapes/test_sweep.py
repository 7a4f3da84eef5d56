"""No size is promised that ONNX Runtime fails on, and none is refused that it runs, but for known reasons."""

import re

import pytest

from tests.shapes.support import STRICTER
from tests.shapes.sweep import Sweep
from tests.shapes.sweep_cases import CASES

# The standard forbids sizes here that ONNX Runtime lets through, at times by reading outside a tensor.
FORBIDDEN = re.compile(r"PRelu|batch_dims|Loss|Inverse|SkipLayerNorm|DynamicQuantizeMatMul|\.Attention")


def disagreements(text, count):
    sweep, ran = Sweep(text), 0
    for sizes in {str(sizes): sizes for sizes in sweep.case.points(count)}.values():
        verdicts = [(accepted.why_not(sizes), accepted.unproved) for accepted in sweep.proofs(sizes)]
        refusals = [refusal for refusal, _ in verdicts if refusal]
        excused = FORBIDDEN.search(text) or not all(map(all, sizes.values()))
        if refusals and (excused or any(words in refusal for refusal in refusals for words in STRICTER)):
            # ONNX Runtime may crash on these, so it is only asked that the proofs agree.
            if any(not refusal and not unproved for refusal, unproved in verdicts):
                yield f"{sizes} is both promised and refused: {refusals[0]}"
        elif excused and "Attention" in text and all(unproved for _, unproved in verdicts):
            continue  # nothing is promised, and it may crash on these too
        elif failure := sweep.failure(sizes):
            if any(not refusal and not unproved for refusal, unproved in verdicts):
                yield f"{sizes} is promised, but: {failure}"
        elif refusals:
            yield f"{sizes} runs, but: {refusals[0]}"
        else:
            ran += 1
    if not ran:
        yield "nothing ran"


@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.slow)])
def test_the_proof_agrees_with_real_runs(count):
    assert {text: found for text in CASES if (found := next(disagreements(text, count), None))} == {}
