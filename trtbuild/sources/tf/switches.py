"""Write `tf.switch_case` as nested conditionals. tf2onnx cannot even read a Case node."""

from typing import Any

import tensorflow as tf

from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef

_INT32, _BOOL = tf.int32.as_datatype_enum, tf.bool.as_datatype_enum


def nest_cases(graph: GraphDef) -> None:
    """Each Case becomes an If between its first branch and a new function that holds the Case of the rest."""
    library = graph.library.function
    functions = {function.signature.name: function for function in library}
    pending = [(graph.node, ""), *((function.node_def, ":{}:0") for function in library)]
    while pending:
        nodes, port = pending.pop()
        for node in [node for node in nodes if node.op in ("Case", "StatelessCase")]:
            first, *others = (functions[each.name] for each in node.attr["branches"].list.func)
            stem = f"case_{len(library)}"
            taken = _taking_index(library.add(), first, f"{stem}_taken")
            rest = _taking_index(library.add(), (others or [first])[0], f"{stem}_rest")
            if len(others) > 1:
                _hold_rest(rest, node)
                pending.append((rest.node_def, ":{}:0"))
            _become_if(node, nodes, port, taken, rest)


def _taking_index(copy: Any, function: Any, name: str) -> Any:
    copy.CopyFrom(function)
    copy.signature.name = name
    copy.signature.input_arg.add(name=f"{name}_index", type=_INT32)
    copy.ClearField("attr")
    return copy


def _hold_rest(function: Any, case: NodeDef) -> None:
    """An index that is out of range takes the last branch, so each level counts it down."""
    *arguments, index = (argument.name for argument in function.signature.input_arg)
    function.ClearField("node_def")
    graphdef.become_constant(function.node_def.add(name=f"{index}/one"), 1, _INT32)
    graphdef.become(
        function.node_def.add(name=f"{index}/next"), "Sub", [index, f"{index}/one:output:0"], T=_INT32
    )
    inner = function.node_def.add()
    inner.CopyFrom(case)
    inner.input[:] = [f"{index}/next:z:0", *arguments]
    del inner.attr["branches"].list.func[0]
    for place, result in enumerate(function.signature.output_arg):
        function.ret[result.name] = f"{inner.name}:output:{place}"


def _become_if(node: NodeDef, nodes: Any, port: str, taken: Any, rest: Any) -> None:
    """`port` is how a node's output is spelt where it stands: a function also names the result."""
    index, *arguments = graphdef.data_inputs(node)
    zero = graphdef.become_constant(nodes.add(name=f"{node.name}/zero"), 0, _INT32)
    test = nodes.add(name=f"{node.name}/is_first")
    graphdef.become(test, "Equal", [index, zero.name + port.format("output")], T=_INT32)
    node.op = node.op.replace("Case", "If")
    node.input[:] = [test.name + port.format("z"), *arguments, index]
    del node.attr["branches"]
    node.attr["Tcond"].type = _BOOL
    node.attr["Tin"].list.type.append(_INT32)
    node.attr["then_branch"].func.name = taken.signature.name
    node.attr["else_branch"].func.name = rest.signature.name
