"""Every patch of Keras, with its reason."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import tensorflow as tf

_SPELLINGS = ("keras", "tensorflow.keras")


@contextmanager
def known_as_keras(package: ModuleType) -> Iterator[None]:
    """Code written for Keras 2 says `keras` or `tf.keras`, which today mean Keras 3."""
    if package.__name__ == "keras":
        yield
        return
    parts = {"": package} | {f".{n}": m for n, m in vars(package).items() if isinstance(m, ModuleType)}
    aliases = {spelling + suffix: module for spelling in _SPELLINGS for suffix, module in parts.items()}
    before, attribute = {name: sys.modules[name] for name in aliases if name in sys.modules}, tf.keras
    sys.modules.update(aliases)
    tf.keras = package
    try:
        yield
    finally:
        for name in aliases:
            del sys.modules[name]
        sys.modules.update(before)
        tf.keras = attribute


@contextmanager
def faithful_layers(keras: Any) -> Iterator[None]:
    """On a free time axis, Keras 3's TimeDistributed takes as many steps as the batch has rows."""
    if keras.__name__ != "keras":
        yield
        return
    wrapper = keras.layers.TimeDistributed
    original = wrapper.call

    def call(self: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if inputs.shape[1] is not None:
            return original(self, inputs, training=training, mask=mask)
        return _all_steps_at_once(self.layer, inputs, training, mask)

    wrapper.call = call
    try:
        yield
    finally:
        wrapper.call = original


def _all_steps_at_once(layer: Any, inputs: Any, training: Any, mask: Any) -> Any:
    options = {"training": training} if layer._call_has_training_arg else {}
    if mask is not None and layer._call_has_mask_arg:
        options["mask"] = _merged(mask)
    outputs = layer.call(_merged(inputs), **options)
    return tf.reshape(outputs, [*_sizes(inputs)[:2], *_sizes(outputs)[1:]])


def _merged(tensor: Any) -> Any:
    batch, steps, *rest = _sizes(tensor)
    return tf.reshape(tensor, [batch * steps, *rest])


def _sizes(tensor: Any) -> list[Any]:
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]
