"""A model, or one of its parts, as a function from named tensors to named tensors."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from trtbuild.config import dims
from trtbuild.config.dims import BATCH, SEQUENCE, Axis, Dims
from trtbuild.errors import ModelError, listed
from trtbuild.sources.hf import tasks
from trtbuild.sources.hf.loading import Network
from trtbuild.sources.request import Feed

Shape = tuple[int | str, ...]
TOKENS, PIXELS = "input_ids", "pixel_values"
_FEW, _MANY = (1, 1, 4), (1, 1, 8)
_SECONDS = (0.25, 1, 10)
_FRAMES = ((640, 480), (1280, 640), (640, 1280))
_NO_LIMIT = 1 << 20  # a tokenizer without a limit has a huge number
_LONGEST_USUAL = 512


@dataclass
class Interface:
    """`usual` has sensible sizes for each axis. One that is `native` varies only if the config says so."""

    network: Network
    shapes: dict[str, Shape]
    call: Callable[[Feed], Feed]
    usual: Dims
    types: dict[str, Any] = field(default_factory=dict)
    native: dict[str, int] = field(default_factory=dict)
    longest: int | None = None
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in self.shapes:
            self.types.setdefault(name, torch.int64 if name.endswith(("_ids", "mask")) else torch.float32)

    @property
    def axes(self) -> dict[str, list[Axis] | None]:
        return {
            name: [Axis(x) if isinstance(x, int) else Axis(self.native.get(x), (x,)) for x in shape]
            for name, shape in self.shapes.items()
        }

    def example(self, sizes: Mapping[str, int]) -> Feed:
        """An axis that `sizes` leaves out has its usual opt."""
        known = {name: span[1] for name, span in self.usual.items()} | self.native | dict(sizes)
        known[dims.TOTAL] = known.get(SEQUENCE, 0) + known.setdefault(dims.PAST, 0)
        generator, feed = torch.Generator().manual_seed(0), {}
        for name, shape in self.shapes.items():
            size = [x if isinstance(x, int) else known[x] for x in shape]
            if self.types[name].is_floating_point:
                feed[name] = torch.rand(size, generator=generator)
            elif name == TOKENS:
                feed[name] = torch.randint(3, 10, size, generator=generator)
            else:
                feed[name] = torch.full(size, int("mask" in name), dtype=self.types[name])
        return feed

    def runs(self, sizes: Mapping[str, int]) -> bool:
        try:
            with torch.no_grad():
                self.call(self.example(sizes))
        except Exception:  # a model may raise anything at a size that it was not made for
            return False
        return True


def whole(network: Network) -> Interface:
    module, wanted = network.module, tasks.TASKS[network.task].outputs
    if network.task == tasks.SENTENCES:
        return of_text(network, (), lambda feed: chosen(module(dict(feed)), wanted))
    takes = inspect.signature(module.forward).parameters
    options = {"use_cache": False} if "use_cache" in takes else {}
    return taking(network, module, takes, lambda feed: chosen(module(**feed, **options), wanted))


def encoder(network: Network) -> Interface:
    module = network.module.get_encoder()
    return taking(network, network.module, (), lambda feed: chosen(module(**feed), ("last_hidden_state",)))


def chosen(result: Any, wanted: tuple[str, ...]) -> Feed:
    """A class without the usual output, such as one with a projection, gives all its tensors."""
    tensors = {name: value for name, value in result.items() if isinstance(value, torch.Tensor)}
    return {name: tensors[name] for name in wanted if name in tensors} if wanted[0] in tensors else tensors


def taking(network: Network, module: Any, takes: Any, call: Callable[[Feed], Feed]) -> Interface:
    """`takes` are the arguments that may be inputs beside the main one."""
    main = module.main_input_name
    if main == TOKENS:
        return of_text(network, takes, call)
    if main == PIXELS:
        return _of_pictures(network, takes, call)
    if main in ("input_values", "input_features"):
        return _of_sound(network, main, takes, call)
    raise ModelError(
        f"The model's main input is {main}, and trtbuild knows text, pictures and sound.",
        "Wrap it in a torch module, and give that with a profile.",
    )


def positions(network: Network, *keys: str) -> int | None:
    config = network.config.get_text_config(decoder=True)
    limits = (getattr(config, key, None) for key in (*keys, "max_position_embeddings"))
    return next((limit for limit in limits if isinstance(limit, int) and 0 < limit < _NO_LIMIT), None)


def of_text(network: Network, takes: Any, call: Callable[[Feed], Feed]) -> Interface:
    names, tokenizer = [TOKENS, "attention_mask"], network.processors.tokenizer
    has_types = (getattr(network.config, "type_vocab_size", 0) or 0) > 1
    if "token_type_ids" in takes and (
        "token_type_ids" in tokenizer.model_input_names if tokenizer else has_types
    ):
        names.append("token_type_ids")
    if takes and "attention_mask" not in takes:
        names.remove("attention_mask")
    most = min(positions(network) or _LONGEST_USUAL, _LONGEST_USUAL)
    usual = {BATCH: _MANY, SEQUENCE: (1, min(network.longest or 128, 128, most), most)}
    return Interface(network, dict.fromkeys(names, (BATCH, SEQUENCE)), call, usual)


def _of_pictures(network: Network, takes: Any, call: Callable[[Feed], Feed]) -> Interface:
    config = getattr(network.config, "encoder", None) or network.config
    if processor := network.processors.images:
        made = [processor(Image.new("RGB", size), return_tensors="pt")[PIXELS].shape[1:] for size in _FRAMES]
    else:
        side = getattr(config, "image_size", None) or 224
        made = [(getattr(config, "num_channels", 3), *np.broadcast_to(side, 2).tolist())]
    if len(made[0]) != 3:
        raise ModelError(
            "The model takes videos or tiles, not single pictures.", "Wrap it in a torch module."
        )
    channels, height, width = made[0]

    def stretching(feed: Feed) -> Feed:
        is_native = all(isinstance(x, int) for x in feed[PIXELS].shape[2:]) and feed[PIXELS].shape[2:] == (
            height,
            width,
        )
        return call(feed if is_native else feed | {"interpolate_pos_encoding": True})

    shapes: dict[str, Shape] = {PIXELS: (BATCH, channels, dims.HEIGHT, dims.WIDTH)}
    found = Interface(
        network, shapes, stretching if "interpolate_pos_encoding" in takes else call, {BATCH: _MANY}
    )
    if len(set(made)) == 1:
        found.native = {dims.HEIGHT: height, dims.WIDTH: width}
    else:  # the processor keeps a picture's proportions
        low, high = min(min(each[1:]) for each in made), max(max(each[1:]) for each in made)
        found.usual = {BATCH: (1, 1, 2), dims.HEIGHT: (low, height, high), dims.WIDTH: (low, width, high)}
    return found


def _of_sound(network: Network, main: str, takes: Any, call: Callable[[Feed], Feed]) -> Interface:
    if (extractor := network.processors.audio) is None:
        if main != "input_values":
            raise ModelError(
                f"The shape of {main} is in preprocessor_config.json, which the folder lacks.",
                "Save the model's feature extractor beside it.",
            )
        samples = dims.corners([int(16000 * seconds) for seconds in _SECONDS])
        return Interface(network, {main: (BATCH, dims.SAMPLES)}, call, {BATCH: _FEW, dims.SAMPLES: samples})
    rate, noise = extractor.sampling_rate, np.random.default_rng(0)
    sounds = [noise.normal(0, 0.1, int(rate * seconds)).astype(np.float32) for seconds in _SECONDS]
    made = [extractor(sound, sampling_rate=rate, return_tensors="pt") for sound in sounds]
    if main not in made[0]:
        raise ModelError(f"The model takes {main}, but its feature extractor makes {listed(made[0])}.")
    found = Interface(network, {}, call, {BATCH: _FEW})
    axis = dims.SAMPLES if made[0][main].ndim == 2 else SEQUENCE
    for name in (name for name in made[0] if name == main or name in takes):
        spans = list(zip(*(each[name].shape[1:] for each in made), strict=True))
        found.shapes[name] = (BATCH, *(span[0] if span[0] == span[2] else axis for span in spans))
        found.usual.update((axis, dims.corners(span)) for span in spans if span[0] != span[2])
        found.types[name] = torch.float32 if made[0][name].is_floating_point() else torch.int64
    return found
