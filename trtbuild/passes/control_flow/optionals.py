from trtbuild.graph import Tensor
from trtbuild.passes.control_flow.sequences import is_tensor
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import made_by, origin


def lower_optionals(context: Context) -> None:
    """Answer OptionalHasElement and OptionalGetElement where the graph itself shows what the optional
    holds."""
    for node in context.nodes("OptionalHasElement", "OptionalGetElement"):
        held = node.input(0)
        if held is not None:
            if wrapper := made_by(origin(held), "Optional"):
                held = wrapper.input(0)
            elif not is_tensor(context, held) and not _is_sequence(held):
                context.declined(node, "whether the optional holds anything is only known at run time")
                continue
        edit = context.edit(node)
        if node.op == "OptionalHasElement":
            edit.replace(node, edit.const(held is not None))
        elif held is not None:
            edit.replace(node, held)
        else:
            continue
        context.changed(node, "what the optional holds is known")


def _is_sequence(value: Tensor) -> bool:
    makers = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence")
    return made_by(origin(value), *makers) is not None
