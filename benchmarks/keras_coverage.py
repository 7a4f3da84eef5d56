"""How many float32 entries of keras.ops, keras.layers and keras.applications become engines that are right.

    python benchmarks/keras_coverage.py [--routes trtbuild plain] [--only REGEX] [--redo failed]

An operator is one call in a SavedModel, with every tensor as an input. A layer is a .keras file with a free
batch. An application is the smallest member of its family, at a small input, with seeded weights. Its build
gets six images, and is judged on two others.
STFTSpectrogram needs the package `scipy`.
"""

import functools
import inspect
import logging
import os
import sys
import warnings
from pathlib import Path

os.environ |= {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1"}

import coverage
import keras
import keras_entries
import numpy as np
import tensorflow as tf
import tf2onnx
from coverage import LeftOutError

OPSET = 17


def _plain_export(function, specs, target):
    tf2onnx.convert.from_function(tf.function(function), specs, opset=OPSET, output_path=str(target))


def _reals(results):
    """An engine has no complex type, so a complex result goes out as its two parts."""
    tensors = [tf.convert_to_tensor(each) for each in tf.nest.flatten(results) if each is not None]
    return [
        part for x in tensors for part in ((tf.math.real(x), tf.math.imag(x)) if x.dtype.is_complex else (x,))
    ]


def _traced(function, specs):
    try:
        return tf.function(function).get_concrete_function(*specs)
    except Exception:  # Keras may raise anything
        raise LeftOutError("Keras cannot trace it to a graph") from None


def _with_data(folder, config, feed):
    np.savez(folder / "sample.npz", **feed)
    return config | {"data": str(folder / "sample.npz")}


def operator(name, function, folder):
    if reason := keras_entries.left_out(name):
        raise LeftOutError(reason)
    args, kwargs = keras_entries.arguments(name, function)
    leaves = tf.nest.flatten((args, kwargs))
    feed = {f"x{place}": leaf for place, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)}
    specs = [tf.TensorSpec(value.shape, value.dtype, key) for key, value in feed.items()]

    def call(*tensors):
        given = dict(zip(feed, tensors, strict=True))
        filled = [given.get(f"x{place}", leaf) for place, leaf in enumerate(leaves)]
        own_args, own_kwargs = tf.nest.pack_sequence_as((args, kwargs), filled)
        return {f"y{i:02}": each for i, each in enumerate(_reals(function(*own_args, **own_kwargs)))}

    expected = {key: value.numpy() for key, value in call(*map(tf.constant, feed.values())).items()}
    tf.saved_model.save(tf.Module(), str(folder / "model"), signatures=_traced(call, specs))
    config = _with_data(folder, {"model": str(folder / "model")}, feed)
    return coverage.Model(config, feed, expected, functools.partial(_plain_export, call, specs))


def _saved(model, feed, data, folder, **config):
    """The batch is free, from 1 to that of the sample."""
    specs = [tf.TensorSpec((None, *x.shape[1:]), x.dtype, key) for key, x in feed.items()]

    def call(*tensors):
        return _reals(model(list(tensors) if len(tensors) > 1 else tensors[0], training=False))

    expected = [each.numpy() for each in call(*map(tf.constant, feed.values()))]
    model.save(folder / "model.keras")
    profile = {
        k: {"min": [1, *x.shape[1:]], "opt": list(x.shape), "max": list(x.shape)} for k, x in feed.items()
    }
    config |= {"model": {"path": str(folder / "model.keras"), "trust_code": True}, "profiles": [profile]}
    config = _with_data(folder, config, data)
    if config.get("precision") == "fp16":  # which the plain route does not have
        return coverage.Model(config, feed, expected, None, min_cosine=0.999)
    return coverage.Model(config, feed, expected, functools.partial(_plain_export, call, specs))


def layer(name, kind, folder):
    if reason := keras_entries.left_out(name):
        raise LeftOutError(reason)
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
    apply, values = keras_entries.layer_call(name, kind)
    feed = {f"x{place}": value for place, value in enumerate(values)}
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name, name=key) for key, x in feed.items()]
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], apply(*inputs))
    for weight in model.trainable_weights:  # or a bias would be zero, and a scale one
        weight.assign_add(np.random.uniform(-0.2, 0.2, weight.shape))
    return _saved(model, feed, feed, folder)


@functools.lru_cache(1)
def _seeded(family):
    """As initialized, a deep net gives one result for every image, so its statistics are measured once."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    member, side, brightest = keras_entries.APPLICATIONS[family]
    options = {"weights": None, "input_shape": (side, side, 3), "classes": 10, "classifier_activation": None}
    model = getattr(keras.applications, member)(**options)
    images = np.random.uniform(0, brightest, (16, side, side, 3)).astype(np.float32)
    for each in model.layers:
        if isinstance(each, keras.layers.BatchNormalization):
            each.momentum = 0.0
    model(images, training=True)
    name = model.layers[0].name
    return model, {name: images[:2]}, {name: images[2:8]}


def application(family, precision, folder):
    return _saved(*_seeded(family), folder, precision=precision)


def _members(module, is_kind):
    """Each under its first name: Keras lists some under two."""
    found = {}
    for name, member in inspect.getmembers(module, is_kind):
        found.setdefault(member, name)
    return {name: member for member, name in found.items()}


def entries():
    listed = {}
    for prefix, module in (("ops", keras.ops), ("ops.image", keras.ops.image)):
        for name, function in _members(module, inspect.isfunction).items():
            listed[f"{prefix}.{name}"] = functools.partial(operator, name, function)
    for kind in _members(keras.layers, inspect.isclass).values():
        listed[f"layers.{kind.__name__}"] = functools.partial(layer, kind.__name__, kind)
    modules = _members(keras.applications, inspect.ismodule)
    for family in (name for name, module in modules.items() if hasattr(module, "preprocess_input")):
        for precision in ("fp32", "fp16") if family not in keras_entries.NO_FAMILY else ():
            listed[f"applications.{family}.{precision}"] = functools.partial(application, family, precision)
    return listed


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    sys.exit(coverage.main(entries(), __doc__, Path("build/keras_coverage.jsonl")))
