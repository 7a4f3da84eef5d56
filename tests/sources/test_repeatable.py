"""A source gives the same file in every process."""

import subprocess
import sys

import pytest

tf = pytest.importorskip("tensorflow")


def test_tf2onnx_names_things_alike_each_time(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 8], name="x")])
    def histogram(x):
        flat = tf.reshape(x, [-1])
        bins = tf.clip_by_value(tf.cast(flat * 8, tf.int32), 0, 7)
        return tf.math.unsorted_segment_sum(flat, bins, 8)

    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"), signatures=histogram)
    command = [sys.executable, "-m", "trtbuild", "build", "saved", "--until", "convert", "--no-cache", "-o"]
    runs = [subprocess.Popen([*command, out], cwd=tmp_path, stderr=subprocess.DEVNULL) for out in "abc"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert len({(tmp_path / out / "model.onnx").read_bytes() for out in "abc"}) == 1
