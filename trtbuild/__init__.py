"""Turn a trained model into a verified TensorRT engine."""

from trtbuild.errors import Error
from trtbuild.version import __version__

__all__ = ["Error", "__version__"]
