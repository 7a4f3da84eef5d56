"""What a While of a tf2onnx graph does from step to step: its counters, and how far they run."""

from collections.abc import Mapping
from typing import Any

_SIGNS = {"Add": 1, "AddV2": 1, "Sub": -1}


def origin(host: Any, tensor: str) -> str:
    """The tensor of which this one is a copy."""
    while (node := host.get_node_by_output(tensor)).type == "Identity" or (
        node.type == "Max" and host.get_shape(node.input[0]) == []
    ):
        tensor = node.input[0]
    return tensor


def number(host: Any, tensor: str) -> int | None:
    node = host.get_node_by_output(origin(host, tensor))
    return int(node.get_tensor_value()) if node.is_const() and node.is_scalar() else None


def _are_equal(host: Any, first: str, second: str, depth: int = 6) -> bool:
    first, second = origin(host, first), origin(host, second)
    a, b = host.get_node_by_output(first), host.get_node_by_output(second)
    if first == second:
        return True
    if a.is_const() and b.is_const():
        return bool(a.get_tensor_value() == b.get_tensor_value())
    alike = a.type == b.type and a.attr == b.attr and len(a.input) == len(b.input) > 0 and len(a.output) == 1
    return (
        alike
        and depth > 0
        and all(_are_equal(host, *pair, depth - 1) for pair in zip(a.input, b.input, strict=True))
    )


class Steps:
    def __init__(self, loop: Any, functions: Mapping[str, Any]) -> None:
        self.loop, self.host = loop, loop.graph
        self.body, self.condition = (functions[loop.get_attr_str(name)] for name in ("body", "cond"))

    def _offset(self, tensor: str) -> tuple[int, int] | None:
        """A tensor of the body as a loop variable, by its place, plus a constant."""
        tensor = origin(self.body, tensor)
        if tensor in self.body.input_names:
            return self.body.input_names.index(tensor), 0
        node = self.body.get_node_by_output(tensor)
        if node.type in _SIGNS and (added := number(self.body, node.input[1])) is not None:
            base = self._offset(node.input[0])
            return base and (base[0], base[1] + _SIGNS[node.type] * added)
        return None

    def stride(self, place: int) -> int | None:
        """What each step adds to a loop variable."""
        after = self._offset(self.body.outputs[place])
        return after[1] if after and after[0] == place else None

    def progression(self, tensor: str) -> tuple[str, int, int] | None:
        """A tensor of the body as `start + offset + stride * step`, where `start` is from outside."""
        if (found := self._offset(tensor)) is None or not (stride := self.stride(found[0])):
            return None
        return self.loop.input[found[0]], found[1], stride

    def runs_exactly(self, count: str, test: str | None = None) -> bool:
        """Whether the condition only keeps counters, from zero, below this tensor from outside."""
        names = self.condition.input_names
        node = self.condition.get_node_by_output(origin(self.condition, test or self.condition.outputs[0]))
        if node.type == "LogicalAnd":
            return all(self.runs_exactly(count, each) for each in node.input)
        if node.type != "Less":
            return False
        counter, limit = (origin(self.condition, each) for each in node.input)
        if counter not in names or self.stride(names.index(counter)) != 1:
            return False
        if number(self.host, self.loop.input[names.index(counter)]) != 0:
            return False
        if limit in names:
            place = names.index(limit)
            return self.stride(place) == 0 and _are_equal(self.host, self.loop.input[place], count)
        fixed = number(self.condition, limit)
        return fixed is not None and fixed == number(self.host, count)
