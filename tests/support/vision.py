"""Small seeded models that take pictures, and pictures for them."""

import numpy as np
import onnx
from PIL import Image

from tests.support import models

NAMES = ["cat", "dog", "traffic light"]
FRAMES = {"images": {"min": [1, 16, 16, 3], "opt": [1, 48, 80, 3], "max": [2, 160, 160, 3]}}
# For pictures of 32 by 32: the cells of strides 8, 16 and 32.
_CELLS = """p8 = Conv<strides = [8, 8]>(images, w8) p16 = Conv<strides = [16, 16]>(images, w16)
    p32 = Conv<strides = [32, 32]>(images, w32)
    f8 = Reshape(p8, rows) f16 = Reshape(p16, rows) f32 = Reshape(p32, rows)
    cells = Concat<axis = 2>(f8, f16, f32) unit = Sigmoid(cells)
    b = Slice(unit, v0, v4, v1) s = Slice(unit, v4, v8, v1) pixels = Mul(b, side) """
_HEADS = {
    "yolov8": ("float[batch,7,21] y", "c = Slice(s, v0, v3, v1) y = Concat<axis = 1>(pixels, c)"),
    "yolov5": ("float[batch,21,8] y", "t = Concat<axis = 1>(pixels, s) y = Transpose<perm = [0, 2, 1]>(t)"),
    "detr": (
        "float[batch,21,4] logits, float[batch,21,4] pred_boxes",
        """l = Slice(cells, v4, v8, v1) logits = Transpose<perm = [0, 2, 1]>(l)
        pred_boxes = Transpose<perm = [0, 2, 1]>(b)""",
    ),
    "boxes_scores": (
        "float[batch,21,4] boxes, float[batch,21,3] scores",
        """a = Slice(pixels, v0, v2, v1) e = Slice(pixels, v2, v4, v1) z = Add(a, e)
        t = Concat<axis = 1>(a, z) boxes = Transpose<perm = [0, 2, 1]>(t)
        c = Slice(s, v0, v3, v1) scores = Transpose<perm = [0, 2, 1]>(c)""",
    ),
    "classifier": (
        "float[batch,3] y",
        "m = ReduceMean<axes = [2], keepdims = 0>(cells) y = Slice(m, v0, v3, v1)",
    ),
    "segmenter": ("float[batch,3,4,4] y", "y = Slice(p8, v0, v3, v1)"),
}


def save(folder, head, names=NAMES):
    outputs, tail = _HEADS[head]
    kernels = {f"w{n}": models.random(8, 3, n, n, seed=n) / n for n in (8, 16, 32)}
    kernels = {name: 3 * (w - w.mean((1, 2, 3), keepdims=True)) for name, w in kernels.items()}
    numbers = {f"v{n}": [n] for n in range(9)} | {"rows": [0, 8, -1], "side": np.float32(32)}
    text = f"g (float[batch,3,32,32] images) => ({outputs}) {{ {_CELLS} {tail} }}"
    proto = models.parse(text, **kernels, **numbers)
    if names:
        proto.metadata_props.add(key="names", value=str(dict(enumerate(names))))
    onnx.save(proto, folder / "source.onnx")
    return folder / "source.onnx"


def config(folder, head, **settings):
    preprocess = {"frame": {"channel_order": "bgr"}, "fit": "letterbox", "scale": 1 / 255}
    postprocess = {"classifier": {"top_k": 2}, "segmenter": {"argmax": True}}.get(head)
    return {
        "model": str(save(folder, head)),
        "profiles": [FRAMES],
        "preprocess": preprocess,
        "postprocess": postprocess or {"detections": {"head": head, "score": 0.4, "max": 10}},
        "benchmark": False,
        **settings,
    }


def picture(seed, height=48, width=80):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def pictures(folder, count=4):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(count):
        Image.fromarray(picture(seed, 48 + 8 * (seed % 3))).save(folder / f"{seed}.png")
    return folder
