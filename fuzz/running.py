"""ONNX Runtime, with each node run as it is written."""

import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

Feed = dict[str, np.ndarray]
_MOST_SECONDS = 20  # a Loop may take its count from a huge value


class FailsError(Exception):
    """The runtime cannot load or run the model."""


class Session:
    def __init__(self, model: onnx.ModelProto | Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self.session = onnxruntime.InferenceSession(
                str(model) if isinstance(model, Path) else model.SerializeToString(), options
            )
        except Exception as error:  # the runtime has one exception class per status code
            raise FailsError(str(error)) from None

    def __call__(self, feed: Feed) -> Feed:
        """Inputs are cast to the model's types, since a build may have widened them."""
        names = {"tensor(float)": "float32", "tensor(double)": "float64"}
        typed = {
            x.name: np.asarray(feed[x.name], names.get(x.type, x.type[7:-1]))
            for x in self.session.get_inputs()
        }
        options = onnxruntime.RunOptions()
        stop = threading.Timer(_MOST_SECONDS, setattr, (options, "terminate", True))
        stop.start()
        try:
            outputs = self.session.run(None, typed, options)
        except Exception as error:
            raise FailsError(str(error)) from None
        finally:
            stop.cancel()
        return dict(zip((y.name for y in self.session.get_outputs()), outputs, strict=True))
