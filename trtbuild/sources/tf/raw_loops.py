"""Give every While the two leading variables that `tf.while_loop` adds: a counter, and a limit on the steps.

tf2onnx takes the first two for those whatever they are, as in `tf.nn.ctc_loss`, whose loop counts down.
"""

from typing import Any

import tensorflow as tf

from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef

_INT32 = tf.int32.as_datatype_enum
_COUNTER, _LIMIT = "added_loop_counter", "added_maximum_iterations"


def add_counters(graph: GraphDef) -> None:
    library = graph.library.function
    functions = {function.signature.name: function for function in library}
    for nodes, port in [*((f.node_def, ":output") for f in graphdef.callees_first(graph)), (graph.node, "")]:
        for node in [node for node in nodes if node.op in ("While", "StatelessWhile")]:
            if "loop_counter" in functions[node.attr["body"].func.name].signature.input_arg[0].name:
                continue
            for part in ("cond", "body"):
                copy = graphdef.copy_function(library, functions[node.attr[part].func.name])
                _count_in(copy, part)
                node.attr[part].func.name = copy.signature.name
            _hand_over(node, nodes, port)


def _count_in(copy: Any, part: str) -> None:
    _prepend(copy.signature.input_arg, "")
    if part == "body":
        _prepend(copy.signature.output_arg, "_next")
        one = graphdef.become_constant(copy.node_def.add(name=f"{_COUNTER}/one"), 1, _INT32)
        step = copy.node_def.add(name=f"{_COUNTER}/step")
        graphdef.become(step, "AddV2", [_COUNTER, f"{one.name}:output:0"], T=_INT32)
        copy.ret.update({f"{_COUNTER}_next": f"{step.name}:z:0", f"{_LIMIT}_next": _LIMIT})


def _prepend(arguments: Any, suffix: str) -> None:
    for name in (_LIMIT, _COUNTER):
        arguments.insert(0, type(arguments[0])(name=name + suffix, type=_INT32))


def _hand_over(node: NodeDef, nodes: Any, port: str) -> None:
    """A new node runs the loop, and this one passes its results on, so that its readers need no change."""
    types = list(node.attr["T"].list.type)
    starts = [
        graphdef.become_constant(nodes.add(name=f"{node.name}/{name}"), value, _INT32).name
        for name, value in ((_COUNTER, 0), (_LIMIT, -1))
    ]
    loop = nodes.add(name=f"{node.name}/counted", op=node.op)
    loop.input[:] = [*(f"{name}{port}:0" for name in starts), *node.input]
    loop.attr["T"].list.type[:] = [_INT32, _INT32, *types]
    for part in ("cond", "body"):
        loop.attr[part].CopyFrom(node.attr[part])
    graphdef.become(node, "IdentityN", [f"{loop.name}{port}:{place + 2}" for place in range(len(types))])
    node.attr["T"].list.type[:] = types
