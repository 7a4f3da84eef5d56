"""Exact rewrites whose only aim is a better engine: fewer kernels, bytes or FP32 nodes."""
