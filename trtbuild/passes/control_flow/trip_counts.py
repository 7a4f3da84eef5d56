import functools

import numpy as np

from trtbuild.graph import Array, Builder, Node, Tensor
from trtbuild.passes.control_flow.counters import Counters, Positive
from trtbuild.passes.control_flow.linear import Linear, scalar
from trtbuild.passes.control_flow.loops import NO_LIMIT, Loop, loops
from trtbuild.passes.folding.evaluation import evaluate
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import known, made_by, origin
from trtbuild.walk import reach

_MOST_REHEARSED_NODES = 20_000
_REHEARSED_ELEMENTS = 1 << 12


def count_loops(context: Context) -> None:
    """Give a Loop that stops by its condition a trip count instead, where the condition compares a counter
    with a limit or follows from constants. TensorRT takes the length of a Loop's stacked outputs from its
    trip count alone."""
    for loop in loops(context):
        edit = context.edit(loop.node)
        if loop.starts is None:
            # TensorRT would ignore the body's condition, which ONNX Runtime heeds, and fail on its input.
            loop.starts, reason = edit.const(True), "its first condition was left out"
        elif loop.is_counted:
            continue
        elif count := _from_counter(context, loop) or _from_rehearsal(context, loop):
            inside = Builder(context.model, loop.body, loop.node.name)
            loop.limit, loop.starts = count, edit.const(True)
            loop.continues = inside.op("Identity", loop.body.inputs[1])
            reason = "the number of its steps is known before it starts"
        elif not loop.is_bounded(context) and (most := _upper_bound(context, loop)):
            loop.limit, reason = most, "its counter limits the number of its steps"
        else:
            context.declined(loop.node, "when it stops depends on the data")
            continue
        loop.store(context)
        context.changed(loop.node, reason)


def _from_counter(context: Context, loop: Loop) -> Tensor | None:
    assert loop.starts is not None
    counters, step = Counters(context, loop), loop.iteration
    continues, starts = counters.single(loop.continues), counters.single(loop.starts)
    if isinstance(continues, Positive):
        margins = _in_order(continues.values)
    elif isinstance(continues, bool):
        margins = [] if continues else [Linear.of(step) * -1]
    else:
        return None
    if any(margin.factor(step) >= 0 for margin in margins) or not (margins or loop.limit):
        return None
    # In a `while` loop, the first test is the later ones' at step -1. Otherwise the body runs once untested.
    before = [margin.at(step, -1) for margin in margins]
    open_tests = frozenset(margin for margin in before if margin.terms or margin.offset <= 0)
    tested_first = starts == (Positive(open_tests) if open_tests else True)
    edit = context.edit(loop.node)
    counts = [_steps(edit, loop, margin, least=int(not tested_first)) for margin in margins]
    if loop.limit is not None and (loop.is_bounded(context) or not counts):
        counts.append(scalar(edit, loop.limit))
    count = functools.reduce(functools.partial(_extreme, edit, "Min"), counts)
    return count if tested_first else edit.op("Mul", count, scalar(edit, loop.starts))


def _upper_bound(context: Context, loop: Loop) -> Tensor | None:
    """From a test of the counter that is one of the conditions for going on."""
    counters, tests = Counters(context, loop), [loop.continues]
    for test in tests:
        if both := made_by(origin(test), "And"):
            tests += [each for each in both.inputs if each not in tests]
        elif isinstance(found := counters.single(test), Positive):
            for margin in _in_order(found.values):
                if margin.factor(loop.iteration) < 0 and margin.offset < NO_LIMIT // 2:
                    return _steps(context.edit(loop.node), loop, margin, least=1)
    return None


def _in_order(margins: frozenset[Linear]) -> list[Linear]:
    return sorted(margins, key=lambda margin: (margin.offset, [(x.name, by) for x, by in margin.terms]))


def _steps(edit: Builder, loop: Loop, margin: Linear, least: int) -> Tensor:
    """How many steps run if the loop goes on while `margin`, which shrinks, is above zero."""
    pace = -margin.factor(loop.iteration)
    steps = edit.op("Div", (margin.at(loop.iteration, -1) + (pace - 1)).emit(edit), pace)
    return _extreme(edit, "Max", steps, edit.const(least, np.int64))


def _extreme(edit: Builder, op: str, a: Tensor, b: Tensor) -> Tensor:
    if edit.model.opset >= 12:  # before it, Max and Min take no integers
        return edit.op(op, a, b)
    return edit.op("Where", edit.op("Greater" if op == "Max" else "Less", a, b), a, b)


def _from_rehearsal(context: Context, loop: Loop) -> Tensor | None:
    """Run the part of the body that decides the condition, if that part only needs constants."""
    starts, limit = known(context, loop.starts), known(context, loop.limit)
    if (
        starts is None
        or (limit is None and loop.limit is not None)
        or not (found := _deciding(context, loop))
    ):
        return None
    nodes, values = found
    carried = [each for each in loop.carried if each.inside in values]
    count, goes_on = 0, bool(starts.item())
    while goes_on and (limit is None or count < limit.item()):
        values[loop.iteration], values[loop.body.inputs[1]] = np.array(count, np.int64), np.array(True)
        for node in nodes:
            results = evaluate(context.model, node, [values.get(x) for x in node.inputs], _REHEARSED_ELEMENTS)
            if results is None:
                return None
            values.update(zip(node.outputs, results, strict=True))
        count, goes_on = count + 1, bool(values[loop.continues].all())
        values.update({each.inside: values[each.updated] for each in carried})
        if count * (len(nodes) + 1) > _MOST_REHEARSED_NODES:
            return None
    return context.edit(loop.node).const(count, np.int64)


def _deciding(context: Context, loop: Loop) -> tuple[list[Node], dict[Tensor, Array]] | None:
    """The nodes on which the condition depends, and the values that they start from."""
    carried = {each.inside: each for each in loop.carried}
    values: dict[Tensor, Array] = {}
    nodes: set[Node] = set()

    def sources(x: Tensor) -> list[Tensor]:
        return [carried[x].updated] if x in carried else x.inputs[0].inputs if x.producer in nodes else []

    for tensor in reach([loop.continues], sources):
        if tensor.producer and tensor.producer.owner is loop.body:
            nodes.add(tensor.producer)
        elif tensor.name and tensor not in loop.body.inputs[:2]:
            if (value := known(context, carried[tensor].initial if tensor in carried else tensor)) is None:
                return None
            values[tensor] = value
    return [node for node in loop.body.nodes if node in nodes], values
