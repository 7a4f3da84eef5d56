"""Every patch of Keras, with its reason."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
    """Mend the layers of Keras 3 that run at any size, but cannot be traced with that size free."""
    with ExitStack() as stack:
        for name, kind in vars(keras.layers).items() if keras.__name__ == "keras" else ():
            if name == "TimeDistributed" or name.startswith("Adaptive"):
                stack.callback(setattr, kind, "call", kind.call)
                kind.call = (_time_distributed if name == "TimeDistributed" else _adaptive_pool)(kind.call)
        yield


def _time_distributed(original: Callable[..., Any]) -> Callable[..., Any]:
    """On a free time axis, it takes as many steps as the batch has rows."""

    def call(self: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if inputs.shape[1] is not None:
            return original(self, inputs, training=training, mask=mask)
        return _all_steps_at_once(self.layer, inputs, training, mask)

    return call


def _adaptive_pool(original: Callable[..., Any]) -> Callable[..., Any]:
    """It refuses a free size."""

    def call(self: Any, inputs: Any) -> Any:
        first = 1 if self.data_format == "channels_last" else 2
        if inputs.shape[first : first + len(self.output_size)].is_fully_defined():
            return original(self, inputs)
        takes_max = any("MaxPooling" in each.__name__ for each in type(self).__mro__)
        for axis, count in enumerate(self.output_size, first):
            inputs = _pooled_along(inputs, axis, count, takes_max)
        return inputs

    return call


def _pooled_along(x: Any, axis: int, count: int, takes_max: bool) -> Any:
    """Each window is filled up to the longest with its last element."""
    length, cells = tf.shape(x)[axis], tf.range(count)[:, None]
    starts, ends = cells * length // count, ((cells + 1) * length + count - 1) // count
    places = starts + tf.range(length // count + 2)
    windows = tf.gather(x, tf.minimum(places, ends - 1), axis=axis)
    if takes_max:
        return tf.reduce_max(windows, axis + 1)
    spread = (..., *[None] * (x.shape.rank - 1 - axis))
    inside = tf.where((places < ends)[spread], windows, tf.zeros((), x.dtype))
    return tf.reduce_sum(inside / tf.cast(ends - starts, x.dtype)[spread], axis + 1)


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
