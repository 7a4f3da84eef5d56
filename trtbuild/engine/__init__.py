"""Choose a builder, ask its parser, build, explain failures, and run. The only importer of TensorRT.

This file imports neither onnx nor numpy: a cached build and the builder's child both come through it.
"""

from trtbuild.engine.backend import Backend
from trtbuild.engine.fit import compatibility
from trtbuild.engine.gates import hold_to_gates
from trtbuild.engine.job import Job, build, start_build
from trtbuild.engine.selection import select

__all__ = ["Backend", "Job", "build", "compatibility", "hold_to_gates", "select", "start_build"]
