"""`verify.metric` for one model: what to read from its outputs, and what to hold that against."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtbuild.around import ends
from trtbuild.around.class_names import class_names
from trtbuild.around.decoding import Decoder
from trtbuild.around.fitting import places_in
from trtbuild.config import Config
from trtbuild.errors import ConfigError, listed
from trtbuild.graph import Array, Model
from trtbuild.samples.data import Samples
from trtbuild.scoring import predictions
from trtbuild.scoring.labels import read_labels
from trtbuild.scoring.metrics import METRICS
from trtbuild.scoring.predictions import Feed

_KEY = ("verify", "metric")
_LIKELY_OUTPUTS = ("sentence_embedding", "logits", "pooler_output", "out")
_UNIT = Any  # one picture's or row's prediction or label


@dataclass(frozen=True)
class Scores:
    source: float
    result: float
    drop: float


class Scorer:
    """`model` gives its own outputs: `back` says what was taken off after them."""

    def __init__(self, config: Config, model: Model, back: ends.Back | None, samples: Samples | None) -> None:
        assert config.verify.metric
        self.name, self.metric = config.verify.metric, METRICS[config.verify.metric]
        self.max_drop, self.samples, self.names = config.verify.max_drop, samples, class_names(model)
        front, asked = ends.front_of(model), config.postprocess
        self.decoder = Decoder(asked, back, config.preprocess, front) if asked and back else None
        self.preprocess, self.front = config.preprocess, front
        self.reads = frozenset({back.scores, back.boxes} if back else {_scored_output(model, config)})
        shapes = [tuple(x.shape or ()) for x in model.graph.inputs]
        self.layout = front.layout if front else next(filter(None, map(ends.picture_layout, shapes)), "nchw")
        data = config.data
        self.labels = data.labels and data.path and read_labels(data.labels, self.name, data.path, self.names)

    @classmethod
    def of(
        cls, config: Config, model: Model, back: ends.Back | None, samples: Samples | None
    ) -> "Scorer | None":
        return cls(config, model, back, samples) if config.verify.metric else None

    def predict(self, feed: Feed, heads: Feed, decoded: Feed | None = None) -> list[_UNIT]:
        """`decoded` is what the graph's own back made of `heads`, if that was run."""
        if self.decoder and self.name in ("map", "top1", "miou"):
            decoded = decoded or self.decoder(feed, heads)
            if self.name == "map":
                return predictions.boxes_in(decoded, self.decoder.places(feed))
            values = decoded[ends.CLASSES] if ends.CLASSES in decoded else decoded[ends.TOP_CLASSES][..., 0]
        else:
            values = np.asarray(heads[min(self.reads)])
        if self.name == "retrieval":
            return list(values.reshape(len(values), -1).astype(np.float32))
        if self.name == "perplexity":
            return _surprises(feed, values)
        has_channels_first = values.ndim > 3 and self.layout == "nchw"
        values = values[None] if values.ndim < (2 if values.dtype.kind == "f" else 1) else values
        classes = predictions.best_classes(values, 1 if has_channels_first else -1)
        if self.name == "top1":
            return list(classes)
        if classes.ndim != 3:
            raise ConfigError(f"mIoU is for a map of classes, and {listed(self.reads)} is none.", key=_KEY)
        return [
            predictions.over_the_frame(each, places_in(feed, self.preprocess, self.front)) for each in classes
        ]

    def truths(self, sample: int | None, of_the_source: list[_UNIT]) -> list[_UNIT]:
        """As many as the sample has rows of its own: a batch may be filled up with repeats."""
        if not (self.labels and self.samples and sample is not None):
            return of_the_source
        files = self.samples.entries[sample].files
        return [*map(self.labels, files * len(of_the_source) if len(files) == 1 else files)]

    def scores(self, truths: Sequence[_UNIT], source: Sequence[_UNIT], result: Sequence[_UNIT]) -> Scores:
        if not truths:
            return Scores(math.nan, math.nan, math.nan)
        before, after = (self.metric.score(truths, side) for side in (source, result))
        return Scores(before, after, self.metric.drop(before, after))


def _scored_output(model: Model, config: Config) -> str:
    names = [y.name for y in model.graph.outputs]
    likely = _LIKELY_OUTPUTS if config.verify.metric == "retrieval" else _LIKELY_OUTPUTS[1:]
    return next((name for name in likely if name in names), names[0])


def _surprises(feed: Feed, logits: Array) -> list[Array]:
    """For each text, minus the logarithm of the probability that was given to each next token."""
    tokens = next((x for name, x in feed.items() if x.dtype.kind in "iu" and "mask" not in name), None)
    if tokens is None or logits.ndim != 3 or logits.shape[:2] != tokens.shape:
        raise ConfigError(
            "Perplexity is for a model that takes tokens and scores the next one at each place.", key=_KEY
        )
    scores = logits[:, :-1].astype(np.float32)
    scores = scores - scores.max(-1, keepdims=True)
    surprises = np.log(np.exp(scores).sum(-1)) - np.take_along_axis(scores, tokens[:, 1:, None], -1)[..., 0]
    mask = feed.get("attention_mask", np.ones_like(tokens))[:, -tokens.shape[1] :] > 0
    return [row[real[1:] & real[:-1]] for row, real in zip(surprises, mask, strict=True)]
