"""The parts of TensorFlow that it does not make public, and that we cannot do without."""

from tensorflow.python.framework import op_def_registry  # what each operator takes, and whether it has state
from tensorflow.python.grappler import tf_optimizer  # inlines and folds without a session
from tensorflow.python.util import dispatch, tf_export  # which function a stored Keras layer names

__all__ = ["dispatch", "op_def_registry", "tf_export", "tf_optimizer"]
