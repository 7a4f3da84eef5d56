"""Packed sequences while a module is captured. They stay padded, so that no size depends on the data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from trtbuild.sources.pytorch.translations import recurrent
from trtbuild.sources.pytorch.translations.kit import Size, Tensor, trailing

_UNTRIMMED = (
    "pad_packed_sequence has no total_length, so PyTorch cuts its result to the longest sequence. The engine "
    "keeps the input's length, and agrees where one sequence fills it. Pass total_length to settle it."
)


@dataclass
class _Batch:
    """Stands in for `batch_sizes`, and answers the questions that torch.nn asks of that tensor."""

    lengths: Tensor
    steps: Size
    device = torch.device("cpu")

    def __getitem__(self, step: int) -> Size:
        if step != 0:
            raise NotImplementedError("the batch_sizes of a packed sequence depend on the data")
        return self.lengths.shape[0]

    def size(self, axis: int) -> int:
        """pad_packed_sequence passes this on where it has no total_length."""
        return 0

    def padded(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (self.steps, self.lengths.shape[0]))


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, _Batch]:
    x = x.transpose(0, 1) if batch_first else x
    torch._check(lengths.shape[0] == x.shape[1])
    return x.flatten(0, 1), _Batch(lengths, x.shape[0])


def _pad(
    warn: Callable[[str], None], rows: Tensor, batch: _Batch, batch_first: bool, value: float, total: Size
) -> tuple[Tensor, Tensor]:
    x = batch.padded(rows)
    if isinstance(total, int) and not total:
        warn(_UNTRIMMED)
    elif not torch.fx.experimental.symbolic_shapes.statically_known_true(total == batch.steps):
        x = x.index_select(0, torch.arange(total).clamp(max=batch.steps - 1))
    is_past = torch.arange(x.shape[0])[:, None] >= batch.lengths
    x = x.masked_fill(trailing(is_past, x.ndim - 2), value)
    return x.transpose(0, 1) if batch_first else x, batch.lengths


def _layers(kind: str, x: Tensor, second: Any, *rest: Any) -> tuple[Tensor, ...]:
    if isinstance(second, _Batch):
        y, *finals = recurrent.layers(kind, second.padded(x), second.lengths.to(torch.int32), *rest)
        return y.flatten(0, 1), *finals
    if kind.startswith("rnn"):  # torch.export would fix the length
        return recurrent.unpacked(kind, x, second, *rest)
    return tuple(getattr(torch.ops.aten, kind).input(x, second, *rest))


def stand_ins(warn: Callable[[str], None]) -> dict[str, Callable[..., Any]]:
    layers = {kind: partial(_layers, kind) for kind in recurrent.KINDS}
    return {"_pack_padded_sequence": _pack, "_pad_packed_sequence": partial(_pad, warn), **layers}
