"""Tell a detector by its outputs, and write the section that decodes them."""

from trtbuild import shapes
from trtbuild.around import ends, heads
from trtbuild.config.around import Head
from trtbuild.graph import Model, Tensor
from trtbuild.ops import COPIERS
from trtbuild.profiles import Profile, Range


def detector_head(model: Model, profile: Profile) -> Head | None:
    usual = profile.at("opt").shapes
    pictures = [(shape, layout) for shape in usual.values() if (layout := ends.picture_layout(shape))]
    if len(pictures) != 1:
        return None
    analysis = shapes.infer(model, [Profile({name: Range(x, x, x) for name, x in usual.items()})])
    outputs = {y.name: analysis.static(y) for y in model.graph.outputs}
    known = {name: shape for name, shape in outputs.items() if shape is not None}
    if len(known) < len(outputs):
        return None
    return heads.recognized(known, ends.sides(*pictures[0]), _joins_scores(model.graph.outputs[0]))


def _joins_scores(tensor: Tensor) -> bool:
    """Whether it is a Concat of which one part comes from a Sigmoid, or from a TopK."""
    maker = _behind_moves(tensor).producer
    parts = [_behind_moves(x).producer for x in maker.inputs] if maker and maker.is_op("Concat") else []
    return any(part and part.is_op("Sigmoid", "TopK") for part in parts)


def _behind_moves(tensor: Tensor) -> Tensor:
    while tensor.producer and tensor.producer.op in COPIERS:
        tensor = tensor.producer.inputs[0]
    return tensor


def section(head: Head) -> list[str]:
    is_yolo = head.startswith("yolo")
    settings = "score: 0.25, iou: 0.45" if head in ("yolov5", "yolov8", "boxes_scores") else "score: 0.5"
    normalizing = "mean: [123.675, 116.28, 103.53], scale: [0.01712, 0.01751, 0.01743]"
    usual = "fit: letterbox, scale: 0.003921569" if is_yolo else normalizing
    return [
        f"# The outputs are those of a {head} head. Remove `postprocess` to get them as they are.",
        "postprocess:",
        f"  detections: {{head: {head}, {settings}, max: 100}}",
        "# To send camera frames, add this, and make the profile size the frames, as in 1x720x1280x3:",
        f"# preprocess: {{frame: {{channel_order: bgr}}, resize: [640, 640], {usual}}}",
    ]
