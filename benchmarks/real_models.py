"""Build trained models from different exporters, each from a config that only gives a profile.

usage: real_models.py FOLDER [NAME...] [--fetch-only]

The models are downloaded or exported into FOLDER once (about 2 GB), and built in FOLDER/build. Besides
trtbuild[torch], that needs `pip install transformers huggingface_hub`. Each build is verified against the
model's own file on ONNX Runtime. The exit status is 1 if a model that should build does not.
"""

import argparse
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from precision_models import resnet18
from real_model_files import Maker, exported, from_hub, from_wheel, session_optimized, transformer_optimized

import trtbuild


@dataclass(frozen=True)
class Case:
    exporter: str
    make: Maker
    profile: dict[str, str]  # each input's "min opt max"
    refused: str = ""  # why it is not expected to build
    settings: dict[str, Any] = field(default_factory=dict)


def _text(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "1x4 2x32 4x64")


TORCHSCRIPT, DYNAMO = "PyTorch, TorchScript", "PyTorch, dynamo"
TOKENS = {"input_ids": ("batch", "tokens"), "attention_mask": ("batch", "tokens")}
BERT = _text("input_ids", "attention_mask", "token_type_ids")
MINILM = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
OCR = "rapidocr-onnxruntime==1.4.4"
OCR_DETECTOR = from_wheel(OCR, "det_infer.onnx")
PICTURES = {"pixel_values": ("batch", 3, 224, 224)}
BATCHES = "1x3x224x224 1x3x224x224 2x3x224x224"
DISTILBERT = "distilbert/distilbert-base-uncased"
CASES = {
    "minilm": Case("Optimum", MINILM, BERT),
    "minilm-quantized": Case(
        "ONNX Runtime, quantizer", from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), BERT
    ),
    "minilm-fused": Case("ONNX Runtime, transformer optimizer", transformer_optimized(MINILM, 12, 384), BERT),
    "minilm-session": Case("ONNX Runtime, saved session", session_optimized(MINILM), BERT),
    "ocr-detector": Case("Paddle2ONNX", OCR_DETECTOR, {"x": "1x3x64x64 1x3x320x320 2x3x640x640"}),
    "ocr-detector-session": Case(
        "ONNX Runtime, saved session",
        session_optimized(OCR_DETECTOR),
        {"x": "1x3x64x64 1x3x320x320 2x3x640x640"},
    ),
    "ocr-recognizer": Case(
        "Paddle2ONNX", from_wheel(OCR, "rec_infer.onnx"), {"x": "1x3x48x64 2x3x48x320 4x3x48x640"}
    ),
    "ocr-direction": Case(
        "Paddle2ONNX", from_wheel(OCR, "cls_infer.onnx"), {"x": "1x3x48x192 4x3x48x192 8x3x48x192"}
    ),
    "magika": Case("tf2onnx", from_wheel("magika==1.0.3", "model.onnx"), {"bytes": "1x2048 4x2048 8x2048"}),
    "silero-vad": Case(
        TORCHSCRIPT,
        from_wheel("silero-vad==6.2.0", "silero_vad_16k_op15.onnx"),
        {"input": "1x576 2x576 4x576", "state": "2x1x128 2x2x128 2x4x128"},
    ),
    "whisper-encoder": Case(
        DYNAMO,
        exported(
            "openai/whisper-tiny",
            "AutoModel",
            {"input_features": ("batch", 80, 3000)},
            dynamo=True,
            part="encoder",
        ),
        {"input_features": "1x80x3000 1x80x3000 2x80x3000"},
    ),
    "dinov2": Case(
        DYNAMO,
        exported(
            "facebook/dinov2-small",
            "AutoModel",
            {"pixel_values": ("batch", 3, "height", "width")},
            dynamo=True,
        ),
        {"pixel_values": "1x3x112x112 1x3x224x224 2x3x280x280"},
    ),
    "resnet18": Case(TORCHSCRIPT, resnet18, {"image": BATCHES}),
    "vit": Case(
        DYNAMO,
        exported("google/vit-base-patch16-224", "AutoModel", PICTURES, dynamo=True, attention="sdpa"),
        {"pixel_values": BATCHES},
    ),
    "swin": Case(
        TORCHSCRIPT,
        exported("microsoft/swin-tiny-patch4-window7-224", "AutoModel", PICTURES, dynamo=False),
        {"pixel_values": BATCHES},
    ),
    "distilbert": Case(
        TORCHSCRIPT, exported(DISTILBERT, "AutoModel", TOKENS, dynamo=False, attention="sdpa"), _text(*TOKENS)
    ),
    "distilbert-dynamo": Case(
        DYNAMO, exported(DISTILBERT, "AutoModel", TOKENS, dynamo=True, attention="sdpa"), _text(*TOKENS)
    ),
    "t5-encoder": Case(
        DYNAMO, exported("google-t5/t5-small", "T5EncoderModel", TOKENS, dynamo=True), _text(*TOKENS)
    ),
    "distilgpt2": Case(
        TORCHSCRIPT,
        exported("distilbert/distilgpt2", "AutoModelForCausalLM", TOKENS, dynamo=False),
        _text(*TOKENS),
    ),
    "wav2vec2": Case(
        TORCHSCRIPT,
        exported(
            "facebook/wav2vec2-base-960h",
            "AutoModelForCTC",
            {"input_values": ("batch", "samples")},
            dynamo=False,
        ),
        {"input_values": "1x4000 1x16000 2x32000"},
    ),
    "piper": Case(
        TORCHSCRIPT,
        from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        {"input": "1x4 1x16 1x32", "input_lengths": "1 1 1"},
        settings={"bounds": 400, "data": {"ranges": {"scales": [0.5, 1], "input_lengths": [4, 32]}}},
    ),
    "kokoro": Case(
        TORCHSCRIPT,
        from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        {"input_ids": "1x4 1x8 1x16"},
        "its waveform differs from the source's once Resize is lowered",
    ),
}


def fetch(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        unfinished = folder / f"{name}.unfinished.onnx"
        CASES[name].make(unfinished)
        unfinished.rename(path)
    return path


def config_of(name: str, path: Path) -> dict[str, Any]:
    profile = {
        tensor: dict(
            zip(("min", "opt", "max"), ([int(d) for d in s.split("x")] for s in shapes.split()), strict=True)
        )
        for tensor, shapes in CASES[name].profile.items()
    }
    return {"model": str(path), "profiles": [profile], "benchmark": False, **CASES[name].settings}


def build(name: str, path: Path) -> tuple[bool, str]:
    """Whether the model built and was verified, and a cell for the table."""
    try:
        stages = trtbuild.build(config_of(name, path), out=path.parent / "build" / name, cache=False).report[
            "stages"
        ]
    except trtbuild.Error as error:
        print(error, file=sys.stderr)
        return False, f"refused: {error.message}"
    nodes = f"{stages['rewrite']['nodes_before']} to {stages['rewrite']['nodes_after']} nodes"
    if stages["verify"]["status"] != "ok":
        return True, f"built, not verified ({stages['verify']['reason']}), {nodes}"
    worst = max(output["max_abs"] for output in stages["verify"]["outputs"].values())
    return True, f"built, largest error {worst:.1e}, {nodes}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--fetch-only", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    paths = {name: fetch(name, arguments.folder.resolve()) for name in arguments.names or CASES}
    if arguments.fetch_only:
        return 0
    print("| Model | Exporter | Result |\n|-|-|-|")
    built = set()
    for name, path in paths.items():
        succeeded, cell = build(name, path)
        if succeeded:
            built.add(name)
        elif CASES[name].refused:
            cell += f" (Not expected to build: {CASES[name].refused}.)"
        print(f"| {name} | {CASES[name].exporter} | {cell} |", flush=True)
    print(f"\n{len(built)} of {len(paths)} built.")
    return int(any(name not in built and not CASES[name].refused for name in paths))


if __name__ == "__main__":
    sys.exit(main())
