"""A SavedModel of a `for` loop in a tf.function, whose accumulator has `TensorSpec(shape=None)`.

Input `x` is (rows, columns). Output `y`, a scalar of undeclared rank, sums the first size(x) // 4 triples
of row 0.
"""

from pathlib import Path

import tensorflow as tf


def write(path: Path) -> None:
    rows, anything = tf.TensorSpec([None, None], name="x"), tf.TensorSpec(None)

    @tf.function(input_signature=[rows, anything])
    def accumulate(x: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
        for i in range(tf.size(x) // 4):
            total += tf.reduce_sum(x[0, i * 3 : (i + 1) * 3])
        return total

    @tf.function(input_signature=[rows])
    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": accumulate(x, tf.constant(0.0))}

    tf.saved_model.save(tf.Module(), str(path), signatures=serve)
