"""Fourier transforms over the last one to three axes, as ONNX's DFT."""

from typing import Any

from trtbuild.rewrite.site import Results
from trtbuild.rewrite.terms import Size, Term
from trtbuild.sources.tf.handlers.call import Call
from trtbuild.sources.tf.handlers.complex_math import Complex, complex_formula, parts

_DFT_OPSET = 17


def _axes(call: Call) -> range:
    count = int(call.op[-2]) if call.op.endswith("D") else 1
    return range(call.rank() - count, call.rank())


def _fitted(call: Call, x: Term, rank: int, axis: int, given: Size, length: Size) -> Term:
    """Cut to `length`, or filled up with zeros."""
    return x.pad(rank, axis, 0, call.greater(length - given, 0)).slice(axis, 0, length)


def transformed(x: Term, axis: int, length: "Size | None" = None, **attrs: Any) -> Term:
    """`x` has its parts on a last axis. DFT wants a batch in front, which TensorFlow does not."""
    lengths = [] if length is None else [length]
    if axis:
        return x.op("DFT", *lengths, axis=axis, **attrs)
    return x.unsqueeze(0).op("DFT", *lengths, axis=1, **attrs).squeeze(0)


def _packed(z: Complex) -> Term:
    return z.real.trailing(1).op("Concat", z.imaginary.trailing(1), axis=-1)


def _unpacked(x: Term) -> Complex:
    return Complex(x.take(0, -1), x.take(1, -1))


@complex_formula("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", _DFT_OPSET)
def complex_transform(call: Call) -> Results:
    x = _packed(parts(call))
    for axis in _axes(call):
        x = transformed(x, axis, inverse=int(call.op.startswith("I")))
    return _unpacked(x)


@complex_formula("RFFT RFFT2D RFFT3D", _DFT_OPSET)
def real_transform(call: Call) -> Results:
    x, axes = call.input(), _axes(call)
    for place, axis in enumerate(axes):
        x = _fitted(call, x, call.rank(), axis, call.size(axis), call.entry(1, place))
    x = transformed(x.trailing(1), axes[-1], onesided=1)
    for axis in axes[:-1]:
        x = transformed(x, axis)
    return _unpacked(x)


@complex_formula("IRFFT IRFFT2D IRFFT3D", _DFT_OPSET)
def inverse_real_transform(call: Call) -> Results:
    x, (*outer, last), rank = _packed(parts(call)), _axes(call), call.rank() + 1
    length = call.entry(1, len(outer))
    x = _fitted(call, x, rank, last, call.size(last), length // 2 + 1)
    for place, axis in enumerate(outer):
        x = transformed(_fitted(call, x, rank, axis, call.size(axis), call.entry(1, place)), axis, inverse=1)
    return transformed(x, last, length, inverse=1, onesided=1).squeeze(-1)
