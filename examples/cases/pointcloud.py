"""A point-cloud network in a legacy Keras 2 .h5 file: top-k neighbours, a gather and a reshape.

Input `points` is (batch, 432, 3); output `labels` is (batch, 432, 5). The weights are seeded, not trained.
"""

from pathlib import Path

import tensorflow as tf
import tf_keras

POINTS, NEIGHBOURS, CLASSES = 432, 8, 5


def write(path: Path) -> None:
    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    points = layers.Input((POINTS, 3), name="points")
    offsets = tf.expand_dims(points, 2) - tf.expand_dims(points, 1)
    nearest = tf.math.top_k(-tf.reduce_sum(tf.square(offsets), -1), NEIGHBOURS).indices
    edges = tf.gather(points, nearest, batch_dims=1) - tf.expand_dims(points, 2)
    features = tf.reduce_max(layers.Dense(16, activation="relu")(edges), 2)
    features = layers.Reshape((-1, 16))(features)  # Keras still knows the 432; the graph says -1
    labels = layers.Dense(CLASSES, activation="softmax", name="labels")(features)
    tf_keras.Model(points, labels).save(path, save_format="h5")
