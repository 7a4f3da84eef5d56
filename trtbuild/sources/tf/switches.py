"""Write `tf.switch_case` as a row of conditionals. tf2onnx cannot even read a Case node.

They are not nested, since TensorRT-RTX fails on an If inside an If at free sizes.
"""

from typing import Any

import tensorflow as tf

from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.graphdef import GraphDef, NodeDef

_INT32, _BOOL = tf.int32.as_datatype_enum, tf.bool.as_datatype_enum


def chain_cases(graph: GraphDef) -> None:
    library = graph.library.function
    for function in graphdef.callees_first(graph):  # so that a branch holds no Case when it is copied
        _chain_all(library, function.node_def, ":{}:")
    _chain_all(library, graph.node, ":")


def _chain_all(library: Any, nodes: Any, port: str) -> None:
    """`port` is how a node's output is spelt where it stands: a function also names the result."""
    for node in [node for node in nodes if node.op in ("Case", "StatelessCase")]:
        _chain(library, nodes, node, port)


def _chain(library: Any, nodes: Any, case: NodeDef, port: str) -> None:
    """The first If chooses between the first branch and the last, which is also for an index out of range.

    Each further one runs its own branch, or keeps the results so far.
    """
    branches = [each.name for each in case.attr["branches"].list.func]
    (index, *arguments), steps = graphdef.data_inputs(case), max(len(branches) - 1, 1)
    given, types = (list(case.attr[side].list.type) for side in ("Tin", "Tout"))
    results: list[str] = []
    for step in range(steps):
        node = case if step == steps - 1 else nodes.add(name=f"{case.name}/up_to_{step}")
        number = graphdef.become_constant(nodes.add(name=f"{case.name}/{step}"), step, _INT32)
        test = nodes.add(name=f"{case.name}/is_{step}")
        graphdef.become(test, "Equal", [index, f"{number.name}{port.format('output')}0"], T=_INT32)
        inputs = [f"{test.name}{port.format('z')}0", *arguments, *results]
        graphdef.become(node, case.op.replace("Case", "If"), inputs, Tcond=_BOOL)
        node.attr["Tin"].list.type[:], node.attr["Tout"].list.type[:] = given + types * bool(step), types
        pair = _taking_or_keeping(library, branches[step]) if step else (branches[0], branches[-1])
        node.attr["then_branch"].func.name, node.attr["else_branch"].func.name = pair
        results = [f"{node.name}{port.format('output')}{place}" for place in range(len(types))]


def _taking_or_keeping(library: Any, name: str) -> tuple[str, str]:
    """Two copies of a branch that also take the results so far. The second returns those."""
    branch = next(function for function in library if function.signature.name == name)
    for _ in range(2):
        copy = graphdef.copy_function(library, branch)
        for result in copy.signature.output_arg:
            copy.signature.input_arg.add(name=f"kept_{result.name}", type=result.type)
    copy.ClearField("node_def")
    for result in copy.signature.output_arg:
        kept = copy.node_def.add(name=f"{copy.signature.name}/{result.name}")
        graphdef.become(kept, "Identity", [f"kept_{result.name}"], T=result.type)
        copy.ret[result.name] = f"{kept.name}:output:0"
    return library[-2].signature.name, copy.signature.name
