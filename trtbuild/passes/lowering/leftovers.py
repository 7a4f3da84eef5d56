"""The last look at a rewritten graph: nothing that the backend would misread may stay in silence.

The graph may be handed to a bare trtexec, so this cannot wait for the engine stage.
"""

from collections.abc import Callable

from trtbuild.errors import ModelError, listed
from trtbuild.graph import Node
from trtbuild.passes.lowering.table import OLDER_OPSET, UNSOUND
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.rewrite.site import Site
from trtbuild.target import TITLES, misreadings

_MOST_NAMED = 3


def refuse_misread(context: Context) -> None:
    """Stop at the forms that this release is known to misread."""
    target = context.target
    found = misreadings.misread_by_release(target, context.model, lambda: context.shapes)
    if not found:
        return
    groups: dict[tuple[str, str], list[Node]] = {}
    for node, refusal in found.items():
        groups.setdefault((node.op, "; ".join(filter(None, (refusal.reason, refusal.remedy)))), []).append(
            node
        )
    names = {node.source_name for node in found}
    details = [f"{_named(nodes)}: {reason}." for (_, reason), nodes in groups.items()]
    details += [
        f"{listed(record.nodes, _MOST_NAMED)} could not be replaced: {record.reason}."
        for record in context.refused
        if record.rule == OLDER_OPSET or names.intersection(record.nodes)
    ]
    remedy = "Change that in the model, cut it out (model.inputs, model.outputs), or try a newer release."
    if skipped := context.config.rewrite.skip:
        remedy = (
            f"rewrite.skip turns off {listed(skipped, _MOST_NAMED)}; build without that. Otherwise: {remedy}"
        )
    release = f"{TITLES[target.name]} {'.'.join(map(str, target.version[:2]))}"
    raise ModelError(
        f"{release} would build {len(found)} node(s) as something else.", remedy, details=details
    )


def warn_of_misread(context: Context) -> None:
    """Of what a skipped rule would have replaced, and of what is only misread beyond a range."""
    skip = context.config.rewrite.skip
    for rule in UNSOUND:
        if rule.is_misread and (rule.name in skip or "lower" in skip):
            nodes = [
                node for node in context.nodes(*rule.ops.split()) if _may_be(rule.when, Site(context, node))
            ]
            if nodes:
                context.warn(
                    f"{_named(nodes)}: TensorRT may build this form as something else, and rewrite.skip "
                    f"turns off the rule '{rule.name}' that replaces it."
                )
    if context.target.ranks_integers_as_floats:
        for op in ("ArgMax", "ArgMin", "TopK"):
            if nodes := [node for node in context.nodes(op) if Site(context, node).form.is_of("iu")]:
                context.warn(
                    f"{_named(nodes)}: this TensorRT compares integers in float32, which is exact within "
                    "±16,777,216 (2^24)."
                )


def _may_be(test: Callable[[Site], bool], site: Site) -> bool:
    try:
        return test(site)
    except DeclinedError:
        return True


def _named(nodes: list[Node]) -> str:
    ops = ", ".join(dict.fromkeys(node.op for node in nodes))
    return f"{ops} {listed(dict.fromkeys(node.source_name for node in nodes), _MOST_NAMED)}"
