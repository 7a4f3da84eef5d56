"""Recurrent layers as ONNX's own, which take the length of each sequence."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, table

# ONNX's operator, and PyTorch's gates in ONNX's order.
_CELLS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}
KINDS = tuple(_CELLS)


def layers(
    kind: str,
    x: Tensor,
    lengths: Tensor,
    state: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """Time comes first in `x`, and `lengths` may be None. Gives the outputs, then the final states."""
    op, order = _CELLS[kind]
    states, ways = list(state) if kind == "lstm" else [state], 1 + int(bidirectional)
    hidden, share = states[0].shape[2], 4 if has_biases else 2
    if states[-1].shape[2] != hidden:
        raise NotImplementedError("ONNX's LSTM has no proj_size; a Linear after a plain LSTM builds")
    attributes = {"hidden_size": hidden, "direction": "bidirectional" if bidirectional else "forward"}
    if kind == "gru":
        attributes["linear_before_reset"] = 1
    elif kind == "rnn_relu":
        attributes["activations"] = ["Relu"] * ways
    finals = []
    for layer in range(num_layers):
        own = params[layer * ways * share : (layer + 1) * ways * share]
        own = [torch.cat([each[gate * hidden : (gate + 1) * hidden] for gate in order]) for each in own]
        weights, recurrences, *biases = (torch.stack(own[part::share]) for part in range(share))
        starts = [each[layer * ways : (layer + 1) * ways] for each in states]
        x = torch.dropout(x, dropout, True) if layer and train and dropout else x
        y, *ends = torch.onnx.ops.symbolic_multi_out(
            op,
            [x, weights, recurrences, torch.cat(biases, 1) if biases else None, lengths, *starts],
            attributes,
            dtypes=[x.dtype] * (1 + len(starts)),
            shapes=[(x.shape[0], ways, x.shape[1], hidden), *(each.shape for each in starts)],
        )
        x = y.transpose(1, 2).flatten(2)
        finals.append(ends)
    return x, *(torch.cat(each) for each in zip(*finals, strict=True))


def unpacked(kind: str, x: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
    *settings, batch_first = arguments
    y, *finals = layers(kind, x.transpose(0, 1) if batch_first else x, None, *settings)
    return y.transpose(0, 1) if batch_first else y, *finals


# The exporter knows the other two, and would unroll these.
DECOMPOSITIONS = table({f"{kind}.input": partial(unpacked, kind) for kind in ("rnn_tanh", "rnn_relu")})
