"""The layers of `layers.describe` as text, and packed small for the page's table."""

from collections.abc import Iterator
from typing import Any

from trtbuild import text
from trtbuild.outcome import Json


def with_depth(nodes: list[Json]) -> Iterator[tuple[Json, int]]:
    """Each node, and how many subgraphs deep it is."""
    depths: dict[str, int] = {}
    for node in nodes:
        depth = depths[node["name"]] = depths[node["parent"]["node"]] + 1 if "parent" in node else 0
        yield node, depth


def attributes(node: Json) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in node["attributes"].items())


def operator(node: Json) -> str:
    return f"{node['domain']}.{node['op']}" if "domain" in node else str(node["op"])


def typed(tensor: Json) -> str:
    return text.typed(tensor) + (f" = {tensor['value']}" if "value" in tensor else "")


def compact(layers: Json) -> Json:
    """Rows of numbers. Strings and tensors are stored once, which makes a large graph's page much smaller."""
    strings: dict[str, int] = {}
    numbers: dict[str, int] = {}
    tensors: list[tuple[str, int, int]] = []

    def string(content: str) -> int:
        return strings.setdefault(content, len(strings))

    def number(tensor: Json) -> int:
        if tensor["name"] not in numbers:
            numbers[tensor["name"]] = len(tensors)
            tensors.append((tensor["name"], string(typed(tensor)), int("constant" in tensor)))
        return numbers[tensor["name"]]

    rows = [
        (
            node["name"],
            string(operator(node)),
            [number(tensor) for tensor in node["inputs"] if tensor["name"]],
            [number(tensor) for tensor in node["outputs"] if tensor["name"]],
            node["parameters"],
            string(attributes(node)),
            depth,
            string("{attribute} of {node}".format(**node["parent"]) if depth else ""),
        )
        for node, depth in with_depth(layers["nodes"])
    ]
    ends = {key: [number(tensor) for tensor in layers[key]] for key in ("inputs", "outputs")}
    return {"strings": list(strings), "tensors": tensors, "nodes": rows, **ends}


def _value(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value)
    return typed(value) if "dtype" in value else "<graph>"
