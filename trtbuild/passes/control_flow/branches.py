from trtbuild.graph import Graph, Node
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import known, substitute


def inline_branches(context: Context) -> None:
    """Replace each If whose condition follows from constants or from the profiles by the branch that it
    takes, nested ones too."""
    abandoned: set[Graph] = set()
    for node in context.nodes("If", "Loop", "Scan", "SequenceMap"):
        if node.owner in abandoned:
            abandoned.update(node.bodies)
        elif node.op == "If":
            abandoned.update(_inline(context, node))


def _inline(context: Context, node: Node) -> list[Graph]:
    """Returns the branch that is not taken."""
    condition = known(context, node.input(0))
    if condition is None or condition.size != 1:
        _explain_ranks(context, node)
        return []
    taken, other = node.attrs["then_branch"], node.attrs["else_branch"]
    if not condition.item():
        taken, other = other, taken
    context.changed(node, f"its condition is always {str(bool(condition.item())).lower()}")
    for each in taken.nodes:
        each.owner = node.owner
    node.owner.nodes += taken.nodes
    taken.nodes = []
    substitute(context, node, taken.outputs)
    return [other]


def _explain_ranks(context: Context, node: Node) -> None:
    for pair in zip(*(body.outputs for body in node.bodies), strict=False):
        ranks = {context.shapes.rank(tensor) for tensor in pair}
        if len(ranks) > 1 and None not in ranks:
            context.declined(
                node,
                "its branches differ in rank, and neither constants nor the profiles decide between them",
            )
