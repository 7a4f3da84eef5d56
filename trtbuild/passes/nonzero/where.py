from collections import defaultdict

from trtbuild.graph import Graph, Node, Tensor, type_name
from trtbuild.passes.nonzero.dense import DenseForm
from trtbuild.passes.nonzero.mask import Mask
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import made_by


def nonzero_to_where(context: Context) -> None:
    """Where the elements that NonZero or Compress select are only changed one by one and then scattered
    back or reduced, compute on all elements and apply the mask with Where. If a selection's length reaches
    anything else, all of that mask's nodes stay."""
    groups: dict[tuple[Graph, Tensor], list[Node]] = defaultdict(list)
    for node in context.nodes("NonZero", "Compress"):
        groups[node.owner, _mask(context, node.inputs[node.op == "Compress"])].append(node)
    place = {node: index for index, node in enumerate(context.nodes())} if groups else {}
    for (_, mask), roots in groups.items():
        form = DenseForm(Mask(context, mask, roots[0]))
        with context.attempt(form.mask.edit, roots):
            form.follow(roots, place)
            context.changed(roots, "the selection only stands for a mask")
            for sink, result in form.results.items():
                form.mask.edit.replace(sink, result)


def _mask(context: Context, tensor: Tensor) -> Tensor:
    """The tensor whose non-zero elements are meant, behind Casts that keep them so."""
    while cast := made_by(tensor, "Cast"):
        if "bool" not in (type_name(context.shapes.dtype(x)) for x in (tensor, cast.inputs[0])):
            break
        tensor = cast.inputs[0]
    return tensor
