"""ONNX Runtime's other quantized operators: dequantize, compute in float32, quantize."""

import ml_dtypes
import numpy as np

from trtbuild.graph import Array
from trtbuild.passes.lowering.integer_products import centred, parameter, requantized
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, Term

_INT8_ACTIVATIONS = 4  # MatMulNBits' accuracy_level


def _real(site: Site, index: int) -> Term:
    """The input at `index`, which its scale and zero point follow."""
    return centred(site, index, index + 2) * parameter(site, index + 1)


def _quantized(site: Site, y: Term, scale: int) -> Term:
    site.warn("computed in float32, so a value that lies halfway between two steps may round to the other")
    return requantized(site, y / parameter(site, scale), scale + 1)


def binary(site: Site) -> Results:
    """dequantized, computed in float32, and quantized again"""
    return _quantized(site, _real(site, 0).op(site.node.op.removeprefix("QLinear"), _real(site, 3)), 6)


def unary(site: Site) -> Results:
    """dequantized, computed in float32, and quantized again"""
    x, attrs = _real(site, 0), dict(site.attrs)
    op = site.node.op.removeprefix("QLinear")
    if not attrs.pop("channels_last", 0):
        return _quantized(site, x.op(op, **attrs), 3)
    rank = site.rank()
    y = x.transpose(0, rank - 1, *range(1, rank - 1)).op(op, **attrs)
    return _quantized(site, y.transpose(0, *range(2, rank), 1), 3)


def softmax(site: Site) -> Results:
    """dequantized, computed in float32, and quantized again"""
    x, axis = _real(site, 0), site.attrs.get("axis", -1)
    if site.attrs.get("opset", 13) >= 13:
        return _quantized(site, x.op("Softmax", axis=axis), 3)
    return _quantized(site, x.op("Flatten", axis=axis).op("Softmax", axis=1).op("Reshape", x.shape()), 3)


def concat(site: Site) -> Results:
    """dequantized, computed in float32, and quantized again"""
    first, *rest = (_real(site, index) for index in range(2, len(site.node.inputs), 3))
    return _quantized(site, first.op("Concat", *rest, axis=site.attrs["axis"]), 0)


def where(site: Site) -> Results:
    """dequantized, computed in float32, and quantized again"""
    return _quantized(site, _real(site, 1).where(site.input(0), _real(site, 4)), 7)


def embed_layer_norm(site: Site) -> Results:
    """its tables are dequantized"""
    tables = [
        centred(site, index, index + 11) * parameter(site, index + 6) if site.has(index) else None
        for index in range(2, 7)
    ]
    inputs = [site.input(0), site.optional(1), *tables, site.optional(7)]
    return site.fused("EmbedLayerNormalization", inputs, len(site.node.outputs), **site.attrs)


def standard(site: Site) -> Results:
    """written as the standard operator of the same name"""
    return site.again(site.inputs())


def _unpacked(packed: Array, bits: int, rows: int) -> Array:
    fields = packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return (fields & np.uint8((1 << bits) - 1)).reshape(rows, -1)


def matmul_n_bits(site: Site) -> Results:
    """its packed weights are dequantized by block, for a plain MatMul"""
    depth, columns, block = (site.attrs[name] for name in ("K", "N", "block_size"))
    bits, blocks = site.attrs.get("bits", 4), -(-depth // block)
    if site.has(4) or bits not in (2, 4, 8):
        raise DeclinedError("only weights of 2, 4 or 8 bits, in their own order, are covered")
    if site.attrs.get("accuracy_level") == _INT8_ACTIVATIONS:
        site.warn("ONNX Runtime rounds its activations to int8 (accuracy_level 4), and the engine will not")
    codes = _unpacked(site.constant(1), bits, columns)[:, :depth].T
    scales = site.term(site.constant(2).reshape(columns, blocks).T, site.dtype(2))
    if bits == 4 and not site.has(3) and depth % block == columns % 2 == 0:
        # The form for which TensorRT has weight-only kernels.
        signed = site.term((codes.astype(np.int8) - 8).astype(ml_dtypes.int4), ml_dtypes.int4)
        weights = signed.op("DequantizeLinear", scales, axis=0, block_size=block)
    else:
        zeros = site.constant(3) if site.has(3) else np.full((columns, blocks), 1 << (bits - 1))
        zeros = _unpacked(zeros, bits, columns) if zeros.dtype == np.uint8 else zeros.reshape(columns, -1)
        of_row = np.arange(depth) // block
        offsets = site.term(zeros[:, :blocks].T, FLOAT).take(of_row)
        weights = ((site.term(codes, np.uint8).to(FLOAT) - offsets) * scales.to(FLOAT).take(of_row)).to(
            scales.dtype
        )
    y = site.input().op("MatMul", weights)
    return y + site.input(5) if site.has(5) else y
