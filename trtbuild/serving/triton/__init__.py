"""Lay a build out as a model of Triton Inference Server's repository."""

from trtbuild.serving.triton.repository import Layout, lay_out

__all__ = ["Layout", "lay_out"]
