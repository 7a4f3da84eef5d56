"""Feed a decoder step by step, each time with the cache that the step before gave."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from trtbuild.graph import Array, Model
from trtbuild.shapes.caches import Caches, caches_of

Feed = dict[str, Array]
TOKENS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"


@dataclass(frozen=True)
class Generator:
    """It goes by optimum's names, which nearly all exported decoders have."""

    caches: Caches
    tokens: str
    mask: str | None

    @classmethod
    def of(cls, model: Model) -> "Generator | None":
        ranks = {x.name: len(x.shape or ()) for x in (*model.graph.inputs, *model.graph.outputs)}
        prefix = "decoder_" * (f"decoder_{TOKENS}" in ranks)
        tokens, mask, caches = prefix + TOKENS, prefix + MASK, caches_of(model)
        if not caches or ranks.get(tokens) != 2 or ranks.get(LOGITS) != 3 or ranks.get(mask, 2) != 2:
            return None
        return cls(caches, tokens, mask if mask in ranks else None)

    def past(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        return max(shapes[name][cache["axis"]] for name, cache in self.caches.items())

    def consistent(self, feed: Feed) -> Feed:
        """With nothing masked, and positions that follow the past."""
        past, tokens = self.past({name: array.shape for name, array in feed.items()}), feed[self.tokens]
        made = dict(feed)
        if self.mask:
            made[self.mask] = np.ones((len(tokens), past + tokens.shape[1]), feed[self.mask].dtype)
        if POSITIONS in feed:
            places = np.arange(past, past + tokens.shape[1], dtype=feed[POSITIONS].dtype)
            made[POSITIONS] = np.tile(places, (len(tokens), 1))
        return made

    def steps(self, run: Callable[[Feed], Feed], prompt: Feed, forced: Array | None) -> Iterator[Array]:
        """Each step's scores for the next token. That token is the best one, or the next of `forced`."""
        feed, done = prompt, 0
        while True:
            outputs = run(feed)
            yield (scores := outputs[LOGITS][:, -1])
            token = scores.argmax(-1) if forced is None else forced[:, done]
            feed = feed | {name: outputs[cache["output"]] for name, cache in self.caches.items()}
            feed = self.consistent(feed | {self.tokens: token[:, None].astype(prompt[self.tokens].dtype)})
            done += 1
