"""Text, sound and pictures as a model's inputs, by its own tokenizer or processor."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from trtbuild.config import dims
from trtbuild.errors import ConfigError, Error, listed
from trtbuild.profiles import Profile
from trtbuild.samples.data import files as kinds
from trtbuild.samples.data.samples import fitted, unreadable
from trtbuild.samples.data.texts import Text, read_texts
from trtbuild.shapes.caches import Caches
from trtbuild.sources.hf import decoders, interface
from trtbuild.sources.hf.interface import PIXELS, TOKENS, Interface
from trtbuild.sources.hf.model import interface_of
from trtbuild.sources.hf.processors import Processors
from trtbuild.sources.pytorch.loaded import to_numpy
from trtbuild.sources.request import Feed, SourceSpec

MOST, MOST_WITH_A_CACHE = 512, 128
_PADDING = 5
_PROMPTS = (
    "The quickest way to learn a new language is",
    "translate English to German: The house at the end of the road is for sale.",
    "In 1969, after a journey of four days, two astronauts",
    "Dear Ms Alvarez, thank you for your letter of 3 March. I am sorry to say that",
    "def mean(values):\n    return sum(values) /",
    "summarize: The council met on Tuesday and voted, by seven to two, to keep the old library open.",
    "Water boils at 100 degrees Celsius, but on a high mountain",
    "Once upon a time there was a fox who could not sleep, so",
    "Question: What is the capital of Italy? Answer:",
    "To make bread you need flour, water, salt and",
    "The match ended in a draw, and the crowd",
    "Our new camera takes 60 frames a second, and each frame",
)


@dataclass(frozen=True)
class Order:
    """`files` are the user's. With none, a generator gets a few prompts that are like real ones."""

    files: dict[str, Path]
    profiles: list[Profile]
    caches: Caches


def write_samples(
    request: SourceSpec, files: dict[str, Path], profiles: list[Profile], caches: Caches, target: Path
) -> list[str]:
    """Returns warnings."""
    order = Order(files, profiles, caches)
    found = None if request.kind == "onnx" else interface_of(request)
    encoder = interface.encoder(found.network) if found and request.part == "decoder" else None
    maker = _Maker(
        order,
        found.network.processors if found else Processors(request.path, request.trust_code),
        found,
        encoder,
    )
    most, given = MOST_WITH_A_CACHE if order.caches else MOST, maker.given()
    count = 0
    for count, (name, feed) in enumerate(itertools.islice(given, most), 1):
        with torch.no_grad():
            np.savez(target / f"{count:03} {name.replace('/', ' ')[-150:]}.npz", **maker.sample(feed, count))
    if order.files and not count:
        raise ConfigError(
            f"There is no text in {listed(order.files)}.", "Write one on each line.", key=kinds.KEY
        )
    return [f"Only the first {most} samples in data.path are used."] if next(given, None) else []


@dataclass(frozen=True)
class _Maker:
    order: Order
    processors: Processors
    found: Interface | None
    encoder: Interface | None  # of a decoder that follows one

    @property
    def _takes(self) -> list[str]:
        return list(self.encoder.shapes if self.encoder else self.order.profiles[0].shapes)

    def given(self) -> Iterator[tuple[str, Feed]]:
        for name, file in self.order.files.items():
            try:
                if file.suffix.lower() in kinds.TEXT_SUFFIXES:
                    yield from (
                        (f"{name} line {number}", self._text(text)) for number, text in read_texts(file)
                    )
                else:
                    yield (
                        name,
                        self._sound(file)
                        if file.suffix.lower() in kinds.AUDIO_SUFFIXES
                        else self._picture(file),
                    )
            except (Error, MemoryError):
                raise
            except Exception as error:  # each decoder has its own for a damaged file
                raise unreadable(name, error) from error
        for number, prompt in enumerate(() if self.order.files else _PROMPTS):
            if TOKENS in self._takes and self.processors.tokenizer:
                yield "built-in prompt", self._text((prompt,))
            elif self.encoder:
                yield "made-up input", self._made_up(self.encoder, number)

    def _require(self, what: str, inputs: tuple[str, ...], processor: str) -> Any:
        if not set(inputs) & set(self._takes):
            message = f"data.path holds {what}, but the model takes {listed(self._takes, 3)}."
            raise ConfigError(message, "Give samples of that kind, or .npz files.", key=kinds.KEY)
        if (found := getattr(self.processors, processor)) is None:
            message = (
                f"data.path holds {what}, but {self.processors.folder} has no tokenizer or processor for it."
            )
            raise ConfigError(message, "Save that beside the model, or give .npz files.", key=kinds.KEY)
        return found

    def _text(self, text: Text) -> Feed:
        tokenizer = self._require("text", (TOKENS,), "tokenizer")
        name = decoders.ENCODED if self.encoder else TOKENS
        most = max(profile.shapes[name].max[1] for profile in self.order.profiles)
        most = min(most, (self.found and self.found.network.longest) or most)
        types = {"return_token_type_ids": True} if "token_type_ids" in self._takes else {}
        return dict(tokenizer(*text, truncation=True, max_length=most, return_tensors="pt", **types))

    def _sound(self, file: Path) -> Feed:
        import soundfile
        import soxr

        extractor = self._require("audio", ("input_values", "input_features"), "audio")
        sound, rate = soundfile.read(file, dtype="float32", always_2d=True)
        if not len(sound):
            raise ValueError("it is empty")
        mono = soxr.resample(sound.mean(1), rate, extractor.sampling_rate)
        return dict(extractor(mono, sampling_rate=extractor.sampling_rate, return_tensors="pt"))

    def _picture(self, file: Path) -> Feed:
        processor = self._require("pictures", (PIXELS,), "images")
        with Image.open(file) as opened:
            pixels = processor(ImageOps.exif_transpose(opened).convert("RGB"), return_tensors="pt")[PIXELS]
        if (
            not self.encoder
            and (sides := self._nearest({PIXELS: pixels.shape})[PIXELS][2:]) != pixels.shape[2:]
        ):
            pixels = torch.nn.functional.interpolate(pixels, sides, mode="bilinear", antialias=True)
        return {PIXELS: pixels}

    def _made_up(self, encoder: Interface, seed: int) -> Feed:
        length = self.order.profiles[0].shapes[decoders.ENCODED].opt[1]
        feed, generator = (
            encoder.example({dims.SEQUENCE: length} if TOKENS in encoder.shapes else {}),
            torch.Generator().manual_seed(seed),
        )
        main, example = next(iter(feed.items()))
        if main == TOKENS:
            return feed | {
                main: torch.randint(
                    encoder.network.module.get_input_embeddings().weight.shape[0],
                    example.shape,
                    generator=generator,
                )
            }
        return feed | {main: torch.randn(example.shape, generator=generator) / 2}

    def _nearest(self, shapes: dict[str, Any]) -> dict[str, tuple[int, ...]]:
        """In the profile that changes them least."""
        options = [
            {
                x: tuple(np.clip(shape, each.shapes[x].min, each.shapes[x].max).tolist())
                for x, shape in shapes.items()
            }
            for each in self.order.profiles
        ]
        return min(
            options, key=lambda each: sum(np.abs(np.subtract(each[x], shapes[x])).sum() for x in shapes)
        )

    def sample(self, feed: Feed, number: int) -> Feed:
        """Every third is a decoder's single step, or a text with padding after it."""
        beside, is_third = {}, number % 3 == 0
        if self.encoder:
            beside = {name: feed[name] for name in self.encoder.shapes}
            feed = self._after_the_encoder(self.encoder, beside)
        if self.order.caches:
            feed = self._with_cache(feed, number if is_third else 0)
        elif TOKENS in feed and decoders.MASK in self._takes:
            feed = self._padded(feed, _PADDING * is_third)
        if lacking := [name for name in self.order.profiles[0].shapes if name not in feed]:
            raise ConfigError(
                f"The model's processor does not make {listed(lacking)}.", "Give .npz files.", key=kinds.KEY
            )
        shapes = self._nearest({name: feed[name].shape for name in self.order.profiles[0].shapes})
        arrays = {name: fitted(to_numpy(feed[name]), shape) for name, shape in shapes.items()}
        rows = len(next(iter(arrays.values())))
        return arrays | {
            kinds.FOR_THE_ENCODER + k: fitted(to_numpy(x), (rows, *x.shape[1:])) for k, x in beside.items()
        }

    def _padded(self, feed: Feed, extra: int) -> Feed:
        rows, length = feed[TOKENS].shape
        more = max(self._nearest({TOKENS: (rows, length + extra)})[TOKENS][1] - length, 0)
        fill = {TOKENS: self.processors.tokenizer.pad_token_id or 0}
        return {
            name: torch.nn.functional.pad(x, (0, more), value=fill.get(name, 0)) for name, x in feed.items()
        }

    def _after_the_encoder(self, encoder: Interface, given: Feed) -> Feed:
        module = encoder.network.module
        start = module.generation_config.decoder_start_token_id
        start = (module.generation_config.bos_token_id or 0) if start is None else start
        mask = {decoders.ENCODED_MASK: given[decoders.MASK]} if decoders.MASK in given else {}
        return {
            TOKENS: torch.tensor([[start]]),
            decoders.ENCODED: encoder.call(given)["last_hidden_state"],
            **mask,
        }

    def _with_cache(self, feed: Feed, steps: int) -> Feed:
        """A prompt; or with `steps`, a step after it, with the cache that the model made."""
        least, tokens = self.order.profiles[0].at("min").shapes, feed[TOKENS]
        empty = {
            name: torch.zeros(1, *least[name][1:]).narrow(each["axis"], 0, 0)
            for name, each in self.order.caches.items()
        }
        feed = feed | empty | {"position_ids": torch.arange(tokens.shape[1])[None]}
        name, cache = next(iter(self.order.caches.items()))
        room = (
            max(profile.shapes[name].max[cache["axis"]] for profile in self.order.profiles)
            - tokens.shape[1]
            + 1
        )
        for _ in range(min(steps % 8 + 1, room) if steps and self.found else 0):
            assert self.found
            outputs = self.found.call({key: feed[key] for key in self.found.shapes})
            feed |= decoders.carried(outputs) | {TOKENS: outputs["logits"][:, -1:].argmax(-1)}
            feed[decoders.MASK] = torch.ones(1, feed[name].shape[2] + 1, dtype=torch.int64)
        return feed
