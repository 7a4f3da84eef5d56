"""Hugging Face models: fetch one from the Hub, and recognize its folder without importing its library."""

import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

from trtbuild import progress
from trtbuild.config.model import ModelSection
from trtbuild.config.values import hub_address
from trtbuild.errors import ConfigError, MachineError, ModelError, listed, missing_extra
from trtbuild.sources.refusals import untrusted
from trtbuild.sources.request import first_line
from trtbuild.sources.source import Source

_KEY = ("model", "path")
_ADDRESS = re.compile(
    r"hf://(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>(refs/\w+/)?[^/@]+))?(/(?P<file>[^@]+))?(@(?P<last>.+))?"
)
# What a caller needs beside the engine, to prepare its inputs and read its outputs.
_COMPANIONS = (
    "config.json", "generation_config.json", "tokenizer*.json", "vocab.*", "merges.txt", "*.model", "*.spm",
    "*.tiktoken", "special_tokens_map.json", "added_tokens.json", "normalizer.json", "*processor_config.json",
    "chat_template.*",
)  # fmt: skip
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_USUAL_ONNX = ("model.onnx", "onnx/model.onnx")
_OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*")
_GENERATES = re.compile(r"For(ConditionalGeneration|\w+(To|2)Text)|(MT|EncoderDecoder|WithLMHead)Model")
_TASKS_IN_PARTS = ("text2text-generation", "image-to-text", "automatic-speech-recognition")


def may_be_there(path: Path | None) -> bool:
    return bool(path and (hub_address(path) or os.path.lexists(path / "config.json")))


def fetch(address: str, trust_code: bool) -> tuple[Path, Path | None, str]:
    """The repository's folder, the ONNX file if the address names one, and the commit."""
    if not (parts := _ADDRESS.fullmatch(address)) or not (parts["file"] or ".onnx").endswith(".onnx"):
        raise ConfigError(
            f"{address} is not the address of a model.",
            "Write hf://ORG/NAME, with @REVISION or /FILE.onnx after it if need be.",
            key=_KEY,
        )
    if importlib.util.find_spec("huggingface_hub") is None:
        raise missing_extra("huggingface_hub, which hf:// needs,", "hf")
    repository, file = parts["repository"], parts["file"]
    progress.step(f"fetching {repository}")
    small = ["*.json", *_COMPANIONS, *["*.py"] * trust_code]
    folder = _download(repository, parts["revision"] or parts["last"], small, _OTHER_RUNTIMES)
    choices = [[f"{file}*"]] if file else [[each, f"*/{each}"] for each in _WEIGHTS]
    for patterns in choices + [[f"{each}*"] for each in _USUAL_ONNX if not file]:
        if any(_download(repository, folder.name, patterns).glob(patterns[0])):
            return folder, folder / file if file else None, folder.name
    lacking = file or "weights that transformers reads, and no model.onnx"
    raise ConfigError(
        f"{repository} has no {lacking}.", f"Name one of its ONNX files: {address}/FILE.onnx", key=_KEY
    )


def _download(
    repository: str, revision: str | None, wanted: list[str], unwanted: tuple[str, ...] = ()
) -> Path:
    from huggingface_hub import errors, snapshot_download, utils

    try:
        with utils.disable_progress_bars():
            return Path(
                snapshot_download(
                    repository, revision=revision, allow_patterns=wanted, ignore_patterns=list(unwanted)
                )
            )
    except errors.RevisionNotFoundError:
        raise ConfigError(f"{repository} has no revision '{revision}'.", "Correct it.", key=_KEY) from None
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise ConfigError(
            f"The Hugging Face Hub does not give {repository}.",
            "Check its name. For a private or gated model, accept its terms and set HF_TOKEN.",
            details=[first_line(error)],
            key=_KEY,
        ) from error
    except Exception as error:  # its HTTP client has classes of its own
        if isinstance(error, OSError) and error.errno:
            raise
        raise MachineError(
            f"{repository} is not in this machine's Hugging Face cache, and cannot be fetched.",
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE; or download it and give its folder.",
            details=[first_line(error)],
        ) from error


def settings(folder: Path) -> dict[str, Any]:
    """Its config.json, if that is one of transformers or timm."""
    found = _document(folder / "config.json")
    return found if isinstance(found, dict) and {"model_type", "architecture"} & found.keys() else {}


def _document(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes()) if file.is_file() else None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{file} is not valid JSON: {error}.", "Download or save the model again.") from None


def companions(folder: Path) -> list[Path]:
    return sorted({file for pattern in _COMPANIONS for file in folder.glob(pattern) if file.is_file()})


def own_onnx(folder: Path) -> Path | None:
    """For a folder that has no weights but those in its ONNX file."""
    files = (folder / name for name in _USUAL_ONNX if (folder / name).is_file())
    return None if _weights(folder) else next(files, None)


def _weights(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def source_in(folder: Path, model: ModelSection) -> Source:
    if not (weights := _weights(folder)):
        raise ModelError(
            f"The folder {folder} has a config.json, but no weights.",
            "It needs model.safetensors or pytorch_model.bin, as save_pretrained writes them.",
        )
    modules = sentence_modules(folder)
    foreign = [
        str(each.get("type"))
        for each in modules
        if not str(each.get("type")).startswith("sentence_transformers.")
    ]
    if foreign and not model.trust_code:
        raise untrusted(str(folder), [f"modules.json names {listed(foreign)}"])
    inner = [file for each in modules if each.get("path") for file in (folder / str(each["path"])).glob("*")]
    files = {*weights, *companions(folder), *folder.glob("*.json"), *folder.glob("*.py"), *inner}
    kind = "transformers" if "model_type" in (own := settings(folder)) else "timm"
    kind = "timm" if own.get("model_type") == "timm_wrapper" else kind
    kind = "sentence-transformers" if modules and model.task in (None, "sentence-similarity") else kind
    return Source(kind, folder, sorted(file for file in files if file.is_file()), repository=folder)


def sentence_modules(folder: Path) -> list[dict[str, Any]]:
    """A cross-encoder or a sparse one has such a list too, but gives no sentence embedding."""
    about, modules = (
        _document(folder / name) for name in ("config_sentence_transformers.json", "modules.json")
    )
    embeds = (
        not isinstance(about, dict) or about.get("model_type", "SentenceTransformer") == "SentenceTransformer"
    )
    return (
        [each for each in modules if isinstance(each, dict)] if embeds and isinstance(modules, list) else []
    )


def has_parts(source: Source, model: ModelSection) -> bool:
    if source.kind != "transformers" or not source.path:
        return False
    own = settings(source.path)
    generates = (
        model.task in _TASKS_IN_PARTS if model.task else _GENERATES.search(str(own.get("architectures")))
    )
    return bool(own.get("is_encoder_decoder") and generates)
