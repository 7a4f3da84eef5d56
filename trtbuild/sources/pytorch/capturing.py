"""Patches of PyTorch while torch.export captures a module, where it would fail or fix a size."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.ao.quantization import FakeQuantize, FixedQParamsFakeQuantize

from trtbuild.errors import ModelError, listed
from trtbuild.sources.pytorch import packing
from trtbuild.sources.pytorch.blockers import WRAPPED
from trtbuild.sources.pytorch.translations import distances, quantization, segments, warps, windows

# By their names in `torch`. These have no kernel for symbolic sizes, or one that branches on a size.
STAND_INS: dict[str, Callable[..., Any]] = {
    "affine_grid_generator": warps.affine_grid,
    "cdist": distances.cdist,
    "fake_quantize_per_tensor_affine": quantization.per_tensor,
    "fake_quantize_per_channel_affine": quantization.per_channel,
    "fused_moving_avg_obs_fake_quant": quantization.observed,
    "segment_reduce": segments.segment_reduce,
    **windows.BY_NAME,
}


@contextmanager
def capturing(module: Any) -> Iterator[list[str]]:
    """Yields a list that gains the warnings."""
    warnings: list[str] = []
    torch.overrides.get_overridable_functions()  # cached, so it must not first see the stand-ins
    with ExitStack() as patches:
        for name, function in (STAND_INS | packing.stand_ins(warnings.append)).items():
            patches.enter_context(mock.patch.object(torch._VF, name, function))
            if name != "cdist":  # the public one is Python, and calls the above
                patches.enter_context(mock.patch.object(torch, name, function))
        for layer in (
            torch.nn.RNNBase,
            torch.nn.LSTM,
        ):  # it takes int() of the batch; the example has passed it
            patches.enter_context(mock.patch.object(layer, "check_forward_args", lambda *_: None))
        if vision := sys.modules.get("torchvision.ops.boxes"):  # callers hold the function itself
            patches.callback(setattr, vision.batched_nms, "__code__", vision.batched_nms.__code__)
            vision.batched_nms.__code__ = _batched_nms.__code__
        for quantizer in _frozen_quantizers(module):
            # Their forward branches on these buffers, whose values a capture does not see.
            flags = {"observer_enabled": [0], "fake_quant_enabled": quantizer.fake_quant_enabled.tolist()}
            patches.enter_context(mock.patch.dict(vars(quantizer), flags))
        yield warnings


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """torchvision's own asks how many boxes there are. Each class is moved to a place of its own."""
    sides = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    apart = boxes + idxs.to(boxes)[:, None] * (sides.max() - sides.min() + 1)
    return torch.ops.torchvision.nms(apart, scores, iou_threshold)


def _frozen_quantizers(module: Any) -> list[Any]:
    found = {
        name.removeprefix(WRAPPED): each
        for name, each in module.named_modules()
        if isinstance(each, FakeQuantize)
    }
    if observing := [
        name
        for name, each in found.items()
        if each.observer_enabled[0] and not isinstance(each, FixedQParamsFakeQuantize)
    ]:
        raise ModelError(
            "The model's fake quantizers still observe their inputs, so each call changes their scales.",
            "Call model.apply(torch.ao.quantization.disable_observer) first.",
            details=[f"in {listed(observing)}"],
        )
    return list(found.values())
