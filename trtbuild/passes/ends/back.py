"""`postprocess`: the graph gives boxes or classes, in place of the model's own outputs."""

import numpy as np

from trtbuild.around import ends, heads
from trtbuild.around.class_names import class_names
from trtbuild.config.around import DetectionsSection, PostprocessSection
from trtbuild.errors import ConfigError, suggest
from trtbuild.graph import Builder, Tensor, Variable
from trtbuild.passes.ends import resampling
from trtbuild.passes.ends.framing import channels_first
from trtbuild.passes.ends.front import frame_sides
from trtbuild.profiles import match_name
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.suppression import suppress
from trtbuild.rewrite.terms import FLOAT, INT32, INT64, Term
from trtbuild.text import dims

NAME = "postprocess"


def add_back(context: Context) -> None:
    asked, model = context.config.postprocess, context.model
    if not (asked and asked.changes_outputs):
        return
    if "bounded" in context.notes:
        raise ConfigError(
            "`postprocess` decodes a model's raw outputs, and this one already selects among its own.",
            "Remove `postprocess`, or end the model before its own selection with model.outputs.",
            key=(NAME,),
        )
    decoder = _Decoder(context, asked)
    results = decoder.detections(asked.detections) if asked.detections else decoder.classes()
    for y in [y for node in model.graph.nodes for y in node.outputs if y.name in results]:
        y.name = model.fresh_name(y.name)
    back = decoder.described()
    model.graph.outputs = [Variable(name, x.dtype) for name, x in results.items()]
    for y, x in zip(model.graph.outputs, results.values(), strict=True):
        assert isinstance(y, Variable)
        decoder.edit.define(y, "Identity", x.tensor)
    model.names |= results.keys()
    ends.note_back(model, back)
    context.changed(back.heads, f"they are decoded into {', '.join(results)}", correction=True)


class _Decoder:
    def __init__(self, context: Context, asked: PostprocessSection) -> None:
        self.context, self.asked, top = context, asked, context.model.graph
        self.edit, self.front = Builder(context.model, top, NAME), ends.front_of(context.model)
        self.outputs = {y.name: y for y in top.outputs}
        self.shapes = {name: context.shapes.shape(y) for name, y in self.outputs.items()}
        pictures = [x for x in top.inputs if ends.picture_layout(tuple(x.shape or ()))]
        self.picture = pictures[0] if pictures and not self.front else None
        own_layout = ends.picture_layout(tuple(self.picture.shape or ())) if self.picture else None
        self.layout: ends.Layout = self.front.layout if self.front else own_layout or "nchw"
        self.read: list[Tensor] = []  # the scores, and then the boxes
        self.class_axis, self.class_count = -1, asked.detections.classes if asked.detections else None

    def described(self) -> ends.Back:
        names, picture = [y.name for y in self.outputs.values()], self.picture and self.picture.name
        scores, boxes = self.read[0].name, self.read[-1].name
        return ends.Back(names, scores, boxes, self.class_axis, self.class_count, picture, self.layout)

    def _term(self, tensor: Tensor) -> Term:
        dtype = self.context.shapes.dtype(tensor)
        return Term(self.edit, tensor, FLOAT if dtype is None else dtype)

    def _head(self, name: str) -> Term:
        self.read.append(self.outputs[name])
        return self._term(self.outputs[name]).to(FLOAT)

    def classes(self) -> dict[str, Term]:
        name = self._chosen_output()
        x, shape = self._head(name), self.shapes[name] or ()
        is_a_column = len(shape) > 2 and set(shape[2:]) == {1}
        self.class_axis = 1 if is_a_column or (len(shape) > 3 and self.layout == "nchw") else -1
        if self.asked.argmax and shape:
            return {ends.CLASSES: x.op("ArgMax", axis=self.class_axis, keepdims=0, gives=INT64).to(INT32)}
        count = self.context.shapes.bounds(shape[self.class_axis])[0] if shape else 0
        if count < (self.asked.top_k or 1) or (self.class_axis == 1 and not is_a_column):
            raise ConfigError(
                f"The output '{name}' is {dims(shape)}, not rows of {self.asked.top_k} or more scores.",
                "Lower `top_k`, or use `argmax: true` for a map of classes.",
                key=(NAME, "top_k"),
            )
        scores, best = _top(x.op("Flatten", axis=1) if is_a_column else x, self.asked.top_k or 1)
        return {ends.TOP_SCORES: scores, ends.TOP_CLASSES: best.to(INT32)}

    def _chosen_output(self) -> str:
        if (name := self.asked.output) is None and len(self.outputs) == 1:
            return next(iter(self.outputs))
        if match := match_name(name or "logits", self.outputs):
            return match
        message = f"The model has no output named '{name}'." if name else "The model has several outputs."
        raise ConfigError(
            message, f"Set postprocess.output. {suggest(name or '', self.outputs)}", key=(NAME,)
        )

    def detections(self, asked: DetectionsSection) -> dict[str, Term]:
        box_name, score_name = heads.find_outputs(asked, self.shapes)
        form = heads.form_of(asked, box_name == score_name)
        table, boxes = self._head(score_name), self._head(box_name)
        shape = self.shapes[score_name] or ()
        if box_name == score_name:
            table = table.transpose(0, 2, 1) if form.boxes_last else table
            boxes, table = table.slice(2, 0, 4), table.slice(2, 4)
            self.class_count = self.class_count or self._classes_beside_extras()
        elif len(self.shapes[box_name] or ()) == 4:
            boxes = boxes.squeeze(2)
        boxes, (scores, classes) = self._corners(boxes, form), self._best_class(table, form)
        if (fewest := self.context.shapes.bounds(shape[2 if form.boxes_last else 1])[0]) < asked.max:
            boxes, classes = boxes.pad(3, 1, 0, asked.max - fewest), classes.pad(2, 1, 0, asked.max - fewest)
            scores = scores.pad(2, 1, 0, asked.max - fewest, -np.inf)
        order, count = _chosen(boxes, scores, classes, asked, form.needs_nms)
        is_valid = count.like(np.arange(asked.max)) < count
        sides = order.unsqueeze(2).op("Expand", [1, 1, 4])
        found = self._in_the_frame(boxes.op("GatherElements", sides, axis=1)).where(is_valid.unsqueeze(2), 0)
        scores, classes = (
            x.op("GatherElements", order, axis=1).where(is_valid, 0) for x in (scores, classes)
        )
        return dict(zip(ends.DETECTIONS, (count.to(INT32), found, scores, classes), strict=True))

    def _classes_beside_extras(self) -> int | None:
        """A head for masks, points or angles has further numbers after its classes."""
        metadata = {entry.key: entry.value for entry in self.context.model.header.metadata_props}
        has_extras = metadata.get("task") in ("segment", "pose", "obb")
        return (len(class_names(self.context.model)) or None) if has_extras else None

    def _corners(self, boxes: Term, form: heads.Form) -> Term:
        if form.box_format == "cxcywh":
            centres, halves = boxes.slice(2, 0, 2), boxes.slice(2, 2, 4) / 2
            boxes = (centres - halves).op("Concat", centres + halves, axis=2)
        boxes = boxes.take([1, 0, 3, 2], 2) if form.box_format == "yxyx" else boxes
        return boxes * _for_each_side(self._model_sides()) if form.normalized else boxes

    def _model_sides(self) -> list[Term]:
        if self.front and self.front.size:
            return [Term(self.edit, self.edit.const(side, INT64), INT64) for side in self.front.size]
        if self.front:
            return self._frame_sides()
        if self.picture is None:
            raise ConfigError(
                "The boxes are shares of a picture's size, and no input of the model is a picture.",
                "Set `normalized: false` under postprocess.detections, to get them as they are.",
                key=(NAME, "detections"),
            )
        return [self._term(self.picture).dims(axis) for axis in channels_first((0, 1, 2, 3), self.layout)[2:]]

    def _frame_sides(self) -> list[Term]:
        assert self.front and self.context.config.preprocess
        frame = next(x for x in self.context.model.graph.inputs if x.name == self.front.input)
        return frame_sides(self._term(frame), self.context.config.preprocess)

    def _best_class(self, table: Term, form: heads.Form) -> tuple[Term, Term]:
        if form.scoring == "chosen":
            return table.take(0, 2), table.take(1, 2).to(INT32)
        if form.scoring == "objectness":
            table = table.slice(2, 0, 1) * table.slice(2, 1)
        elif form.scoring == "softmax":
            table = table.op("Softmax", axis=2).slice(2, 0, -1)
        elif form.scoring == "sigmoid":
            table = table.op("Sigmoid")
        table = table.slice(2, 0, self.class_count) if self.class_count else table
        return table.reduce("Max", [2]), table.op("ArgMax", axis=2, keepdims=0, gives=INT64).to(INT32)

    def _in_the_frame(self, boxes: Term) -> Term:
        asked = self.context.config.preprocess
        if not (asked and self.front):
            return boxes
        frame = self._frame_sides()
        lengths = _for_each_side(frame)
        if size := self.front.size:
            places = resampling.placement(asked, frame, (size[0], size[1]))
            boxes = boxes - _for_each_side([placed.offset for placed in places])
            boxes = boxes * lengths / _for_each_side([placed.resized for placed in places])
        return boxes.at_least(0).at_most(lengths)


def _for_each_side(down_and_across: list[Term]) -> Term:
    y, x = (each.unsqueeze(0) for each in down_and_across)
    return x.op("Concat", y, x, y, axis=0).to(FLOAT)


def _top(scores: Term, count: int) -> tuple[Term, Term]:
    values, places = scores.builder.node("TopK", [scores.tensor, [count]], 2, axis=-1).outputs
    return Term(scores.builder, values, scores.dtype), Term(scores.builder, places, INT64)


def _chosen(
    boxes: Term, scores: Term, classes: Term, asked: DetectionsSection, suppresses: bool
) -> tuple[Term, Term]:
    """The places of the boxes to return, and for each frame how many there are."""
    alive = scores > asked.score
    if not suppresses:
        count = alive.to(INT32).reduce("Sum", [1], keep=True).to(INT64).at_most(asked.max)
        return _top(scores.where(alive, -np.inf), asked.max)[1], count
    limit = Term(scores.builder, scores.builder.const(asked.max, INT64), INT64)
    order, count = suppress(
        boxes, scores.unsqueeze(1), alive.unsqueeze(1), scores.like(asked.iou), limit, asked.max, classes
    )
    return order.squeeze(1), count
