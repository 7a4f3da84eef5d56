"""Build trained Hugging Face models from a config of two lines, in FP32 and FP16.

usage: hugging_face.py FOLDER [NAME...]

It needs trtbuild[hf], and trtbuild[timm] for timm's model. Each build is verified against the model's own
library, and a generator's also against its `generate`. No engine is run. The exit status is 1 if one fails.
"""

import argparse
import sys
import time
from pathlib import Path

import trtbuild

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ner": "dslim/bert-base-NER",
    "vit": "google/vit-base-patch16-224",
    "dinov2": "facebook/dinov2-small",
    "resnet18": "timm/resnet18.a1_in1k",
    "detr": "facebook/detr-resnet-50",
    "wav2vec2": "facebook/wav2vec2-base-960h",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
    "t5": "google-t5/t5-small",
    "whisper": "openai/whisper-tiny",
}


def described(result: trtbuild.Result) -> str:
    stages = result.report["stages"]
    fused = stages["engine"].get("plan", {}).get("fused_attention")
    parts = [
        stages["verify"]["summary"],
        "sizes proved" if stages["shapes"]["proved"] else "sizes not proved",
        f"{fused} fused attentions" if fused else "",
    ]
    return "; ".join(filter(None, parts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(MODELS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    failed = False
    for name in arguments.names or MODELS:
        for precision in ("fp32", "fp16"):
            config, started = {"model": f"hf://{MODELS[name]}", "precision": precision}, time.monotonic()
            try:
                result = trtbuild.build(config, out=arguments.folder / f"{name}-{precision}", until="engine")
                rows = {part: described(each) for part, each in (result.parts or {"": result}).items()}
            except trtbuild.Error as error:
                rows, failed = {"": f"FAILED: {error.message} {' '.join(error.details)}"}, True
            for part, row in rows.items():
                print(f"{name} {part} {precision} ({time.monotonic() - started:.0f} s): {row}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
