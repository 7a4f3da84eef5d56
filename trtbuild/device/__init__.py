"""The GPU: which there are, and memory, streams and events on one. The only importer of CUDA bindings."""

from trtbuild.device.survey import Gpu, absence, driver_release, gpus

__all__ = ["Gpu", "absence", "driver_release", "gpus"]
