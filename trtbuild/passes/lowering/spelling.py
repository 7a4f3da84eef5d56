"""The same operator, spelt in a way that older parsers read."""

from typing import Any

import numpy as np

from trtbuild.graph import Builder, Variable, redirect
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT64, Term
from trtbuild.target import Target, gaps


def drop_empty_inputs(site: Site) -> Results:
    """its last inputs, which are left out by empty names, are dropped"""
    return site.again(site.inputs(), len(site.node.outputs))


def sliced_shape(site: Site) -> Results:
    """written as a part of the whole shape, since this TensorRT ignores its start and end"""
    start, end = site.attrs.get("start", 0), site.attrs.get("end", Target.most_axes)
    return site.input().shape().part(0, max(start, -Target.most_axes), min(end, Target.most_axes))


def split_by_lengths(site: Site) -> Results:
    """the lengths of its parts are written out, since this TensorRT rounds them down"""
    parts, length = len(site.node.outputs), site.size(site.attrs.get("axis", 0))
    each = (length + (parts - 1)) // parts
    lengths = site.input().vector([*[each] * (parts - 1), length - each * (parts - 1)])
    listed = Term(site.builder, site.builder.tensor(lengths), INT64)
    return site.again([site.input(), listed], parts, num_outputs=None)


def _for_every_axis(given: Term, axes: list[int], others: Term, rank: int) -> Term:
    """`given` has a value for each of `axes`, and `others` one for every axis."""
    places = [axes.index(axis) if axis in axes else len(axes) + axis for axis in range(rank)]
    return given.op("Concat", others, axis=0).take(places)


def resize_every_axis(site: Site) -> Results:
    """its scales or sizes are written out for every axis, since this TensorRT misreads `axes`"""
    if site.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch" or _crops(site):
        raise DeclinedError("its axes also decide what it crops, or which aspect ratio it keeps")
    x, rank = site.input(), site.rank()
    axes = [site.axis(axis) for axis in site.attrs["axes"] or range(rank)]
    if site.has(3) and site.fixed(0, 3) != 0:
        return site.again([x, None, None, _for_every_axis(site.input(3), axes, x.shape(), rank)], axes=None)
    scales = _for_every_axis(site.input(2), axes, site.term(np.ones(rank), FLOAT), rank)
    return site.again([x, None, scales], axes=None)


def _crops(site: Site) -> bool:
    return site.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"


def pad_every_axis(site: Site) -> Results:
    """its pads are written out for every axis, since this TensorRT takes no `axes`"""
    rank = site.rank()
    axes = [site.axis(axis) for axis in site.constant(3).tolist()]
    ends = [*axes, *(rank + axis for axis in axes)]
    pads = _for_every_axis(site.input(1), ends, site.term(np.zeros(2 * rank)), 2 * rank)
    return site.again([site.input(), pads, site.optional(2)])


def lacks_kernel_shape(site: Site) -> bool:
    """Whatever its weights are now: `precision` may put a DequantizeLinear before them."""
    return gaps.lacks_kernel_shape(site.form)


def name_kernel_shape(site: Site) -> Results:
    """its kernel_shape is written out, which this TensorRT needs for weights that are computed"""
    kernel = [site.fixed(axis, 1) for axis in range(2, site.rank(1))]
    if None in kernel:
        raise DeclinedError("its kernel has no fixed size")
    return site.again(site.inputs(), kernel_shape=kernel)


def scan_axes_from_front(site: Site) -> Results:
    """its axes are counted from the front, since this TensorRT miscounts negative ones"""
    states, changes = len(site.node.inputs) - site.attrs["num_scan_inputs"], {}
    for name, tensors in (("scan_input_axes", site.node.inputs), ("scan_output_axes", site.node.outputs)):
        axes = []
        for axis, tensor in zip(site.attrs.get(name, ()), tensors[states:], strict=False):
            if not (rank := site.context.shapes.rank(tensor)) and axis < 0:
                raise DeclinedError(f"the rank of '{tensor.name}' is not known")
            axes.append(axis % rank if rank else axis)
        changes[name] = axes or None
    return _with_the_body(site, site.inputs(), len(site.node.outputs), **changes)


def _with_the_body(site: Site, inputs: list[Term | None], outputs: int, **changes: Any) -> list[Term]:
    """As `site.again`. The old node gives its body up, or that would be taken apart with it."""
    results = site.again(inputs, outputs, **changes)
    del site.attrs["body"]
    return results


def bind_body_inputs(site: Site) -> Results:
    """its body gets its own condition and step number, which this TensorRT would not give it"""
    body, unbound = site.attrs["body"], gaps.unbound_body_inputs(site.form)
    inputs, count, carried = site.inputs(), len(site.node.outputs), len(site.node.inputs) - 2
    inside = Builder(site.context.model, body, site.node.name)

    def substitute(old: Variable, new: Variable) -> None:
        redirect(old, new)
        body.outputs = [new if each is old else each for each in body.outputs]

    if 1 in unbound:
        substitute(body.inputs[1], inside.op("Identity", np.array(True)))
    if 0 in unbound:
        step = Variable(site.context.model.fresh_name(site.node.name), INT64, ())
        substitute(body.inputs[0], step)
        following = inside.op("Add", step, 1)
        following.dtype, following.shape = INT64, ()
        body.inputs.append(step)
        body.outputs.insert(1 + carried, following)
        inputs.append(site.term(0))
    site.context.note_outputs(body)
    results = _with_the_body(site, inputs, count + (0 in unbound))
    return [*results[:carried], *results[carried + (0 in unbound) :]]
