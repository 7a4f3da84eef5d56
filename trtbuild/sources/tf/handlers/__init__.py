"""TensorFlow operators that tf2onnx lacks or gets wrong, as formulas: one file for each family."""

from trtbuild.sources.tf.handlers import (  # noqa: F401  (importing a family registers its formulas)
    arithmetic,
    audio,
    bits,
    colour,
    complex_math,
    decoding,
    diagonals,
    fourier,
    indexing,
    linear,
    ordering,
    patches,
    quantizing,
    resizing,
    segments,
    sizes,
    special,
    suppression,
    warping,
)
from trtbuild.sources.tf.handlers.call import formula

__all__ = ["formula"]
