"""Fake quantization to any range. Up to 8 bits it is QuantizeLinear and DequantizeLinear, after a clip."""

from typing import Any

import torch

from trtbuild.sources.pytorch.translations.kit import Tensor, number, onnx, table, trailing


def _quantized(x: Tensor, scale: Any, zero: Any, axis: int | None, low: int, high: int) -> Tensor:
    scale = scale.float() if torch.is_tensor(scale) else number(scale)
    zero = zero if torch.is_tensor(zero) else number(zero, torch.int32)
    if axis is None:
        scale, zero = scale.reshape(()), zero.reshape(())
    spare = 0 if axis is None else x.ndim - 1 - axis % x.ndim
    step, offset, real = trailing(scale, spare), trailing(zero.float(), spare), x.float()
    storage = next((t for t in (torch.int8, torch.uint8) if _holds(t, low, high)), None)
    if zero.is_floating_point():
        return (((real * (1 / step) + offset).round().clamp(low, high) - offset) * step).to(x.dtype)
    if storage is None:
        return ((((real * (1 / step)).round() + offset).clamp(low, high) - offset) * step).to(x.dtype)
    if low > torch.iinfo(storage).min:
        real = real.maximum((low - offset) * step)
    if high < torch.iinfo(storage).max:
        real = real.minimum((high - offset) * step)
    zero, along = zero.to(storage), {} if axis is None else {"axis": axis % x.ndim}
    whole = onnx("QuantizeLinear", real, scale, zero, dtype=storage, **along)
    return onnx("DequantizeLinear", whole, scale, zero, dtype=torch.float32, **along).to(x.dtype)


def _holds(dtype: Any, low: int, high: int) -> bool:
    return bool(torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max)


def per_tensor(input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Tensor:
    zero = zero_point.round().int() if _is_real(zero_point) else zero_point
    return _quantized(input, scale, zero, None, quant_min, quant_max)


def per_channel(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    return _quantized(input, scale, zero_point, axis, quant_min, quant_max)


def observed(x: Tensor, observes: Any, enabled: Any, *state: Any) -> Tensor:
    """With the scale that its last call stored. `capturing` gives the flags as lists."""
    _, _, scale, zero, _, low, high, axis, *forms = state
    result = _quantized(x, scale, zero, axis if forms and forms[0] else None, low, high)
    if isinstance(enabled, list):
        return result if enabled[0] else x
    return result.where(enabled.reshape(()) != 0, x)


def _is_real(zero: Any) -> bool:
    return bool(torch.is_tensor(zero) and zero.is_floating_point())


def learnable(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int | None, low: int, high: int, grad_factor: float = 1.0
) -> Tensor:
    return _quantized(x, scale, zero.round().clamp(low, high).int(), axis, low, high)


def _switched(x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, *ends: int) -> tuple[Tensor, None]:
    return per_tensor(x, scale, zero, *ends).where(enabled.reshape(()) != 0, x), None


# The mask, which is the second result of some, serves gradients.
DECOMPOSITIONS = table(
    {
        "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams": per_tensor,
        "fake_quantize_per_tensor_affine_cachemask": lambda *args: (per_tensor(*args), None),
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": _switched,
        "fake_quantize_per_channel_affine": per_channel,
        "_fused_moving_avg_obs_fq_helper_functional": lambda *args: (observed(*args), None, *args[3:7]),
        "fake_quantize_per_channel_affine_cachemask": lambda *args: (_quantized(*args), None),
        "_fake_quantize_learnable_per_tensor_affine": lambda x, s, z, *rest: learnable(x, s, z, None, *rest),
        "_fake_quantize_learnable_per_channel_affine": learnable,
    }
)
