"""Recognize a model, convert it to ONNX, and run it in its own framework. Importing this is light."""

from trtbuild.sources.converting import ConversionOrder, Converted, Reference, convert, reference
from trtbuild.sources.recognizing import identify
from trtbuild.sources.source import Source

__all__ = ["ConversionOrder", "Converted", "Reference", "Source", "convert", "identify", "reference"]
