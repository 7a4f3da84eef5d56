"""nvinfer's config. It scales each frame to `infer-dims`, and sends floats: factor * (pixel - offset)."""

from typing import Literal

from trtbuild import folder, records
from trtbuild.around import ends
from trtbuild.config import Config
from trtbuild.errors import ModelError
from trtbuild.graph import Model
from trtbuild.profiles import Profile
from trtbuild.serving import labels

HEADER = "# Written by `trtbuild deepstream`, which replaces this file for as long as this line is here."
LIBRARY = "libparse_detections.so"
Kind = Literal["detector", "classifier", "other"]
Settings = dict[str, object]
_NETWORK_TYPES = {"detector": 0, "classifier": 1, "other": 100}
_MODES = {"fp32": 0, "int8": 1}  # any other is 2
_NO_CLUSTERING = 4
_MOST_CLASSES = 1000  # where nothing tells


def kind_of(report: records.Report, model: Model) -> Kind:
    """nvinfer's own classifier reads probabilities, so logits are left to the application."""
    outputs = report["outputs"]
    if [y["name"] for y in outputs] == list(ends.DETECTIONS):
        return "detector"
    maker = model.graph.outputs[0].producer
    while maker and maker.is_op("Cast", "Identity"):
        maker = maker.inputs[0].producer
    is_one_row = len(outputs) == 1 and len(outputs[0]["shape"] or ()) == 2
    return "classifier" if is_one_row and maker and maker.is_op("Softmax", "Sigmoid") else "other"


def render(
    report: records.Report, asked: Config, model: Model, names: list[str], has_engine: bool
) -> tuple[str, list[str]]:
    """The text, and warnings."""
    kind, (feeding, warnings) = kind_of(report, model), _feeding(report, asked, model)
    precision = records.found(report, records.Precision)
    chosen: Settings = {
        "gpu-id": 0,
        "gie-unique-id": 1,
        "process-mode": 1,
        **({"model-engine-file": folder.ENGINE} if has_engine else {"onnx-file": folder.ONNX}),
        **({"labelfile-path": labels.FILE} if names else {}),
        "network-mode": _MODES.get(precision["precision"] if precision else "fp32", 2),
        **feeding,
        "network-type": _NETWORK_TYPES[kind],
    }
    groups = {"property": chosen}
    if kind == "detector" and asked.postprocess and (detections := asked.postprocess.detections):
        back = ends.back_of(model)
        chosen["num-detected-classes"] = len(names) or (back and back.classes) or _MOST_CLASSES
        chosen["output-blob-names"] = ";".join(ends.DETECTIONS)
        chosen |= {"parse-bbox-func-name": "NvDsInferParseDetections", "custom-lib-path": LIBRARY}
        chosen["cluster-mode"] = _NO_CLUSTERING
        groups["class-attrs-all"] = {"pre-cluster-threshold": detections.score, "topk": detections.max}
    elif kind == "other":
        chosen["output-tensor-meta"] = 1
        warnings.append(
            "nvinfer cannot read these outputs, and attaches them to each frame as tensors. For boxes, "
            "build with postprocess.detections."
        )
    lines = [HEADER]
    for title, group in groups.items():
        lines += ["", f"[{title}]", *(f"{key}={value}" for key, value in group.items())]
    return "\n".join(lines) + "\n", warnings


def _feeding(report: records.Report, asked: Config, model: Model) -> tuple[Settings, list[str]]:
    inputs, front, warnings = report["inputs"], asked.preprocess, []
    span = Profile.from_json(report["profiles"][0]).shapes[inputs[0]["name"]] if len(inputs) == 1 else None
    layout = (
        front.frame.layout if front else asked.data.layout or ends.picture_layout(span.opt if span else ())
    )
    channels = span.opt[1 if layout == "nchw" else -1] if span and len(span.opt) == 4 else None
    if not (span and layout and channels in ends.CHANNELS and (front or "float" in inputs[0]["dtype"])):
        raise ModelError(
            "nvinfer feeds one input, float pictures with 1 or 3 channels, and this build takes others.",
            "Freeze further inputs in `constants`, or add `preprocess`.",
        )
    mean, scale = ([0.0], [1.0]) if front else (asked.data.mean, asked.data.scale)
    if len(set(scale)) > 1:
        raise ModelError(
            "nvinfer has one scale for all channels, and data.scale has one for each.",
            "Move `mean` and `scale` from `data` to `preprocess`, which puts them into the engine.",
        )
    if not front and (mean, scale) == ([0.0], [1.0]):
        warnings.append(
            "The config does not say how pixels are scaled, so the model gets 0 to 255. See `preprocess`."
        )
    keeps_ratio = int(bool(front and front.fit != "stretch"))
    order = front.frame.channel_order if front else asked.data.channel_order
    return {
        "batch-size": span.opt[0],
        "infer-dims": ";".join(map(str, (channels, *ends.sides(span.opt, layout)))),
        "network-input-order": int(layout == "nhwc"),
        "model-color-format": 2 if channels == 1 else int(order == "bgr"),
        "net-scale-factor": scale[0],
        "offsets": ";".join(f"{offset:g}" for offset in mean * (channels // len(mean))),
        "maintain-aspect-ratio": keeps_ratio,
        "symmetric-padding": keeps_ratio,
        "scaling-filter": 1,
    }, warnings
