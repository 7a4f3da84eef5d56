"""Where the model begins and ends inside a graph that also has a front or a back."""

from dataclasses import asdict, dataclass
from typing import Literal

from trtbuild import graph
from trtbuild.graph import Model, Tensor, Variable
from trtbuild.shapes import notes

DETECTIONS = ("num_dets", "det_boxes", "det_scores", "det_classes")
TOP_SCORES, TOP_CLASSES, CLASSES = "top_scores", "top_classes", "classes"
OURS = (*DETECTIONS, TOP_SCORES, TOP_CLASSES, CLASSES)
Layout = Literal["nchw", "nhwc"]
CHANNELS = (1, 3)
_FRONT, _BACK = "trtbuild.front", "trtbuild.back"


@dataclass(frozen=True)
class Front:
    """`result` is the tensor that the model reads. `size` is None if that has the frame's size."""

    input: str
    result: str
    layout: Layout
    channels: int
    size: list[int] | None


@dataclass(frozen=True)
class Back:
    """`heads` are the model's own outputs. Without a front, `picture` is the input that boxes refer to."""

    heads: list[str]
    scores: str
    boxes: str = ""
    class_axis: int = -1
    classes: int | None = None
    picture: str | None = None
    layout: Layout = "nchw"


def front_of(model: Model) -> Front | None:
    return Front(**record) if (record := notes.read(model, _FRONT)) else None


def back_of(model: Model) -> Back | None:
    return Back(**record) if (record := notes.read(model, _BACK)) else None


def note_front(model: Model, front: Front | None) -> None:
    notes.write(model, _FRONT, front and asdict(front))


def note_back(model: Model, back: Back | None) -> None:
    notes.write(model, _BACK, back and asdict(back))


def picture_layout(shape: tuple[object, ...]) -> Layout | None:
    if len(shape) != 4 or (shape[1] not in CHANNELS and shape[3] not in CHANNELS):
        return None
    return "nchw" if shape[1] in CHANNELS else "nhwc"


def sides(shape: tuple[int, ...], layout: Layout) -> tuple[int, int]:
    """The height and width of a batch of pictures."""
    return (shape[2], shape[3]) if layout == "nchw" else (shape[1], shape[2])


def _named(model: Model, names: list[str]) -> list[Tensor]:
    made = {
        x.name: x for x in (*model.graph.inputs, *(y for node in model.graph.nodes for y in node.outputs))
    }
    known = {x.name: x for x in graph.all_constants(model.graph)} | made
    return [known[name] for name in names]


def remove_back(model: Model) -> Back | None:
    if back := back_of(model):
        model.graph.outputs = _named(model, back.heads)
        note_back(model, None)
        graph.tidy(model)
    return back


def _make_input(model: Model, tensor: Tensor) -> None:
    if isinstance(tensor, Variable) and (maker := tensor.producer):
        maker.outputs[maker.outputs.index(tensor)] = Variable(model.fresh_name(tensor.name))
        model.graph.inputs.append(tensor)


def remove_front(model: Model) -> None:
    if front := front_of(model):
        frame, result = _named(model, [front.input, front.result])
        _make_input(model, result)
        model.graph.inputs = [x for x in model.graph.inputs if x is not frame]
        result.name = front.input
        note_front(model, None)
        graph.tidy(model)


def keep_only_front(model: Model, front: Front) -> None:
    model.graph.outputs = _named(model, [front.result])
    graph.tidy(model)


def keep_only_back(model: Model, back: Back) -> None:
    """It still takes the graph's inputs, for their sizes."""
    for head in _named(model, back.heads):
        _make_input(model, head)
    graph.tidy(model)
