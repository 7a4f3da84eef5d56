"""NVIDIA ModelOpt's ONNX quantizer with its defaults, in the Python that has it.

usage: quantization_peer.py SOURCE TARGET MODE SAMPLES
"""

import sys

import numpy as np
from modelopt.onnx.quantization import quantize

source, target, mode, samples = sys.argv[1:]
arrays = dict(np.load(samples))
shapes = ",".join(f"{name}:1x{'x'.join(map(str, each.shape[1:]))}" for name, each in arrays.items())
quantize(
    source,
    quantize_mode=mode,
    calibration_data=arrays,
    calibration_shapes=shapes,
    calibration_method="rtn_dq" if mode == "int4" else None,  # its AWQ is too slow without a GPU
    nodes_to_exclude=[".*lm_head"] if mode == "int4" else None,  # trtbuild too spares an embedding table
    calibration_eps=["cpu"],
    output_path=target,
    high_precision_dtype="fp32",  # which spares it the error of FP16, and lets the CPU run its result
)
