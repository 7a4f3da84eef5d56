"""An EAST text detector (ResNet-50 trunk) as a TensorFlow 1 frozen graph.

The layers, names and dynamic input follow the published architecture (Zhou et al., CVPR 2017).
The weights are seeded random numbers: the graph compiles like the real one but detects nothing.
"""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

STAGES = ((64, 3, 2), (128, 4, 2), (256, 6, 2), (512, 3, 1))  # width, units, last unit's stride


class East:
    def __init__(self, width: float, seed: int) -> None:
        self.width, self.rng = width, np.random.default_rng(seed)

    def scaled(self, channels: int) -> int:
        return max(4, int(channels * self.width))

    def weights(self, name, shape, mean, deviation):
        return tf.constant(self.rng.normal(mean, deviation, shape).astype(np.float32), name=name)

    def conv(self, x, name, channels, size, stride=1, gain=1.0, norm=True):
        with tf.name_scope(name):
            fan_in = size * size * int(x.shape[3])
            kernel = self.weights(
                "weights", (size, size, x.shape[3], channels), 0, gain * (2 / fan_in) ** 0.5
            )
            if stride > 1:
                x = tf.pad(x, [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]])
            x = tf.nn.conv2d(x, kernel, [1, stride, stride, 1], "VALID" if stride > 1 else "SAME")
            if not norm:
                return tf.nn.sigmoid(tf.nn.bias_add(x, self.weights("biases", channels, 0, 0.1)))
            gamma, variance = (self.weights(n, channels, 1, 0.05) for n in ("gamma", "variance"))
            beta, mean = (self.weights(n, channels, 0, 0.05) for n in ("beta", "mean"))
            return tf.nn.fused_batch_norm(x, gamma, beta, mean, variance, 1e-5, is_training=False)[0]

    def unit(self, x, channels, stride):
        if x.shape[3] != 4 * channels:
            skip = self.conv(x, "shortcut", 4 * channels, 1, gain=0.7)
        elif stride > 1:
            skip = tf.nn.max_pool(x, [1, 1, 1, 1], [1, stride, stride, 1], "SAME")
        else:
            skip = x
        x = tf.nn.relu(self.conv(x, "conv1", channels, 1))
        x = tf.nn.relu(self.conv(x, "conv2", channels, 3, stride))
        return tf.nn.relu(skip + self.conv(x, "conv3", 4 * channels, 1, gain=0.25))

    def build(self) -> None:
        images = tf.placeholder(tf.float32, (None, None, None, 3), "input_images")
        planes = tf.split(images, 3, axis=3)
        x = tf.concat([p - m for p, m in zip(planes, (123.68, 116.78, 103.94), strict=True)], axis=3)
        with tf.name_scope("resnet_v1_50"):
            x = tf.nn.relu(self.conv(x, "conv1", self.scaled(64), 7, 2, gain=1 / 100))
            x = tf.nn.max_pool(x, [1, 3, 3, 1], [1, 2, 2, 1], "SAME")
            levels = [x]
            for stage, (channels, units, stride) in enumerate(STAGES, 1):
                for unit in range(1, units + 1):
                    with tf.name_scope(f"block{stage}/unit_{unit}"):
                        x = self.unit(x, self.scaled(channels), stride if unit == units else 1)
                levels.append(x)
        with tf.name_scope("feature_fusion"):
            names = iter(["Conv"] + [f"Conv_{n}" for n in range(1, 10)])
            for skip, channels in zip(levels[2::-1], (128, 64, 32), strict=True):
                x = tf.image.resize_bilinear(x, [tf.shape(x)[1] * 2, tf.shape(x)[2] * 2])
                x = tf.concat([x, skip], axis=3)
                for size in (1, 3):
                    x = tf.nn.relu(self.conv(x, next(names), self.scaled(channels), size))
            x = tf.nn.relu(self.conv(x, next(names), self.scaled(32), 3))
            for channels in (1, 4, 1):  # score, box distances, angle
                self.conv(x, next(names), channels, 1, gain=0.3, norm=False)


def write(path: Path, width: float = 1.0, seed: int = 0) -> None:
    with tf.Graph().as_default() as graph:
        East(width, seed).build()
    path.write_bytes(graph.as_graph_def().SerializeToString())
