"""A decoder's key and value caches: inputs that come back as outputs, longer by the new tokens."""

import re

from trtbuild import records
from trtbuild.graph import Model, Tensor, Variable
from trtbuild.shapes import notes

_KEY = "trtbuild.caches"
_NAMED_SO = re.compile(r"past|cache|(^|_)kv", re.IGNORECASE)
_PAST = re.compile(r"past(_key_values)?")
Caches = dict[str, records.Cache]


def caches_of(model: Model) -> Caches:
    """By input. Rewriting can hide how they grow, so a note goes first."""
    names = {x.name for x in model.graph.inputs}, {y.name for y in model.graph.outputs}
    if noted := notes.read(model, _KEY):
        return {name: each for name, each in noted.items() if name in names[0] and each["output"] in names[1]}
    named = (x for x in model.graph.inputs if x.shape and _NAMED_SO.search(f"{x.name} {x.shape}"))
    return {x.name: found for x in named if (found := _appended(model, x) or _by_name(x, names[1]))}


def remember(model: Model, found: Caches) -> None:
    notes.write(model, _KEY, found)


def _appended(model: Model, past: Variable) -> records.Cache | None:
    for node in past.consumers:
        if node.is_op("Concat") and node.inputs[0] is past:
            axis = node.attrs["axis"] % len(shape := past.shape or [1])
            given = (y for y in model.graph.outputs if _copied_from(y) is node.outputs[0])
            if not isinstance(shape[axis], int) and (output := next(given, None)):
                return {"output": output.name, "axis": axis}
    return None


def _copied_from(tensor: Tensor) -> Tensor:
    while tensor.producer and tensor.producer.is_op("Identity", "Cast"):
        tensor = tensor.producer.inputs[0]
    return tensor


def _by_name(past: Variable, outputs: set[str]) -> records.Cache | None:
    """Where a fused operator does the appending. The keys of an encoder's states do not grow."""
    output = _PAST.sub("present", past.name, 1)
    free = [axis for axis, size in enumerate(past.shape or ()) if axis and not isinstance(size, int)]
    grows = output != past.name and output in outputs and len(free) == 1 and "encoder" not in past.name
    return {"output": output, "axis": free[0]} if grows else None
