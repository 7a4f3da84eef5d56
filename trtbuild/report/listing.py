"""What `inspect` prints for a model: plain lines, one layer after another, that grep and a pager can take."""

from collections.abc import Iterator

from trtbuild import text
from trtbuild.outcome import Json
from trtbuild.report import layer_table

_MOST_READERS = 4


def lines(layers: Json) -> Iterator[str]:
    """The totals come last, where they stay on the screen."""
    for node, depth in layer_table.with_depth(layers["nodes"]):
        yield from (text.visible("    " * depth + line) for line in _layer(node))
    yield ""
    for label, contents in _totals(layers):
        for index, content in enumerate(contents):
            yield text.visible(f"{'' if index else label:<11}{content}")


def _layer(node: Json) -> Iterator[str]:
    notes = [
        text.counted(node["parameters"], "parameter") if node["parameters"] else "",
        "in {attribute} of {node}".format(**node["parent"]) if "parent" in node else "",
        layer_table.attributes(node),
    ]
    yield "  ".join(filter(None, (layer_table.operator(node), node["name"], *notes)))
    for tensor in node["inputs"]:
        if tensor["name"]:
            origin = f"  from {tensor['producer']}" if "producer" in tensor else ""
            yield f"  in   {_tensor(tensor)}{origin}"
    outputs = [f"  out  {_tensor(tensor)}" for tensor in node["outputs"] if tensor["name"]]
    if readers := node["consumers"]:
        rest = f" and {len(readers) - _MOST_READERS} more" if len(readers) > _MOST_READERS else ""
        feeds = f"  to {', '.join(readers[:_MOST_READERS])}{rest}"
        outputs = [outputs[0] + feeds] if len(outputs) == 1 else [*outputs, feeds]
    yield from outputs


def _tensor(tensor: Json) -> str:
    return f"{tensor['name']}  {layer_table.typed(tensor)}"


def _totals(layers: Json) -> list[tuple[str, list[str]]]:
    totals = layers["totals"]
    sums = [
        text.counted(totals["nodes"], "node"),
        text.counted(totals["parameters"], "parameter"),
        f"{text.size(totals['weight_bytes'])} of weights",
        f"opset {layers['opset']}",
    ]
    return [
        ("Model", ["{path} ({kind})".format(**layers["source"])] if "source" in layers else []),
        ("Inputs", [_tensor(tensor) for tensor in layers["inputs"]]),
        ("Outputs", [_tensor(tensor) for tensor in layers["outputs"]]),
        ("Totals", [", ".join(sums)]),
        ("Operators", [", ".join(f"{op} {count}" for op, count in totals["ops"].items())]),
        *(("Warning", [warning]) for warning in layers.get("warnings", ())),
        *(("Fault", [fault]) for fault in layers["faults"]),
    ]
