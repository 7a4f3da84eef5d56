"""What the model takes, and whether a sample is that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtbuild.errors import ConfigError, listed
from trtbuild.graph import Array, DType, type_name
from trtbuild.profiles import Profile, Range, Shape, alike_as_one, match_name, spell
from trtbuild.samples.data.files import KEY


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@dataclass(frozen=True)
class Signature:
    dtypes: dict[str, DType]
    profiles: tuple[Profile, ...]

    def match(self, keys: Iterable[str], sample: str) -> dict[str, str]:
        """Each input's key in the sample. Other keys, such as labels or frozen inputs, are ignored."""
        given = list(keys)
        if len(given) == len(self.dtypes) == 1:
            return dict(zip(self.dtypes, given, strict=True))
        matched = {name: key for name in self.dtypes if (key := match_name(name, given))}
        if missing := [name for name in self.dtypes if name not in matched]:
            holds = listed(given) if any(given) else "one unnamed array" if given else "nothing"
            raise ConfigError(
                f"The sample '{sample}' lacks the input {listed(missing)}: it holds {holds}.",
                f"Save each sample as an .npz with one array per input, named {listed(self.dtypes)}.",
                key=KEY,
            )
        return matched

    def takes(self, shapes: Mapping[str, Shape]) -> bool:
        return any(
            all(profile.shapes[name].holds(shape) for name, shape in shapes.items())
            for profile in self.profiles
        )

    def batched(self, name: str, shape: Shape) -> Shape:
        """`shape`, with a batch axis of one if that is all it lacks."""
        return (1, *shape) if not self.takes({name: shape}) and self.takes({name: (1, *shape)}) else shape

    def fit(self, arrays: Mapping[str, Array], sample: str) -> dict[str, Array]:
        feed = {}
        for name, key in self.match(arrays, sample).items():
            typed = self._typed(name, arrays[key], sample)
            feed[name] = typed.reshape(self.batched(name, typed.shape))
        self.check_shapes({name: array.shape for name, array in feed.items()}, sample)
        self._check_values(feed, sample)
        return feed

    def check_shapes(self, shapes: Mapping[str, Shape], sample: str) -> None:
        if self.takes(shapes):
            return
        wrong = [name for name, shape in shapes.items() if not self.takes({name: shape})] or list(shapes)
        each = {
            name: f"{spell(shapes[name])}, where the model takes "
            + _spans([profile.shapes[name] for profile in self.profiles])
            for name in wrong
        }
        faults = [f"'{name}' is {fault}" for name, fault in alike_as_one(each).items()]
        raise ConfigError(
            f"The sample '{sample}' has the wrong shape: {'; '.join(faults)}.",
            "Correct or remove the sample, or widen a profile to hold it.",
            key=KEY,
        )

    def _check_values(self, feed: Mapping[str, Array], sample: str) -> None:
        for name in self.profiles[0].values:
            values = feed[name].ravel().tolist()
            spans = [profile.values[name] for profile in self.profiles]
            if not any(span.holds(values) for span in spans):
                raise ConfigError(
                    f"The sample '{sample}' gives '{name}' the values {values}, outside {_spans(spans)}.",
                    "Correct or remove the sample, or widen a profile to hold it.",
                    key=KEY,
                )

    def _typed(self, name: str, array: Array, sample: str) -> Array:
        """Floats of any width serve for floats, and integers for integers, as long as the values fit."""
        wanted = self.dtypes[name]
        floats = is_float(array.dtype) and is_float(wanted)
        integers = array.dtype.kind in "iub" and wanted.kind in "iub"
        if not (floats or integers or array.dtype == wanted):
            raise ConfigError(
                f"The sample '{sample}' has the wrong type: '{name}' is {type_name(array.dtype)}, "
                f"where the model takes {type_name(wanted)}.",
                "Save it as the model's input is given, after any preprocessing.",
                key=KEY,
            )
        with np.errstate(all="ignore"):
            typed = array.astype(wanted, order="C", copy=False)
            spoilt = np.isinf(typed) != np.isinf(array) if floats else typed != array
        if spoilt.any():
            raise ConfigError(
                f"The sample '{sample}' holds {array[spoilt].flat[0]} in '{name}' "
                f"({type_name(array.dtype)}), which is not a number of type {type_name(wanted)}.",
                "Correct or remove the sample.",
                key=KEY,
            )
        return typed


def _spans(spans: Sequence[Range]) -> str:
    texts = (spell(s.min) if s.min == s.max else f"{spell(s.min)} to {spell(s.max)}" for s in spans)
    return " or ".join(dict.fromkeys(texts))
