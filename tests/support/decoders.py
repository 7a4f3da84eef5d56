"""A small decoder in ONNX, with optimum's names."""

import numpy as np

from tests.support.models import random

TEXT = """g (int64[batch_size,sequence_length] input_ids, int64[batch_size,total_length] attention_mask,
    float[batch_size,past_length,8] "past_key_values.0.key")
    => (float[batch_size,sequence_length,20] logits, float[batch_size,?,8] "present.0.key") {
    x = Gather(table, input_ids) k = MatMul(x, keys)
    "present.0.key" = Concat<axis = 1>("past_key_values.0.key", k)
    t = Transpose<perm = [0, 2, 1]>("present.0.key") s = MatMul(x, t)
    m = Cast<to = 1>(attention_mask) u = Unsqueeze(m, v1) d = Sub(u, one) far = Mul(d, large) z = Add(s, far)
    p = Softmax(z) a = MatMul(p, "present.0.key") r = Add(a, x) logits = MatMul(r, head) }"""
WEIGHTS = {
    "table": random(20, 8), "keys": random(8, 8, seed=1) / 2, "head": random(8, 20, seed=2),
    "v1": [1], "one": np.float32(1), "large": np.float32(1e4),
}  # fmt: skip
PAST = "past_key_values.0.key"
DIMS = {"batch": [1, 1, 2], "sequence": [1, 4, 16], "past": [0, 8, 47]}
