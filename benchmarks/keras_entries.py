"""How to call each entry of Keras' lists. What is not named here gets plain arguments."""

import inspect
import re

import numpy as np
from keras import layers, ops

_LEFT_OUT = {
    "it takes no tensor": """arange bartlett blackman empty eye full hamming hanning identity kaiser ones tri
        zeros""",
    "it computes nothing": "convert_to_numpy dtype is_tensor ndim InputLayer InputSpec Layer Wrapper",
    "it makes a function, not a tensor": "custom_gradient grad vectorize",
    "its result is random or uninitialized": "elastic_transform empty_like",
    "it has no float32 form": """bitwise_and bitwise_invert bitwise_left_shift bitwise_not bitwise_or
        bitwise_right_shift bitwise_xor gcd lcm left_shift right_shift unravel_index HashedCrossing Hashing
        IntegerLookup StringLookup TextVectorization""",
    "the size of its result depends on the data": "bincount nonzero unique",
    "Keras cannot put it in a functional model": "Equalization",
    "it wraps a model of another kind": "FlaxLayer JaxLayer TFSMLayer TorchModuleWrapper",
}
NO_FAMILY = ("imagenet_utils", "resnet50")  # helpers, and another name for a member of `resnet`
# The smallest member, the side of its images, and their brightest value.
APPLICATIONS = {
    "convnext": ("ConvNeXtTiny", 32, 255),
    "densenet": ("DenseNet121", 32, 1),
    "efficientnet": ("EfficientNetB0", 64, 255),
    "efficientnet_v2": ("EfficientNetV2B0", 64, 255),
    "inception_resnet_v2": ("InceptionResNetV2", 75, 1),
    "inception_v3": ("InceptionV3", 75, 1),
    "mobilenet": ("MobileNet", 64, 1),
    "mobilenet_v2": ("MobileNetV2", 64, 1),
    "mobilenet_v3": ("MobileNetV3Small", 64, 255),
    "nasnet": ("NASNetMobile", 32, 1),
    "resnet": ("ResNet50", 32, 1),
    "resnet_v2": ("ResNet50V2", 32, 1),
    "vgg16": ("VGG16", 32, 255),
    "vgg19": ("VGG19", 32, 255),
    "xception": ("Xception", 71, 1),
}
_random = np.random.default_rng(0)


def left_out(name):
    return next((reason for reason, names in _LEFT_OUT.items() if name in names.split()), None)


def _real(*shape):
    return _random.standard_normal(shape or (3, 4)).astype(np.float32)


def _unit(*shape):
    return _random.uniform(0.05, 0.95, shape or (3, 4)).astype(np.float32)


def _ids(count, *shape):
    return _random.integers(count, size=shape, dtype=np.int32)


def _image():
    return _unit(2, 8, 10, 3)


def _definite():
    factor = _real(4, 4)
    return factor @ factor.T + np.eye(4, dtype=np.float32)


def _holes():
    values = _real()
    values[0, 1] = values[2, 3] = np.nan
    return values


def _whole():
    return np.round(_real() * 2)


def _corners():
    return np.float32([[[0, 0], [0, 7], [9, 0], [9, 7]]] * 2)


# By names: the arguments. Every array among them is an input of the model, and a last dictionary is keywords.
_CALLS = {
    "arccos arcsin arctanh erfinv log log10 log1p log2 rsqrt sqrt": lambda: [_unit()],
    "arccosh": lambda: [_unit() + 1],
    "binary_crossentropy categorical_crossentropy float_power gammainc power": lambda: [_unit(), _unit()],
    "all any count_nonzero logical_not": lambda: [_whole()],
    "equal not_equal isclose isin heaviside logical_and logical_or logical_xor": lambda: [_whole(), _whole()],
    "divide_no_nan": lambda: [_real(), _whole()],
    "isfinite isnan nan_to_num": lambda: [_holes()],
    "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar": (
        lambda: [_holes(), {"axis": 1}]
    ),
    "nanpercentile nanquantile": lambda: [_holes(), 0.4, {"axis": 1}],
    "percentile quantile": lambda: [_real(), 0.4, {"axis": 1}],
    "amax amin argmax argmin cumprod cumsum flip logsumexp max mean median min prod ptp std sum var": (
        lambda: [_real(), {"axis": 1}]
    ),
    "cholesky det eig eigh inv logdet lu_factor slogdet": lambda: [_definite()],
    "cholesky_inverse": lambda: [np.linalg.cholesky(_definite())],
    "solve solve_triangular": lambda: [_definite(), _real(4, 2)],
    "lstsq": lambda: [_real(5, 3), _real(5, 2)],
    "matrix_power": lambda: [_real(3, 3), 3],
    "dot matmul": lambda: [_real(3, 4), _real(4, 2)],
    "column_stack concatenate dstack hstack stack vstack": lambda: [[_real(), _real()]],
    "adaptive_average_pool adaptive_max_pool": lambda: [_image(), (3, 4)],
    "average_pool max_pool": lambda: [_image(), 2],
    "argpartition expand_dims repeat roll top_k": lambda: [_real(), 2],
    "array_split dsplit hsplit split vsplit": lambda: [_real(4, 4, 4), 2],
    "associative_scan": lambda: [ops.add, _real(5, 2)],
    "batch_normalization": lambda: [_real(), _real(4), _unit(4), -1],
    "broadcast_to": lambda: [_real(), (2, 3, 4)],
    "cast saturate_cast": lambda: [_real() * 9, "int32"],
    "view": lambda: [_real(), "int32"],
    "clip": lambda: [_real(), -0.5, 0.5],
    "cond": lambda: [np.array(True), lambda: ops.ones(2), lambda: ops.zeros(2)],
    "conv depthwise_conv": lambda: [_image(), _real(3, 3, 3, 2)],
    "conv_transpose": lambda: [_image(), _real(3, 3, 2, 3)],
    "separable_conv": lambda: [_image(), _real(3, 3, 3, 2), _real(1, 1, 6, 2)],
    "correlate outer": lambda: [_real(7), _real(3)],
    "cross": lambda: [_real(4, 3), _real(4, 3)],
    "ctc_decode": lambda: [_real(2, 6, 4), np.int32([6, 5])],
    "ctc_loss": lambda: [_ids(3, 2, 3) + 1, _real(2, 6, 4), np.int32([3, 2]), np.int32([6, 5])],
    "depth_to_space space_to_depth": lambda: [_real(2, 4, 4, 8), 2],
    "diag diagflat histogram vander": lambda: [_real(4)],
    "digitize": lambda: [_real(), [-1.0, 0.0, 0.5]],
    "searchsorted": lambda: [np.sort(_real(7)), _real(5)],
    "dot_product_attention": lambda: [_real(2, 5, 2, 8), _real(2, 5, 2, 8), _real(2, 5, 2, 8)],
    "einsum": lambda: ["ij,kj->ik", _real(), _real()],
    "extract_sequences": lambda: [_real(2, 20), 6, 3],
    "fft fft2 ifft2 irfft": lambda: [(_real(3, 5), _real(3, 5))],
    "stft": lambda: [_real(2, 64), 16, 4, 16],
    "istft": lambda: [(_real(2, 7, 9), _real(2, 7, 9)), 16, 4, 16],
    "fold": lambda: [_real(2, 12, 9), (4, 4), 2],
    "unfold": lambda: [_real(2, 3, 5, 5), 2],
    "fori_loop": lambda: [0, 3, lambda _, x: ops.sin(x), _real()],
    "while_loop": lambda: [lambda x: ops.sum(x) < 50, lambda x: (x * 2 + 0.1,), (_unit(),)],
    "map vectorized_map": lambda: [ops.sin, _real()],
    "scan": lambda: [lambda total, x: (total + x, total * x), _real(4), _real()],
    "switch": lambda: [np.array(1, np.int32), [ops.sin, ops.cos, ops.tanh], _real()],
    "jvp": lambda: [ops.sin, (_real(),), (_real(),)],
    "full_like": lambda: [_real(), 2.0],
    "geomspace linspace logspace": lambda: [_unit(3), _unit(3) + 1, 5],
    "get_item": lambda: [_real(), 1],
    "in_top_k": lambda: [_ids(4, 3), _real(), 2],
    "ldexp": lambda: [_real(), _ids(4, 3, 4)],
    "meshgrid": lambda: [_real(3), _real(4)],
    "moments": lambda: [_real(), [1]],
    "moveaxis swapaxes": lambda: [_real(), 0, 1],
    "multi_hot one_hot": lambda: [_ids(5, 3, 2), 5],
    "pad": lambda: [_real(), ((1, 0), (2, 1))],
    "psnr": lambda: [_image(), _image(), 1.0],
    "rearrange": lambda: [_real(), "a b -> (b a)"],
    "reshape tile": lambda: [_real(), (2, 6)],
    "scatter": lambda: [_ids(3, 6, 2), _real(6), (3, 3)],
    "scatter_update": lambda: [_real(), np.int32([[0, 1], [2, 2]]), _real(2)],
    "segment_max segment_min segment_prod segment_sum": lambda: [
        _real(6, 2),
        np.int32([2, 0, 1, 0, 2, 2]),
        3,
    ],
    "select": lambda: [[_real() > 0, _real() > 0], [_real(), _real()]],
    "slice": lambda: [_real(), (1, 1), (2, 2)],
    "slice_update": lambda: [_real(), (1, 1), _real(2, 2)],
    "sparse_categorical_crossentropy": lambda: [_ids(4, 3), _unit()],
    "squeeze": lambda: [_real(3, 1, 4)],
    "take take_along_axis": lambda: [_real(), _ids(4, 3, 2), 1],
    "threshold": lambda: [_real(), 0.2, -1.0],
    "view_as_complex": lambda: [_real(3, 2)],
    "where": lambda: [_real() > 0, _real(), _real()],
    "affine_transform": lambda: [_image(), np.float32([[0.9, 0.2, 1, -0.1, 1.1, 0.3, 0, 0]] * 2)],
    "crop_images pad_images": lambda: [_image(), 1, 2, 1, 1],
    "gaussian_blur hsv_to_rgb rgb_to_grayscale rgb_to_hsv sobel_edges": lambda: [_image()],
    "extract_patches": lambda: [_image(), 2],
    "extract_patches_3d": lambda: [_real(1, 4, 4, 4, 2), 2],
    "reconstruct_patches": lambda: [_real(2, 4, 5, 12), (2, 2)],
    "map_coordinates": lambda: [_real(5, 6), _unit(2, 7) * 4, 1],
    "perspective_transform": lambda: [_image(), _corners(), _corners() + _unit(2, 4, 2)],
    "resize": lambda: [_image(), (5, 13)],
    "scale_and_translate": lambda: [_image(), (2, 5, 6, 3), _unit(2), _real(2), (1, 2), "bilinear"],
    "ssim": lambda: [_unit(1, 14, 14, 3), _unit(1, 14, 14, 3)],
}
_CALLS = {name: call for names, call in _CALLS.items() for name in names.split()}


def _reseed():
    _random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def arguments(name, function):
    _reseed()
    if name not in _CALLS:
        parameters = inspect.signature(function).parameters.values()
        return [_real() for each in parameters if each.default is each.empty], {}
    *args, last = _CALLS[name]()
    return (args, last) if isinstance(last, dict) else ([*args, last], {})


# The values of a layer's required arguments, by their names.
_REQUIRED = {
    "activation": "gelu", "output_size": 3, "rate": 0.3, "pool_size": 2, "height": 5, "width": 6,
    "kernel_size": 3, "units": 4, "axes": 1, "input_dim": 7, "output_dim": 4, "stddev": 0.1, "head_dim": 4,
    "num_query_heads": 4, "num_key_value_heads": 2, "num_heads": 2, "key_dim": 4, "dims": (2, 1), "n": 3,
    "factor": 0.3, "height_factor": 0.2, "width_factor": 0.2, "scale": 0.5, "target_shape": (4, -1),
    "equation": "abc,cd->abd", "output_shape": (None, 3), "max_number": 4, "filters": 4,
}  # fmt: skip
_LAYERS = {
    "Bidirectional": lambda: layers.Bidirectional(layers.LSTM(4, return_sequences=True)),
    "CategoryEncoding": lambda: layers.CategoryEncoding(7),
    "Discretization": lambda: layers.Discretization([-1.0, 0.0, 0.5]),
    "GroupNormalization": lambda: layers.GroupNormalization(2),
    "Lambda": lambda: layers.Lambda(lambda x: x * 2),
    "MelSpectrogram": lambda: layers.MelSpectrogram(64, 16, num_mel_bins=8),
    "Normalization": lambda: layers.Normalization(mean=0.5, variance=2.0),
    "Pipeline": lambda: layers.Pipeline([layers.Rescaling(2.0), layers.CenterCrop(4, 4)]),
    "RandomPosterization": lambda: layers.RandomPosterization(4),
    "RNN": lambda: layers.RNN(layers.GRUCell(4), return_sequences=True),
    "STFTSpectrogram": lambda: layers.STFTSpectrogram(frame_length=32),
    "SpectralNormalization": lambda: layers.SpectralNormalization(layers.Dense(3)),
    "StackedRNNCells": lambda: layers.StackedRNNCells([layers.LSTMCell(3), layers.GRUCell(4)]),
    "TimeDistributed": lambda: layers.TimeDistributed(layers.Dense(3)),
}
_ON_IMAGES = "Aug|Auto|CenterCrop|Contrast|CutMix|MaxNum|MixUp|Mosaic|Pipeline|Rand|Resizing|Solarization"
_MERGING = "Add Average Concatenate Dot Maximum Minimum Multiply Subtract Attention AdditiveAttention"


def _layer_input(name):
    if axes := re.search(r"(\d)D", name):
        return _real(2, *[3] * ("LSTM" in name), *(6, 7, 5)[: int(axes[1])], 3)
    if re.match(_ON_IMAGES, name):
        return _unit(2, 16, 16, 3) * 255
    if name in ("CategoryEncoding", "Embedding", "ReversibleEmbedding"):
        return _ids(7, 2, 5)
    shapes = {"MelSpectrogram": (2, 200), "STFTSpectrogram": (2, 200, 1), "RepeatVector": (2, 4)}
    return _real(*shapes.get(name, (2, 20, 4)))


def layer_call(name, kind):
    """A function that applies a new layer, and values for its inputs."""
    _reseed()
    if name in _LAYERS:
        layer = _LAYERS[name]()
    else:
        parameters = inspect.signature(kind.__init__).parameters.values()
        layer = kind(
            **{p.name: _REQUIRED[p.name] for p in parameters if p.default is p.empty and p.name in _REQUIRED}
        )
    if name in _MERGING.split():
        return lambda *both: layer(list(both)), [_layer_input(name), _layer_input(name)]
    if name.endswith("Attention"):
        return layer, [_layer_input(name), _layer_input(name)]
    return (layers.RNN(layer) if "Cell" in name else layer), [_layer_input(name)]
