"""A tiny model with seeded weights for each architecture that transformers lists."""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from trtbuild.sources.hf import tasks

# An architecture is tried once, with the first of these heads that gives a model.
HEADS = (
    "ForSeq2SeqLM", "ForCTC", "ForSpeechSeq2Seq", "ForMaskedLM", "ForCausalLM", "ForObjectDetection",
    "ForSemanticSegmentation", "ForDepthEstimation", "ForImageClassification", "ForAudioClassification",
    "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering",
)  # fmt: skip
_SMALL = {
    32: "hidden_size d_model n_embd n_embed embed_dim embedding_size emb_dim dim word_embed_proj_dim "
    "pooler_hidden_size output_hidden_size true_hidden_size",
    48: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim n_inner hidden_dim d_inner dff "
    "moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size shared_intermediate_size",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers "
    "num_encoder_layers num_attention_heads num_heads n_head n_heads encoder_attention_heads "
    "decoder_attention_heads num_key_value_heads num_experts_per_tok num_conv_pos_embedding_groups "
    "moe_k num_experts_per_token",
    16: "head_dim d_kv d_head kv_lora_rank q_lora_rank v_head_dim sliding_window num_conv_pos_embeddings",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts",
    1: "n_group topk_group first_k_dense_replace",
    200: "vocab_size",
}
_SIZES = {name: small for small, names in _SMALL.items() for name in names.split()}
# Some configs leave these at None, and their models then do not run.
_NEEDED = {"vocab_size": 200, "head_dim": 16, "num_key_value_heads": 2, "num_experts_per_tok": 2}
LENGTH = 23
_MOST_PARAMETERS = 45_000_000


def listed() -> dict[str, list[str]]:
    """The heads of each type of model."""
    found: dict[str, list[str]] = {}
    for head in HEADS:
        for kind in tasks.class_names(head):
            found.setdefault(kind, []).append(head)
    return dict(sorted(found.items()))


def _configs(kind: str) -> Iterator[Callable[[], Any]]:
    """No one way of shrinking suits the rules that each config has between its numbers."""
    default = partial(transformers.AutoConfig.for_model, kind)

    def remade(sizes: dict[str, int]) -> Any:
        """The config's own code works out what follows from the sizes."""
        own = vars(default())
        given = {k: v for k, v in sizes.items() if type(own.get(k)) is int and own[k] > v}
        given |= {k: sizes.get(k, v) for k, v in _NEEDED.items() if k in own and own[k] is None}
        return _shrunk(default(**given), sizes)

    yield lambda: _shrunk(default(), _SIZES)
    yield lambda: remade(_SIZES)
    yield lambda: remade({k: v for k, v in _SIZES.items() if "layer" not in k})
    yield default
    yield lambda: remade({k: v for k, v in _SIZES.items() if "layer" in k or k == "vocab_size"})


def _shrunk(config: Any, sizes: dict[str, int]) -> Any:
    for name, small in sizes.items():
        if type(value := vars(config).get(name)) is int and value > small:
            setattr(config, name, small)
    if "qk_rope_head_dim" in vars(config).keys() & sizes:
        vars(config).update(
            {name: size for name, size in (("head_dim", 8), ("qk_head_dim", 16)) if name in vars(config)}
        )
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            _shrunk(value, sizes)
        elif name.endswith("layer_types") and isinstance(value, list) and "num_layers" in sizes:
            setattr(config, name, (list(dict.fromkeys(value)) * 2)[:2])
        elif name.endswith(("token_id", "token_index")) and isinstance(value, int | list):
            setattr(config, name, value if isinstance(value, int) and value < 3 else 2)
        elif name == "conv_dim":
            config.conv_dim = [16] * len(value)
    if config.is_encoder_decoder and getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = 0
    return config


def _without_zeros(model: Any) -> Any:
    """Weights that start at 0 hide whole branches, and make a router's scores tie."""
    for weight in (each for each in model.parameters() if each.is_floating_point() and not each.any()):
        torch.nn.init.normal_(weight, std=0.02)
    return model


def example(model: Any, folder: Path, rows: int, length: int) -> dict[str, Any]:
    main, generator = model.main_input_name, torch.Generator().manual_seed(rows)
    if main == "input_ids":
        tokens = torch.randint(3, 20, (rows, length), generator=generator)
        return {main: tokens, "attention_mask": torch.ones_like(tokens)}
    if main == "pixel_values":
        side = getattr(model.config, "image_size", None) or 224
        sides = (side, side) if isinstance(side, int) else side
        return {main: torch.rand(rows, getattr(model.config, "num_channels", 3), *sides, generator=generator)}
    sounds = torch.randn(rows, 500 * length, generator=generator).numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    made = extractor(list(sounds), sampling_rate=extractor.sampling_rate, return_tensors="pt")
    return {name: value for name, value in made.items() if isinstance(value, torch.Tensor)}


def called(model: Any, feed: dict[str, Any]) -> Any:
    """The first output, as the plain route would export it."""
    if model.config.is_encoder_decoder and model.can_generate():
        feed = feed | {
            "decoder_input_ids": torch.zeros_like(next(iter(feed.values())).flatten(1)[:, :1]).long()
        }
    return model(**feed)[0]


def _is_tiny(model: Any) -> bool:
    """A deep language model takes minutes to export, however narrow it is."""
    layers = getattr(model.config, "num_hidden_layers", 0) if model.main_input_name == "input_ids" else 0
    return layers <= 12 and model.num_parameters() <= _MOST_PARAMETERS


def _heeds_its_input(model: Any, feed: dict[str, Any]) -> bool:
    rows = called(model, feed)
    return bool(rows.isfinite().all() and (rows[0] - rows[1]).abs().max() > 1e-5 * rows.abs().max())


def _measure_statistics(model: Any, feed: dict[str, Any]) -> None:
    """With the batch statistics that it starts with, a deep net gives one result for all inputs."""

    def measure(layer: Any, given: tuple[Any, ...]) -> None:
        layer.running_var, layer.running_mean = torch.var_mean(given[0].transpose(0, 1).flatten(1), 1)

    with ExitStack() as hooks:
        for layer in (each for each in model.modules() if hasattr(each, "running_var")):  # frozen ones too
            hooks.enter_context(layer.register_forward_pre_hook(measure))
        called(model, feed)


def make(kind: str, heads: list[str], folder: Path) -> Any:
    """None if no config gives a small model that runs, and whose result depends on its input."""
    with suppress(Exception):
        transformers.FEATURE_EXTRACTOR_MAPPING[transformers.CONFIG_MAPPING[kind]]().save_pretrained(folder)
    for head, configured in itertools.product(heads, _configs(kind)):
        with suppress(Exception):
            maker, config = tasks.automatic(head), configured()
            config.architectures = [tasks.class_names(head)[kind][0]]
            with torch.device("meta"):
                if not _is_tiny(maker.from_config(copy.deepcopy(config))):
                    continue
            torch.manual_seed(0)
            _without_zeros(maker.from_config(config)).save_pretrained(folder)
            model = maker.from_pretrained(folder, dtype=torch.float32).eval()
            with torch.no_grad():
                feed = example(model, folder, 3, LENGTH)
                # A detector whose features have died still seems to: it picks among equal scores.
                if head != "ForObjectDetection" and _heeds_its_input(model, feed):
                    return model
                _measure_statistics(model, example(model, folder, 8, LENGTH))
                if _heeds_its_input(model, feed):
                    model.save_pretrained(folder)
                    return model
    return None
