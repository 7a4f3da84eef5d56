"""Kernels and bytes moved, for each trained model by three routes: ours, the untouched file, and onnxslim's.

usage: plans.py FOLDER [NAME...] [--precision fp32|fp16]

In FP16 the other two routes go through ONNX Runtime's float16 converter. All three are built by TensorRT-RTX
with the
same profile, and counted by the same reader. Only ours is verified. FOLDER is that of real_models.py.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
from precision_models import pages
from real_models import CASES, config_of, fetch

import trtbuild
from trtbuild import child, engine, graph
from trtbuild.config.engine import EngineSection
from trtbuild.engine.build.building import BuildOrder, attempt
from trtbuild.engine.build.settings import Settings
from trtbuild.engine.plan.describing import describe
from trtbuild.profiles import Profile

Plan = dict[str, Any] | None
MODELS = """minilm distilbert distilbert-dynamo t5-encoder distilgpt2 vit whisper-encoder swin resnet18
ocr-detector ocr-recognizer magika"""


def slimmed(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnxslim

    return onnxslim.slim(model)


def halved(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    return converted.model


def theirs(name: str, path: Path, precision: str, *, slim: bool) -> Plan:
    """None if a step fails, or TensorRT does. Sizes come from the FP32 graph, by node name."""
    profiles = [Profile.from_json(profile) for profile in config_of(name, path)["profiles"]]
    with tempfile.TemporaryDirectory() as scratch, child.scope():
        try:
            if slim:
                onnx.save(slimmed(onnx.load(path)), path := Path(scratch, "slim.onnx"))
            changed = path
            if precision == "fp16":
                onnx.save(halved(onnx.load(path)), changed := Path(scratch, "half.onnx"))
            order = BuildOrder(changed, profiles, Settings(), lists_layers=True)
            built = engine.select(EngineSection(), must_build=True).worker.call(attempt, order, timeout=600)
        except Exception as error:  # a peer may fail in any way
            print(f"{name}: {error}", file=sys.stderr)
            return None
        if not built.size or isinstance(built.listing, str):
            print(f"{name}: {(built.complaints or built.errors)[:1]}"[:300], file=sys.stderr)
            return None
        return dict(describe(built.listing, graph.load(path), profiles, built.size))


def judged_config(name: str, path: Path) -> dict[str, Any]:
    """In noise a text detector finds nothing, and FP16 cannot be judged on outputs that are all but zero."""
    if name != "ocr-detector":
        return config_of(name, path)
    if not (folder := path.parent / "pages").exists():
        pages(folder)
    return config_of(name, path) | {"data": {"path": str(folder), "mean": 127.5, "scale": 1 / 127.5}}


def ours(name: str, path: Path, precision: str) -> Plan:
    config = judged_config(name, path) | {"precision": precision}
    try:
        result = trtbuild.build(config, out=path.parent / "build" / f"{name}-{precision}", cache=False)
    except trtbuild.Error as error:
        print(f"{name}: {error}", file=sys.stderr)
        return None
    return result.report["stages"]["engine"].get("plan")


def figures(plan: dict[str, Any]) -> tuple[int, int]:
    """Its kernels, and the bytes of those whose sizes are known."""
    return plan["kernels"], sum(layer["bytes_moved"] or 0 for layer in plan["layers"])


def cell(plan: Plan) -> str:
    if plan is None:
        return "fails"
    moved = "over " * ("bytes_moved" not in plan) + f"{figures(plan)[1] / 1e6:,.1f}"
    return f"{plan['kernels']}, {moved}" + (
        f" ({plan['fused_attention']})" if plan["fused_attention"] else ""
    )


def ratio(plan: Plan, others: list[Plan], figure: int) -> str:
    best = min((figures(other)[figure] for other in others if other), default=0)
    return f"{figures(plan)[figure] / best:.2f}" if plan and best else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--precision", choices=["fp32", "fp16"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(
        "Kernels, MB moved, and in brackets fused attentions. The ratios are ours to the better other"
        " route.\n"
    )
    print("| Model | Precision | Ours | Untouched | onnxslim | Kernels | Bytes |\n|-|-|-|-|-|-|-|")
    failed = False
    for name in arguments.names or MODELS.split():
        path = fetch(name, arguments.folder.resolve())
        for precision in [arguments.precision] if arguments.precision else ["fp32", "fp16"]:
            plan = ours(name, path, precision)
            others = [theirs(name, path, precision, slim=slim) for slim in (False, True)]
            ratios = (ratio(plan, others, figure) for figure in (0, 1))
            print(
                "|",
                " | ".join([name, precision.upper(), *map(cell, (plan, *others)), *ratios]),
                "|",
                flush=True,
            )
            failed |= plan is None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
