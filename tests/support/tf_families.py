"""TensorFlow's operators in families. Each family is one model, with an output for each form."""

from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import onnx
import tensorflow as tf
import tf_keras
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.ops.numpy_ops import np_array_ops

import trtbuild
from tests.support.models import random, run

raw = tf.raw_ops


@dataclass
class Family:
    """Every form is a function of one float input `x`, whose sizes range from `least` to `most`."""

    least: tuple
    most: tuple
    forms: dict = field(default_factory=dict)
    tolerance: float = 2e-4

    def outputs(self, x):
        results = {name: tf.nest.flatten(form(x)) for name, form in self.forms.items()}
        return {f"{name}_{i}": each for name, parts in results.items() for i, each in enumerate(parts)}

    def build(self, folder, free=True, **options):
        least = self.least if free else self.most
        dims = [a if a == b else None for a, b in zip(least, self.most, strict=True)]
        module = tf.Module()
        module.serve = tf.function(self.outputs, [tf.TensorSpec(dims, name="x")], autograph=False)
        module.held = [form for form in self.forms.values() if isinstance(form, tf.Module)]
        tf.saved_model.save(module, str(folder / "model"), signatures=module.serve)
        profile = {"x": {"min": list(least), "opt": list(self.most), "max": list(self.most)}}
        config = {"model": str(folder / "model"), "profiles": [profile], "benchmark": False}
        return trtbuild.build(config, folder / "out", **options)

    def assert_right(self, result, free=True):
        between = tuple((a + b) // 2 for a, b in zip(self.least, self.most, strict=True))
        names = [value.name for value in onnx.load(result.onnx).graph.output]
        for shape in [self.least, between, self.most] if free else [self.most]:
            x = random(*shape, seed=1)
            assert result.accepts({"x": shape})
            got = dict(zip(names, run(result.onnx, {"x": x}), strict=True))
            for name, want in self.outputs(tf.constant(x)).items():
                assert got[name].shape == want.shape, name
                np.testing.assert_allclose(got[name], want, self.tolerance, self.tolerance, err_msg=name)


def parts(z):
    return tf.math.real(z), tf.math.imag(z)


def paired(x):
    return tf.complex(x, tf.sin(3 * x))


def ids(x, count, low=0):
    """One for each row, with duplicates."""
    return tf.cast(tf.abs(x[:, 0]) * 100, tf.int32) % (count - low) + low


def audio():
    signal = tf.signal
    mel = signal.linear_to_mel_weight_matrix(8, 17, 8000, 100, 3800).numpy()
    spectrogram = partial(raw.AudioSpectrogram, window_size=50, stride=20, magnitude_squared=True)
    forms = {
        "stft": lambda x: parts(signal.stft(x, 25, 10, 32, pad_end=True)),
        "round_trip": lambda x: signal.inverse_stft(signal.stft(x, 32, 8) * 0.5j, 32, 8),
        "mfcc": lambda x: signal.mfccs_from_log_mel_spectrograms(
            tf.math.log(tf.abs(signal.stft(x, 32, 16)) @ mel + 0.1)
        ),
        "frames": lambda x: signal.overlap_and_add(signal.frame(x, 12, 5), 5),
        "whole": lambda x: parts(signal.rfft(x)),
        "odd": lambda x: signal.irfft(signal.rfft(x, [21]), [27]),
        "speech": lambda x: raw.Mfcc(
            spectrogram=spectrogram(input=tf.transpose(x)), sample_rate=8000, filterbank_channel_count=14
        ),
    }
    return Family((1, 64), (3, 131), forms, 1e-3)


def spectra():
    signal = tf.signal
    forms = {
        "planes": lambda x: parts(signal.ifft2d(signal.fftshift(signal.fft2d(paired(x)), [1, 2]))),
        "volume": lambda x: parts(signal.fft3d(paired(x))),
        "real": lambda x: signal.irfft2d(signal.rfft2d(x, [4, 8]), [6, 7]),
        "real_volume": lambda x: signal.irfft3d(signal.rfft3d(x)),
        "vector": lambda x: parts(signal.fft(paired(x)[0, 0])),
        "cosines": lambda x: [signal.dct(x, kind) for kind in (1, 2, 3, 4)],
    }
    return Family((1, 5, 6), (3, 5, 6), forms)


def complex_numbers():
    unary = (tf.exp, tf.math.log, tf.sqrt, tf.sign, tf.math.conj, tf.square, tf.sin, tf.cos, tf.ones_like)
    forms = {
        "unary": lambda x: [parts(function(paired(x))) for function in unary],
        "polar": lambda x: (tf.abs(paired(x)), tf.math.angle(paired(x))),
        "quotient": lambda x: parts((paired(x) + 1j) / (paired(x[:, :1]) + 4) - paired(x) ** 2),
        "product": lambda x: parts(tf.matmul(paired(x), paired(x * 2), adjoint_a=True)),
        "einsum": lambda x: parts(tf.einsum("ij,ik->ijk", paired(x), tf.cast(x, tf.complex64))),
        "moved": lambda x: parts(tf.reduce_sum(tf.pad(tf.stack(tf.split(paired(x), 2, 1)), [[1, 0]] * 3), 2)),
        "chosen": lambda x: parts(tf.where(x > 0, paired(x), 2j)),
    }
    return Family((1, 4), (5, 4), forms)


def resizing():
    methods = ("bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
    forms = {
        f"{method}_{antialias}": partial(tf.image.resize, size=[7, 11], method=method, antialias=antialias)
        for method in methods
        for antialias in (False, True)
    }
    for op in ("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"):
        for corners in (False, True):
            forms[f"{op}_{corners}"] = lambda x, op=op, corners=corners: getattr(raw, op)(
                images=x, size=[7, 12], align_corners=corners
            )
    forms["doubled"] = lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, "bicubic")
    forms["halved"] = lambda x: tf.image.resize(x, tf.shape(x)[1:3] // 2, antialias=True)
    forms["middle"] = lambda x: [tf.image.central_crop(x, share) for share in np.float32([0.2, 0.6]).tolist()]
    forms["bytes"] = lambda x: [
        tf.image.resize(tf.cast(tf.sigmoid(x) * 255, tf.uint8), [5, 6], m) / 255 for m in ("area", "bilinear")
    ]
    return Family((1, 4, 5, 2), (2, 18, 23, 2), forms)


def warping():
    def warp(x, interpolation, mode):
        transforms = [1.0, 0, -7, 0, 1, 3, 0, 0] + x[:, 0, :4, 0] @ random(4, 8) * ([0.3] * 6 + [0.002] * 2)
        return raw.ImageProjectiveTransformV3(
            images=x,
            transforms=transforms,
            output_shape=tf.shape(x)[1:3] + 2,
            fill_value=0.5,
            interpolation=interpolation,
            fill_mode=mode,
        )

    def crop(x, method, size):
        boxes = tf.tanh(x[0, :, :4, 0]) * 0.7 + 0.5
        return tf.image.crop_and_resize(x, boxes, ids(boxes, tf.shape(x)[0]), size, method, -1)

    forms = {
        f"{interpolation}_{mode}": partial(warp, interpolation=interpolation, mode=mode)
        for interpolation in ("BILINEAR", "NEAREST")
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    }
    forms["crops"] = lambda x: [crop(x, "bilinear", [3, 4]), crop(x, "nearest", [1, 5])]
    return Family((1, 4, 5, 2), (2, 9, 12, 2), forms)


def pixels():
    image, patches = tf.image, tf.image.extract_patches
    forms = {
        "saturation": lambda x: [image.adjust_saturation(x, factor) for factor in (0.3, 2.5)],
        "hue": lambda x: [image.adjust_hue(tf.sigmoid(x), turn) for turn in (-0.3, 0.8)],
        "contrast": lambda x: image.adjust_contrast(x, 1.7),
        "hsv": lambda x: (image.rgb_to_hsv(tf.nn.relu(x)), image.hsv_to_rgb(tf.sigmoid(x))),
        "same": lambda x: patches(x, [1, 3, 2, 1], [1, 2, 3, 1], [1, 2, 1, 1], "SAME"),
        "valid": lambda x: patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "VALID"),
        "volume": lambda x: tf.extract_volume_patches(x[..., None], [1, 2, 3, 2, 1], [1, 2, 1, 2, 1], "SAME"),
        "mirrored": lambda x: tf.pad(x, [[0, 0], [4, 1], [0, tf.shape(x)[2]], [0, 0]], "SYMMETRIC"),
        "dilated": lambda x: tf.nn.dilation2d(x, random(2, 3, 3), [1, 2, 1, 1], "SAME", "NHWC", [1] * 4),
    }
    return Family((1, 4, 5, 3), (2, 9, 12, 3), forms)


def quantizers():
    q, highs = tf.quantization, np.array([0.6, 1.1, 1.9, 2.3], np.float32)
    fake = q.fake_quant_with_min_max_args
    forms = {
        f"bits{bits}_{narrow}": lambda x, bits=bits, narrow=narrow: [
            fake(x, low, 1.3, bits, narrow) for low in (-1.3, -0.4, 0.2)
        ]
        for bits in (4, 8, 16)
        for narrow in (False, True)
    }
    forms |= {
        "ties": lambda x: fake(tf.round(x * 8) / 8, -2, 1.75, 4),
        "channels": lambda x: [
            q.fake_quant_with_min_max_vars_per_channel(x, low * highs, highs, 8, True) for low in (-1, -0.3)
        ],
        "weights": lambda x: (
            x @ q.fake_quant_with_min_max_vars_per_channel(random(4, 4), -highs, highs, narrow_range=True)
        ),
        "measured": lambda x: q.fake_quant_with_min_max_vars(x, tf.reduce_min(x) - 1, tf.reduce_max(x)),
        "v2": lambda x: (
            [
                q.quantize_and_dequantize_v2(x, -1.1, 0.9, signed, bits, given, narrow_range=narrow)
                for signed, bits, given, narrow in [(True, 8, True, True), (True, 4, True, False)]
            ]
            + [q.quantize_and_dequantize_v2(x, 0.0, 0.9, False, 8, given) for given in (True, False)]
        ),
        "v2_channels": lambda x: raw.QuantizeAndDequantizeV2(
            input=x, input_min=-highs, input_max=highs, range_given=False, axis=1
        ),
    }
    return Family((1, 4), (9, 4), forms)


def segments():
    def edges(x):
        return tf.SparseTensor(tf.cast(tf.stack([ids(x, 3), ids(x, 4)], 1), tf.int64), x[:, 1], [3, 4])

    m = tf.math
    unsorted = ("sum", "mean", "sqrt_n", "prod", "max", "min")
    forms = {
        kind: lambda x, kind=kind: getattr(m, f"unsorted_segment_{kind}")(x, ids(x, 4, -1), 5)
        for kind in unsorted
    }
    forms |= {
        "sorted": lambda x: [
            getattr(m, f"segment_{kind}")(tf.transpose(x), [0, 0, 2]) for kind in ("mean", "max", "prod")
        ],
        "counted": lambda x: m.unsorted_segment_sum(x, ids(x, tf.shape(x)[0]), tf.shape(x)[0]),
        "bags": lambda x: tf.sparse.segment_mean(random(6, 2), ids(x, 6), tf.sort(ids(x, 3)), 3),
        "grid": lambda x: tf.scatter_nd(tf.stack([ids(x, 2), ids(x, 3)], 1), x, [2, 3, 3]),
        "into": lambda x: [
            getattr(tf, f"tensor_scatter_nd_{kind}")(random(4, 3), ids(x, 4)[:, None], x)
            for kind in ("add", "sub", "max", "min")
        ],
        "counts": lambda x: m.bincount(ids(x, 6), x[:, 1], 5, 5),
        "by_row": lambda x: raw.DenseBincount(input=tf.cast(tf.abs(x) * 2, tf.int32), size=3, weights=[]),
        "sparse": lambda x: (
            tf.sparse.sparse_dense_matmul(edges(x), random(4, 2)),
            tf.sparse.sparse_dense_matmul(
                edges(x), tf.transpose(x[:1] * random(2, 1)[[0, 1, 0]]), True, True
            ),
            tf.sparse.add(edges(x), random(3, 4)),
        ),
        "histogram": lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 5),
    }
    return Family((1, 3), (11, 3), forms)


def ordering():
    forms = {
        "products": lambda x: [tf.math.cumprod(x, 1, *flags) for flags in product((False, True), repeat=2)],
        "log_sums": lambda x: tf.math.cumulative_logsumexp(x, -1, reverse=True),
        "search": lambda x: [
            tf.searchsorted(tf.sort(tf.round(x)), tf.round(x), s) for s in ("left", "right")
        ],
        "buckets": lambda x: raw.Bucketize(input=tf.round(x), boundaries=[-1, 0, 0.5]),
        "stable": lambda x: [tf.argsort(tf.round(x), -1, way, True) for way in ("ASCENDING", "DESCENDING")],
        "nth": lambda x: [raw.NthElement(input=x, n=2, reverse=flag) for flag in (False, True)],
        "in_top": lambda x: tf.math.in_top_k(ids(x, 4), tf.round(x), 2),
        "repeated": lambda x: tf.repeat(x[:, :3], [2, 0, 3], axis=1),
        "rolled": lambda x: tf.roll(x, [-1, 7], [0, 1]),
    }
    return Family((1, 4), (3, 13), forms)


def matrices():
    la = tf.linalg

    def gram(x):
        return tf.matmul(x, x, transpose_a=True) + tf.eye(3)

    def square(x):
        return x[:, :3] + 4 * tf.eye(3)[::-1]

    forms = {
        "inverse": lambda x: la.inv(square(x), adjoint=True),
        "solve": lambda x: la.solve(square(x), x[:, 1:, :2]),
        "triangular": lambda x: la.triangular_solve(gram(x), random(3, 2), lower=False, adjoint=True),
        "cholesky": lambda x: la.cholesky(gram(x)),
        "determinant": lambda x: (la.det(square(x)), *la.slogdet(square(x))),
        "lu": lambda x: tuple(la.lu(square(x))),
        "lu_solve": lambda x: la.lu_solve(*la.lu(square(x)), x[:, 1:]),
        "norm": lambda x: (tf.math.reduce_euclidean_norm(x, [0, -1], True), tf.norm(x[:, None] - x, axis=-1)),
        "qr": lambda x: (*la.qr(x), *la.qr(la.matrix_transpose(x), full_matrices=True)),
        "least_squares": lambda x: la.lstsq(x, tf.sin(x), 0.5),
        "cross": lambda x: la.cross(x, tf.sin(x)),
    }
    return Family((1, 4, 3), (3, 4, 3), forms)


def diagonals():
    la, aligns = tf.linalg, ("RIGHT_LEFT", "LEFT_RIGHT")
    forms = {
        "band": lambda x: (la.band_part(x, 1, -1), la.band_part(x > 0, -1, 0)),
        "part": lambda x: [la.diag_part(x, k=k) for k in (0, 1, -2)],
        "parts": lambda x: [la.diag_part(x, k=(-2, 2), padding_value=9, align=align) for align in aligns],
        "made": lambda x: (
            la.diag(x),
            la.diag(x, k=-1, padding_value=2),
            la.diag(tf.stack([x[0, 0]] * 3), k=(-1, 1)),
        ),
        "set": lambda x: (
            la.set_diag(x, -la.diag_part(x)),
            la.set_diag(tf.ensure_shape(x[0, :3, :4], [3, 4]), random(3, 3), k=(-1, 1)),
        ),
        "eye": lambda x: tf.eye(tf.shape(x)[1], tf.shape(x)[2]) * x,
        "tensor": lambda x: la.tensor_diag_part(la.tensor_diag(x[0, 0])),
    }
    return Family((1, 3, 4), (2, 7, 5), forms)


def indexing():
    def decoded(x, **options):
        scores = tf.transpose(x, [1, 0, 2])
        return tf.nn.ctc_greedy_decoder(scores, ids(x[:, 0], tf.shape(x)[1]) + 1, **options)

    def labels(x, **options):
        (found,), score = decoded(x, **options)
        return tf.sparse.to_dense(
            tf.SparseTensor(found.indices, found.values, tf.shape(x, tf.int64)[:2]), -1
        ), score

    def switched(x):
        branches = [lambda f=f: f(x) for f in (tf.sin, tf.cos, tf.tanh, tf.negative)]
        return [tf.switch_case(ids(x[0], 2)[0] + shift, branches) for shift in (-2, 0, 2)]

    def assigned(x, where, new):
        return np_array_ops._with_index_update_helper(np_array_ops._UpdateMethod.UPDATE, x, where, new)

    def whole(x):
        return tf.cast(x * 50, tf.int32)

    forms = {
        "one_hot": lambda x: [tf.one_hot(whole(x) % 6 - 2, 3, 2.0, -1.0, axis) for axis in (-1, 1)],
        "labels": lambda x: (labels(x), labels(x, blank_index=0, merge_repeated=False)),
        "switched": switched,
        "window": lambda x: xla.dynamic_slice(x, whole(x[0, 0]), [1, 2, 2]),
        "written": lambda x: xla.dynamic_update_slice(x, -x[:1, :2, 1:], whole(x[0, 0]) % 4),
        "sliced": lambda x: [
            assigned(x, np.s_[..., ::-2], 3.0),
            assigned(x, np.s_[-1, None, 1:, 0], x[0, 1:, 2]),
            assigned(x, np.s_[:1, ..., tf.shape(x)[0] - 1], 2.0),
        ],
        "places": lambda x: (tf.unravel_index(ids(x[0], 6), tf.shape(x)), tf.shape_n([x, x[0]])),
        "sign_bit": lambda x: tf.bitwise.bitwise_and(tf.bitcast(x * 0, tf.int32), tf.int32.min) < 0,
        "bits": lambda x: tf.bitwise.bitwise_xor(tf.bitcast(x, tf.int32), tf.bitwise.invert(whole(x))) % 1000,
        "rounding": lambda x: (tf.truncatemod(whole(x), -7), tf.truncatediv(x, 0.3), tf.atan2(x, x[:1] * 0)),
    }
    return Family((1, 2, 3), (3, 9, 3), forms)


def special():
    forms = {
        "erfinv": lambda x: (tf.math.erfinv(tf.sin(x * 9)), tf.math.erfinv(tf.round(x))),
        "lgamma": lambda x: [tf.math.lgamma(each) for each in (x * 5, tf.exp(x * 5), tf.round(x))],
    }
    return Family((1,), (500,), forms)


def arrays():
    def filled(x, size, place, steps=None, **options):
        def step(i, state, array):
            state = tf.tanh(x[i] + state / 2)
            return i + 1, state, array.write(place(i), state)

        steps = tf.shape(x)[0] if steps is None else steps
        start = [0, tf.zeros_like(x[0]), tf.TensorArray(tf.float32, size, **options)]
        return tf.while_loop(lambda i, *_: i < steps, step, start)[2]

    def written(x, places):
        array = tf.TensorArray(tf.float32, 3)
        for place in places:
            array = array.write(place, x * (place + 1))
        return array

    def rereading(x):
        first = tf.TensorArray(tf.float32, tf.shape(x)[0], clear_after_read=False).write(0, x[0])

        def step(i, array):
            return i + 1, array.write(i, array.read(i - 1) / 2 + x[i])

        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, [1, first])[1].stack()

    @tf.function(autograph=False)
    def shared(x):
        return tf.cond(x[0, 0, 0] > 0, lambda: x * 2, lambda: -x) + tf.scan(lambda a, b: a / 2 + b, x)

    def count(x):
        return tf.shape(x)[0]

    forms = {
        "stacked": lambda x: (written(x, [2, 0, 1]).stack(), written(x, [1]).stack()),
        "joined": lambda x: written(x, [0, 1, 2]).concat(),
        "split": lambda x: (
            tf.TensorArray(tf.float32, 2, infer_shape=False).split(tf.transpose(x), [1, 2]).read(1)
        ),
        "gathered": lambda x: tf.TensorArray(tf.float32, count(x)).unstack(x).gather([1, 0]),
        "loop_joined": lambda x: filled(x, count(x), lambda i: i).concat(),
        "growing": lambda x: filled(x, 0, lambda i: i, dynamic_size=True).stack(),
        "backwards": lambda x: filled(x, count(x), lambda i: count(x) - 1 - i).stack(),
        "unfinished": lambda x: filled(x, 12, lambda i: i).stack(),
        "rereading": rereading,
        "scanned": lambda x: [tf.scan(lambda a, b: a / 2 + b, x, reverse=flag) for flag in (False, True)],
        "shared": lambda x: shared(shared(x) + 1),
        "mapped": lambda x: tf.map_fn(lambda row: tf.map_fn(tf.sin, row), x),
    }
    return Family((2, 2, 3), (9, 2, 3), forms)


class Masked(tf.Module):
    """A layer whose mask has holes, and may hide a whole sequence."""

    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        mask = x[..., 0] > -0.3
        if isinstance(self.layer, tf_keras.layers.MultiHeadAttention):
            return self.layer(x, x, attention_mask=mask[:, None] & mask[..., None])
        return self.layer(x, mask=mask)


def recurrent():
    layers = tf_keras.layers
    tf_keras.utils.set_random_seed(0)
    forms = {
        "lstm": Masked(layers.LSTM(4)),
        "gru": Masked(layers.GRU(4, return_sequences=True, return_state=True, go_backwards=True)),
        "both_ways": Masked(layers.Bidirectional(layers.LSTM(2, return_sequences=True))),
        "simple": Masked(layers.SimpleRNN(4)),
        "unmasked": layers.Bidirectional(layers.GRU(2)),
        "attention": Masked(layers.MultiHeadAttention(2, 4)),
    }
    return Family((1, 1, 3), (3, 20, 3), forms)


FAMILIES = (
    audio, spectra, complex_numbers, resizing, warping, pixels, quantizers, segments, ordering, matrices,
    diagonals, indexing, special, arrays, recurrent,
)  # fmt: skip
