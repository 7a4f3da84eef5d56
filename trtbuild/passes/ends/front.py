"""`preprocess`: the graph takes frames, and makes the model's input from them."""

from dataclasses import replace

import numpy as np

from trtbuild.around import ends
from trtbuild.config.around import PreprocessSection
from trtbuild.graph import Builder, Variable
from trtbuild.passes.ends import resampling
from trtbuild.passes.ends.framing import Framing, channels_first, in_layout
from trtbuild.profiles import CORNERS, Range
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.terms import FLOAT, Term
from trtbuild.shapes import guards, notes

NAME = "preprocess"


def add_front(context: Context, framed: Framing) -> None:
    asked, model = context.config.preprocess, context.model
    assert asked
    inner = next(x for x in model.graph.inputs if x.name == framed.name)
    frame = Variable(inner.name, np.dtype(asked.frame.dtype), _frame_shape(context, inner, framed, asked))
    model.graph.inputs[model.graph.inputs.index(inner)] = frame
    inner.name = model.fresh_name(NAME)
    edit = Builder(model, model.graph, NAME)
    assert frame.dtype is not None and inner.dtype is not None
    x = _normalized(_fitted(Term(edit, frame, frame.dtype), framed, asked), framed, asked)
    x = x.transpose(*in_layout((0, 1, 2, 3), framed.layout))
    x = x if "float" in inner.dtype.name else x.op("Round")
    edit.define(inner, "Identity", x.to(inner.dtype).tensor)
    spans = [Range(*(in_layout(span.at(c), asked.frame.layout) for c in CORNERS)) for span in framed.frames]
    context.profiles = [
        replace(profile, shapes=profile.shapes | {frame.name: span})
        for profile, span in zip(context.profiles, spans, strict=True)
    ]
    axes = channels_first((0, 1, 2, 3), framed.layout)
    kept = (axes[0], None, *((None, None) if framed.size else axes[2:]))
    guards.move_axes(model, frame.name, in_layout(kept, asked.frame.layout))
    notes.write(model, notes.FIXED_AXES, {})
    notes.add(model, notes.WIDE_NODES, NAME)
    size = list(framed.size) if framed.size else None
    ends.note_front(model, ends.Front(frame.name, inner.name, framed.layout, framed.channels, size))
    fitting = f", and fitted to {size[0]}x{size[1]} by {asked.fit}" if size else ""
    context.changed(
        [frame.name], f"it takes {frame.dtype} frames, which are normalized{fitting}", correction=True
    )


def _frame_shape(
    context: Context, inner: Variable, framed: Framing, asked: PreprocessSection
) -> list[int | str | None]:
    batch, _, *sides = channels_first(tuple(inner.shape or ()), framed.layout)
    taken = {dim for x in context.model.graph.inputs if x is not inner for dim in x.shape or ()}
    for axis, name in ((2, "height"), (3, "width")) if framed.size else ():
        sizes = {span.at(corner)[axis] for span in framed.frames for corner in CORNERS}
        sides[axis - 2] = min(sizes) if len(sizes) == 1 else f"frame_{name}" if name in taken else name
    return list(in_layout((batch, framed.frames[0].opt[1], *sides), asked.frame.layout))


def frame_sides(frame: Term, asked: PreprocessSection) -> list[Term]:
    return [frame.dims(axis) for axis in channels_first((0, 1, 2, 3), asked.frame.layout)[2:]]


def _fitted(frame: Term, framed: Framing, asked: PreprocessSection) -> Term:
    x = frame.to(FLOAT).transpose(*channels_first((0, 1, 2, 3), asked.frame.layout))
    sizes = {span.at(corner)[2:] for span in framed.frames for corner in CORNERS}
    if framed.size is None or (sizes == {framed.size} and not asked.crop_from):
        return x
    return resampling.resampled(x, resampling.placement(asked, frame_sides(frame, asked), framed.size), asked)


def _normalized(x: Term, framed: Framing, asked: PreprocessSection) -> Term:
    given = framed.frames[0].opt[1]
    order = [0] * framed.channels if given == 1 else [0, 1, 2]
    order = order if asked.channel_order == asked.frame.channel_order else order[::-1]
    x = x if order == list(range(given)) else x.take(order, 1)
    mean, scale = (np.reshape(numbers, (-1, 1, 1)) for numbers in (asked.mean, asked.scale))
    x = x - mean if mean.any() else x
    return x * scale if (scale != 1).any() else x
