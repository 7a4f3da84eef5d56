"""Detectors with a dynamic batch, in FP32 and FP16, against their own framework's detections.

usage: detectors.py FOLDER [NAME...]

Besides trtbuild[timm], that needs `pip install ultralytics`. DETR is trained, and takes uint8 frames of three
sizes. The others have seeded weights, and batch statistics from the pictures. The framework's best boxes are
the labels of an mAP. The graph that was built is run on the CPU with real rounding; no engine is run.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from real_model_files import from_wheel

import trtbuild
from trtbuild.cpu.rounding import runnable
from trtbuild.cpu.runtime import Feed, OnnxRunner
from trtbuild.scoring.metrics import mean_average_precision
from trtbuild.scoring.predictions import Boxes, boxes_in

PHOTOS = ("astronaut.png", "coffee.png", "motorcycle_left.png", "chelsea.png", "camera.png", "rocket.jpg")
SIDE, SUREST = 320, 30
FRAMES = ((480, 360), (640, 480), (1280, 960))
DETR = "facebook/detr-resnet-50"


@dataclass(frozen=True)
class Case:
    config: dict[str, Any]
    feeds: list[Feed]
    wanted: list[Boxes]
    read: Callable[[Feed], list[Boxes]]


def photos(folder: Path) -> list[Image.Image]:
    folder.mkdir(parents=True, exist_ok=True)
    for name in (name for name in PHOTOS if not (folder / name).exists()):
        from_wheel("scikit-image", f"/{name}")(folder / name)
    return [Image.open(folder / name).convert("RGB") for name in PHOTOS]


def squares(folder: Path) -> Any:
    pixels = np.stack([each.resize((SIDE, SIDE)) for each in photos(folder / "photos")])
    return torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 255


def seeded(
    path: Path, images: Any, wanted: list[Boxes], read: Callable[[Feed], list[Boxes]], **more: Any
) -> Case:
    sizes = {"batch": [1, 1, 2], "height": SIDE, "width": SIDE}
    data = {"path": str(path.with_name("photos")), "scale": 1 / 255}
    feeds = [{"images": pair.numpy()} for pair in images.split(2)]
    return Case({"model": str(path), "dims": sizes, "data": data, **more}, feeds, wanted, read)


def with_statistics(network: Any, run: Callable[[], Any]) -> None:
    """As initialized, a deep net gives every box the same score."""
    for layer in (each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        layer.momentum, layer.training = 1.0, True
        layer.weight.data.fill_(0.5)
        layer.bias.data.fill_(0.5)
    with torch.no_grad():
        run()
    network.eval()


def of_torchvision(maker: str, settings: dict[str, Any], folder: Path) -> Case:
    from torchvision.models import detection

    torch.manual_seed(0)
    network = getattr(detection, maker)(weights=None, weights_backbone=None, num_classes=5, **settings).eval()
    images, path = squares(folder), folder / f"{maker}.onnx"
    with_statistics(network, lambda: network(images))
    with torch.no_grad():
        found = network(images)
    torch.onnx.export(
        network,
        (images[:1],),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["images"],
        output_names=list(found[0]),
    )

    def read(outputs: Feed) -> list[Boxes]:
        counts = enumerate(outputs["boxes_count"].ravel())
        return [
            Boxes(*(outputs[x][row, :count] for x in ("boxes", "labels", "scores"))) for row, count in counts
        ]

    return seeded(
        path,
        images,
        [Boxes(*(each[x].numpy() for x in ("boxes", "labels", "scores"))) for each in found],
        read,
    )


def of_yolo(with_nms: bool, folder: Path) -> Case:
    from ultralytics import YOLO

    torch.manual_seed(0)
    model, images = YOLO("yolov8n.yaml"), squares(folder)
    with_statistics(model.model.eval(), lambda: model.model(images))
    limits = {"conf": 0.0002, "iou": 0.45, "max_det": 100}
    rows = [each.boxes.data.numpy() for each in model.predict(images, verbose=False, **limits)]
    model.model.pt_path = str(folder / f"yolo{'-nms' * with_nms}.pt")
    path = Path(
        model.export(format="onnx", nms=with_nms, dynamic=True, batch=2, imgsz=SIDE, simplify=False, **limits)
    )

    def of_rows(each: Any) -> Boxes:
        return Boxes(each[:, :4].clip(0, SIDE), each[:, 5].astype(int), each[:, 4])

    def read(outputs: Feed) -> list[Boxes]:
        if with_nms:
            return list(map(of_rows, outputs["output0"]))
        return [Boxes(x.corners.clip(0, SIDE), x.classes, x.scores) for x in boxes_in(outputs, None)]

    decoding = (
        {} if with_nms else {"postprocess": {"detections": {"head": "yolov8", "score": limits["conf"]}}}
    )
    return seeded(path, images, list(map(of_rows, rows)), read, **decoding)


def of_detr(folder: Path) -> Case:
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor, network = (
        AutoImageProcessor.from_pretrained(DETR),
        AutoModelForObjectDetection.from_pretrained(DETR),
    )
    pictures, feeds, wanted = photos(folder / "photos"), [], []
    for index, size in enumerate(FRAMES):
        pair = [ImageOps.fit(picture, size) for picture in pictures[2 * index : 2 * index + 2]]
        with torch.no_grad():
            outputs = network(**processor(pair, return_tensors="pt"))
        feeds.append({"pixel_values": np.stack(pair)})
        for each in processor.post_process_object_detection(outputs, 0.5, [size[::-1]] * 2):
            corners = each["boxes"].numpy().clip(0, size * 2)
            wanted.append(Boxes(corners, each["labels"].numpy(), each["scores"].numpy()))
    widths, heights = zip(*FRAMES, strict=True)
    config = {
        "model": f"hf://{DETR}",
        "dims": {"batch": [1, 1, 2], "height": heights, "width": widths},
        "preprocess": True,
        "postprocess": {"detections": {"head": "detr", "score": 0.3}},
        "data": str(folder / "photos"),
        "verify": {"extra_sizes": 0},
    }
    return Case(config, feeds, wanted, lambda outputs: boxes_in(outputs, None))


CASES: dict[str, Callable[[Path], Case]] = {
    "yolo": partial(of_yolo, False),
    "yolo-nms": partial(of_yolo, True),
    "ssdlite": partial(of_torchvision, "ssdlite320_mobilenet_v3_large", {}),
    "retinanet": partial(
        of_torchvision, "retinanet_resnet50_fpn", {"min_size": SIDE, "max_size": SIDE, "score_thresh": 0.005}
    ),
    "faster-rcnn": partial(of_torchvision, "fasterrcnn_mobilenet_v3_large_320_fpn", {}),
    "detr": of_detr,
}


def judged(case: Case, precision: str, out: Path) -> str:
    try:
        result = trtbuild.build(case.config | {"precision": precision}, out=out, until="engine")
    except trtbuild.Error as error:
        return f"FAILED: {error.message} {' '.join(error.details)}"
    with tempfile.TemporaryDirectory() as work, OnnxRunner(runnable(result.onnx, Path(work))) as runner:
        got = [boxes for feed in case.feeds for boxes in case.read(runner(feed))]
    least = np.sort(np.concatenate([each.scores for each in case.wanted]))[-SUREST:][0]
    labels = [
        Boxes(*(x[each.scores >= least] for x in (each.corners, each.classes, each.scores)))
        for each in case.wanted
    ]
    count = sum(len(each.scores) for each in labels)
    verified = result.report["stages"]["verify"]["summary"]
    return f"mAP {mean_average_precision(labels, got):.3f} on {count} boxes; {verified}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(CASES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    for name in arguments.names or CASES:
        case = CASES[name](folder := arguments.folder.resolve())
        for precision in ("fp32", "fp16"):
            print(
                f"{name} {precision}: {judged(case, precision, folder / f'{name}-{precision}')}", flush=True
            )


if __name__ == "__main__":
    main()
