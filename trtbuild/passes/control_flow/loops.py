"""A Loop node taken apart, and put together again."""

from dataclasses import dataclass

from trtbuild.graph import Constant, Graph, Node, Tensor, Variable
from trtbuild.rewrite.context import Context
from trtbuild.rewrite.rewiring import known, origin

NO_LIMIT = (1 << 31) - 1  # exporters write this, or more, for a trip count that the condition replaces


@dataclass(eq=False)
class Carried:
    initial: Tensor
    inside: Variable
    updated: Tensor
    final: Variable


@dataclass(eq=False)
class Stacked:
    piece: Tensor
    whole: Variable


@dataclass(eq=False)
class Loop:
    node: Node
    body: Graph
    limit: Tensor | None
    starts: Tensor | None
    continues: Tensor
    carried: list[Carried]
    stacked: list[Stacked]

    @property
    def iteration(self) -> Variable:
        return self.body.inputs[0]

    @property
    def is_counted(self) -> bool:
        """Whether the trip count alone says how often the body runs."""
        goes_on = origin(self.continues) is self.body.inputs[1] or _is_true(self.continues)
        return self.limit is not None and goes_on and (self.starts is None or _is_true(self.starts))

    def is_bounded(self, context: Context) -> bool:
        """Whether it has a trip count that is meant as one."""
        limit = known(context, self.limit)
        return self.limit is not None and (limit is None or bool((limit < NO_LIMIT).all()))

    def fixed_count(self, context: Context) -> int | None:
        if (
            self.starts is not None
            and (starts := known(context, self.starts)) is not None
            and not starts.any()
        ):
            return 0
        count = known(context, self.limit) if self.is_counted else None
        return None if count is None or count.size != 1 else max(int(count.item()), 0)

    def count_bounds(self, context: Context) -> tuple[int, int | None]:
        value = context.shapes.value(self.limit) if self.limit is not None and self.is_counted else None
        if value is None or value.size != 1 or value.item() is None:
            return 0, None
        low, high = context.shapes.bounds(value.item())
        return max(low, 0), high

    def store(self, context: Context) -> None:
        """Write the parts back into the node."""
        node, body = self.node, self.body
        results = [*(each.final for each in self.carried), *(each.whole for each in self.stacked)]
        for result in results:
            result.name = result.name or context.model.fresh_name(node.name)
        node.inputs.clear()
        node.inputs.extend([Variable("") if x is None else x for x in (self.limit, self.starts)])
        node.inputs.extend([each.initial for each in self.carried])
        node.outputs.clear()
        node.outputs.extend(results)
        body.inputs = [*body.inputs[:2], *(each.inside for each in self.carried)]
        body.outputs = [self.continues, *(each.updated for each in self.carried)]
        body.outputs += [each.piece for each in self.stacked]


def loops(context: Context) -> list[Loop]:
    """Every well-formed Loop, the inner ones first."""
    found = [_parts(node) for node in context.nodes("Loop")]
    return [loop for loop in reversed(found) if loop is not None]


def _parts(node: Node) -> Loop | None:
    body = node.attrs.get("body")
    count = max(len(node.inputs) - 2, 0)
    if not isinstance(body, Graph) or len(body.inputs) != count + 2 or len(body.outputs) <= count:
        return None
    results = [node.output(index) or Variable("") for index in range(len(body.outputs) - 1)]
    carried = list(map(Carried, node.inputs[2:], body.inputs[2:], body.outputs[1:], results))
    stacked = list(map(Stacked, body.outputs[1 + count :], results[count:]))
    return Loop(node, body, node.input(0), node.input(1), body.outputs[0], carried, stacked)


def _is_true(tensor: Tensor) -> bool:
    source = origin(tensor)
    return isinstance(source, Constant) and source.size == 1 and bool(source.values.item())
