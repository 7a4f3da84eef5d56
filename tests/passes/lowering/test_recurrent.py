import numpy as np
import pytest

from tests.passes.lowering.support import Case, fixed, integers
from tests.support.models import ops, random, run
from tests.support.passes import assert_untouched
from trtbuild import graph
from trtbuild.passes.lowering import lower

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
X, LENGTHS, WIDTH = random(5, 3, 2), np.int32([4, 0, 2]), 3


def layer(op, direction="forward", lengths=None, starts=True, **attrs):
    count, size = 1 + (direction == "bidirectional"), GATES[op] * WIDTH
    weights = [fixed(random(count, *shape) / 2) for shape in ((size, 2), (size, WIDTH), (2 * size,))]
    states = [random(count, 3, WIDTH, seed=seed) if starts else None for seed in range(1 + (op == "LSTM"))]
    peepholes = [fixed(random(count, 3 * WIDTH))] * (op == "LSTM")
    operands = [X, *weights, lengths, *states, *peepholes]
    settings = {"hidden_size": WIDTH, "direction": direction, "free": [(0, 0)]}
    return Case(op, *operands, outputs=1 + len(states), **settings, **attrs)


def softplus_cell(direction, lengths):
    names = ["Softplus"] * (1 + (direction == "bidirectional"))
    return layer("RNN", direction, lengths, activations=names)


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_a_cell_is_written_out_in_each_direction(direction, lengths):
    for case in (layer("LSTM", direction, lengths, clip=0.7), softplus_cell(direction, lengths)):
        assert "Scan" in ops(case.lowered().model)


MIXED = {"activations": ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1]}
UNUSUAL = {
    "coupled gates": layer("LSTM", input_forget=1, starts=False),
    "two kinds of cell": layer("GRU", "bidirectional", LENGTHS, activation_beta=[0.4], **MIXED),
    "linear reset": layer("GRU", activations=["Sigmoid", "Softplus"], linear_before_reset=1, clip=2.0),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_cell_builds(name, tmp_path):
    assert "Scan" in ops(UNUSUAL[name].built(tmp_path).model)


@pytest.mark.parametrize("op", GATES)
def test_a_usual_cell_is_kept(op):
    for case in (layer(op, "bidirectional", LENGTHS, starts=False), layer(op, lengths=fixed(LENGTHS + 1))):
        assert_untouched(lower, graph.from_proto(case.proto), profiles=[case.profile])


@pytest.mark.parametrize("lengths", [LENGTHS, fixed(LENGTHS)])
def test_the_initial_state_of_an_empty_sequence_is_cleared(lengths):
    case = layer("LSTM", "bidirectional", lengths)
    model = case.lowered().model
    model.graph.outputs = next(node for node in model.graph.nodes if node.op == "LSTM").inputs[5:7]
    for state in run(model, case.feed):
        assert state.any(axis=(0, 2)).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("direction", "dtype", "by_column", "lengths"),
    [("forward", np.int8, False, None), ("bidirectional", np.uint8, True, LENGTHS)],
)
def test_a_dynamically_quantized_lstm_builds(direction, dtype, by_column, lengths, tmp_path):
    count = 1 + (direction == "bidirectional")
    shape = (count, 4 * WIDTH) if by_column else (count,)
    # In 7 bits, since the runtime's kernels may saturate on 8.
    weights = [fixed(integers(dtype, count, rows, 4 * WIDTH) // 2) for rows in (2, WIDTH)]
    steps = [fixed(0.005 + abs(random(*shape)) / 200), fixed(np.full(shape, 60 * (dtype == np.uint8), dtype))]
    operands = [X, *weights, fixed(random(count, 8 * WIDTH)), lengths, None, None, None, *steps * 2]
    settings = {"hidden_size": WIDTH, "direction": direction, "domain": "com.microsoft", "free": [(0, 0)]}
    Case("DynamicQuantizeLSTM", *operands, outputs=3, **settings).built(tmp_path)
