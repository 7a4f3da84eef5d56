"""A TensorFlow 1 MNIST classifier as training left it: graph.pbtxt and a checkpoint, with no .meta file.

Input `inputs/X` is (1, 784); output `output/logits` is (1, 10). The batch of 1 is written into the
placeholder and both reshapes. The weights are seeded, not trained.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf


def write(path: Path) -> None:
    v1, rng = tf.compat.v1, np.random.default_rng(0)

    def variable(name: str, *shape: int) -> tf.Variable:
        initializer = v1.random_normal_initializer(0, 0.1, seed=int(rng.integers(1 << 30)))
        return v1.get_variable(name, shape, initializer=initializer, use_resource=False)

    def conv(x: tf.Tensor, name: str, channels: int, stride: int) -> tf.Tensor:
        kernel = variable(f"{name}/kernel", 3, 3, x.shape[3], channels)
        x = tf.nn.conv2d(x, kernel, stride, "SAME", name=f"{name}/Conv2D")
        return tf.nn.relu(tf.nn.bias_add(x, variable(f"{name}/bias", channels)))

    def dense(x: tf.Tensor, name: str, units: int) -> tf.Tensor:
        product = x @ variable(f"{name}/kernel", x.shape[1], units)
        return tf.nn.bias_add(product, variable(f"{name}/bias", units), name=f"{name}/logits")

    with tf.Graph().as_default(), v1.Session() as session:
        images = v1.placeholder(tf.float32, (1, 784), "inputs/X")
        digits = v1.placeholder(tf.int32, (1,), "inputs/y")
        maps = conv(conv(tf.reshape(images, (1, 28, 28, 1)), "conv1", 8, 1), "conv2", 16, 2)
        flat = tf.reshape(tf.nn.max_pool2d(maps, 2, 2, "VALID"), (1, 7 * 7 * 16))
        logits = dense(tf.nn.relu(dense(flat, "fc1", 32)), "output", 10)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(digits, logits))
        v1.train.AdamOptimizer().minimize(loss)
        saver = v1.train.Saver(save_relative_paths=True)
        session.run(v1.global_variables_initializer())
        tf.io.write_graph(session.graph_def, str(path), "graph.pbtxt")
        saver.save(session, str(path / "model"), write_meta_graph=False)
