"""A decoder with its keys and values as plain inputs and outputs."""

import inspect
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig, GenerationMixin
from transformers.cache_utils import DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from trtbuild.config import dims
from trtbuild.config.dims import BATCH, PAST, SEQUENCE
from trtbuild.errors import ModelError
from trtbuild.sources.hf import interface
from trtbuild.sources.hf.interface import TOKENS, Interface, Shape
from trtbuild.sources.hf.loading import Network
from trtbuild.sources.request import Feed, first_line

MASK, ENCODED, ENCODED_MASK = "attention_mask", "encoder_hidden_states", "encoder_attention_mask"
_SIDES = ("key", "value")
_LONGEST_USUAL_PROMPT = 256


@dataclass(frozen=True)
class _Step:
    module: Any
    encoded_as: Any = None

    def __call__(self, feed: Feed) -> Feed:
        cache = _cache(feed)
        if ENCODED in feed:
            both, encoded = EncoderDecoderCache(cache, DynamicCache()), _encoded(self.encoded_as, feed)
            result = self.module(
                decoder_input_ids=feed[TOKENS], past_key_values=both, use_cache=True, **encoded
            )
        else:
            result = self.module(
                feed[TOKENS], past_key_values=cache, use_cache=True, **self._placed(feed, cache)
            )
        present = {
            f"present.{index}.{side}": tensor
            for index, layer in enumerate(cache.layers)
            for side, tensor in zip(_SIDES, (layer.keys, layer.values), strict=True)
        }
        return {"logits": result.logits, **present}

    def _placed(self, feed: Feed, cache: Any) -> Feed:
        """Positions start at each row's first real token, so that a batch may be padded on the left."""
        mask, past, new = feed[MASK], cache.get_seq_length(), feed[TOKENS].shape[1]
        torch._check(mask.shape[1] == past + new)
        if not _counts_from_zero(self.module):
            return {MASK: mask}
        padding = (mask.cumsum(-1) == 0).sum(-1, keepdim=True)
        return {MASK: mask, "position_ids": (torch.arange(past, past + new) - padding).clamp(min=0)}


def _counts_from_zero(module: Any) -> bool:
    """RoBERTa's positions start after its padding's, and it counts them itself."""
    counts_itself = any(hasattr(each, "create_position_ids_from_input_ids") for each in module.modules())
    return "position_ids" in inspect.signature(module.forward).parameters and not counts_itself


def _cache(feed: Feed) -> Any:
    """Whole, also for a sliding window, which the mask applies."""
    cache = DynamicCache()
    while (prefix := f"past_key_values.{len(cache.layers)}") + ".key" in feed:
        cache.layers.append(layer := DynamicLayer())
        layer.lazy_initialization(feed[f"{prefix}.key"], feed[f"{prefix}.value"])
        layer.keys, layer.values = feed[f"{prefix}.key"], feed[f"{prefix}.value"]
    return cache


def _encoded_as(network: Network) -> Any:
    """A decoder may read the empty fields of its encoder's own class. Filled ones cannot be left out."""
    with torch.no_grad():
        result = network.module.get_encoder()(**interface.encoder(network).example({}))
    return type(result) if list(result) == ["last_hidden_state"] else BaseModelOutput


def _encoded(kind: Any, feed: Feed) -> Feed:
    mask = {MASK: feed[ENCODED_MASK]} if ENCODED_MASK in feed else {}
    return {"encoder_outputs": kind(last_hidden_state=feed[ENCODED]), **mask}


def carried(outputs: Feed) -> Feed:
    return {k.replace("present", "past_key_values"): v for k, v in outputs.items() if k.startswith("present")}


def causal(network: Network) -> Interface:
    """One whose state is more than keys and values, as Mamba's is, gets the whole text each time."""
    longest = interface.positions(network)
    most = min(_LONGEST_USUAL_PROMPT, (longest or 1 << 20) // 2)
    usual = {BATCH: (1, 1, 2), SEQUENCE: (1, min(32, most), most)}
    shapes: dict[str, Shape] = {TOKENS: (BATCH, SEQUENCE), MASK: (BATCH, dims.TOTAL)}
    try:
        return _with_cache(Interface(network, shapes, _Step(network.module), usual, longest=longest))
    except MemoryError:
        raise
    except Exception as error:
        why = first_line(error, 120)
        warning = f"The model's cache is not plain keys and values, so the engine has none ({why})."
        return replace(interface.whole(network), usual=usual, warnings=[warning])


def after_an_encoder(network: Network) -> Interface:
    encoder = interface.encoder(network)
    with torch.no_grad():
        width = encoder.call(encoder.example({}))["last_hidden_state"].shape[-1]
    shapes: dict[str, Shape] = {TOKENS: (BATCH, SEQUENCE), ENCODED: (BATCH, dims.ENCODED, width)}
    shapes |= {ENCODED_MASK: (BATCH, dims.ENCODED)} if TOKENS in encoder.shapes else {}
    longest = interface.positions(network, "max_target_positions")
    usual = {BATCH: encoder.usual[BATCH], SEQUENCE: (1, 1, min(8, longest or 8)), dims.ENCODED: (5, 5, 5)}
    step = _Step(network.module, _encoded_as(network))
    try:
        return _with_cache(Interface(network, shapes, step, usual, longest=longest))
    except MemoryError:
        raise
    except Exception as error:
        raise ModelError(
            "The model's decoder does not run step by step on a cache of plain keys and values.",
            "Build the encoder alone with `model.part: encoder`.",
            details=[first_line(error)],
        ) from error


def _with_cache(bare: Interface) -> Interface:
    """A prompt shows the cache's shapes, and one step more that it is all of the model's state."""
    whole = bare.example({BATCH: 2, SEQUENCE: 4})
    prompt = {name: x[:, :3] if name in (TOKENS, MASK) else x for name, x in whole.items()}
    with torch.no_grad():
        cache = carried(bare.call(prompt))
        if not cache or any(
            x is None or x.ndim != 4 or (len(x), x.shape[2]) != (2, 3) for x in cache.values()
        ):
            raise ValueError("it does not grow by one entry for each token")
        stepped, at_once = (
            bare.call(feed)["logits"][:, -1]
            for feed in (whole | cache | {TOKENS: whole[TOKENS][:, 3:]}, whole)
        )
    if not torch.allclose(stepped, at_once, rtol=1e-2, atol=1e-3 * float(at_once.abs().max())):
        raise ValueError("a step from it differs from the whole text's")
    shapes = {name: (BATCH, x.shape[1], PAST, x.shape[3]) for name, x in cache.items()}
    return replace(bare, shapes=bare.shapes | shapes)


def generate(network: Network, prompt: Feed, for_the_encoder: Feed, count: int) -> Any:
    """The library's own scores at each step, with no token forced, suppressed or ending the text."""
    module, tokens = network.module, prompt[TOKENS]
    plain = GenerationConfig(
        do_sample=False,
        max_new_tokens=count,
        output_logits=True,
        return_dict_in_generate=True,
        pad_token_id=0,
        decoder_start_token_id=int(tokens[0, 0]),
    )
    if ENCODED in prompt:
        given = {"decoder_input_ids": tokens, **(for_the_encoder or _encoded(_encoded_as(network), prompt))}
    else:
        given = {TOKENS: tokens, MASK: prompt[MASK]}
    with torch.no_grad(), mock.patch.object(module, "generation_config", plain):
        return torch.stack(GenerationMixin.generate(module, **given, generation_config=plain).logits, 1)
