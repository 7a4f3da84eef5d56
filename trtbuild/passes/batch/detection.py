"""Find a batch size that is written into a graph whose inputs already leave the batch free."""

from dataclasses import dataclass

from trtbuild import shapes
from trtbuild.graph import Node
from trtbuild.passes.batch.views import mentions, opt_sizes, with_any_size
from trtbuild.passes.context import Context

_SIZES_TRIED = range(1, 258)


@dataclass(frozen=True)
class Baked:
    names: list[str]  # of the inputs' batch dimensions
    size: int
    declared: bool  # whether the inputs themselves fixed it


def hidden_batch(context: Context) -> Baked | None:
    if (names := _time_major_names(context)) and (size := _only_size_that_runs(context, names)):
        return Baked(names, size, declared=False)
    if not (names := _batch_names(context)):
        return None
    size = _only_size_that_runs(context, names) or _size_that_swallows_the_batch(context, names)
    if not size:
        _warn_of_fixed_outputs(context, names)
    return Baked(names, size, declared=False) if size else None


def ranging_alike(context: Context, name: str) -> list[str]:
    """The name, and the inputs' leading dimensions that the profiles range as they do it."""
    spans = _spans(context, 0)
    span = (_spans(context, 1) | spans).get(name)
    return [name, *(other for other in spans if other != name and spans[other] == span)]


def _spans(context: Context, axis: int) -> dict[str, list[tuple[int, int]]]:
    return {
        name: [(p.shapes[tensor.name].min[axis], p.shapes[tensor.name].max[axis]) for p in context.profiles]
        for tensor in context.model.graph.inputs
        if tensor.shape and len(tensor.shape) > axis and isinstance(name := tensor.shape[axis], str)
    }


def _batch_names(context: Context) -> list[str]:
    """The leading dimensions that range as the first does, if the profile lets that be more than 1."""
    spans = _spans(context, 0)
    first = next((span for span in spans.values() if max(high for _, high in span) > 1), None)
    return [name for name, span in spans.items() if span == first]


def _time_major_names(context: Context) -> list[str]:
    """An input's second dimension, where a recurrent layer takes that as its batch."""
    second = _spans(context, 1).keys() - _spans(context, 0).keys()
    for node in context.nodes("GRU", "LSTM", "RNN"):
        shape = context.shapes.shape(node.inputs[0]) or ()
        if len(shape) == 3 and (name := str(shape[0 if node.attrs.get("layout") else 1])) in second:
            return [name]
    return []


def _only_size_that_runs(context: Context, names: list[str]) -> int | None:
    if not any(
        not demand.condition or mentions(demand.condition, names) for demand in context.shapes.demands
    ):
        return None
    others = opt_sizes(context)
    conditions = [d.condition for d in with_any_size(context, names).demands if mentions(d.condition, names)]
    running = []
    for size in _SIZES_TRIED:
        if all(_holds(condition, others | dict.fromkeys(names, size)) for condition in conditions):
            running.append(size)
        if len(running) > 2:
            return None
    # A batch of 1 may run beside the real one, by broadcasting.
    return running[-1] if running and running[:-1] in ([], [1]) else None


def _holds(condition: int | shapes.Expr, sizes: dict[str, int]) -> bool:
    try:
        return bool(condition.evaluate(sizes) if isinstance(condition, shapes.Expr) else condition)
    except ArithmeticError:
        return False
    except KeyError:
        return True


def _size_that_swallows_the_batch(context: Context, names: list[str]) -> int | None:
    """A Reshape to [1, -1, ...] runs at any batch, and may be meant. The declared outputs tell."""
    for node in context.nodes("Reshape", "Resize", "Flatten"):
        old, new = context.shapes.shape(node.inputs[0]), context.shapes.shape(node.outputs[0])
        if not old or not new or str(old[0]) not in names or not isinstance(new[0], int):
            continue
        if node.op == "Resize" and len(new) >= 4:  # no image is resized across its samples
            return new[0]
        if any(str(dim) in names for dim in new) or not _reaches_an_output(context, new[0]):
            continue
        if _contradicts_declaration(context, names, new[0]):
            return new[0]
        _warn(context, node, new[0])
    return None


def _reaches_an_output(context: Context, size: int) -> bool:
    return any((context.shapes.shape(output) or [None])[0] == size for output in context.model.graph.outputs)


def _contradicts_declaration(context: Context, names: list[str], size: int) -> bool:
    for output in context.model.graph.outputs:
        real, declared = context.shapes.shape(output), output.shape
        if not real or not declared or len(real) != len(declared) or real[0] != size:
            continue
        if isinstance(declared[0], str) and not declared[0].startswith("unk__"):
            return True
        if any(
            isinstance(said, int) and mentions(dim, names) for said, dim in zip(declared, real, strict=True)
        ):
            return True
    return False


def _warn(context: Context, node: Node, size: int) -> None:
    context.warn(
        f"{node.label} gives its output a first dimension of {size} whatever the batch, and the model's "
        "outputs are declared that way, so it is kept. If that dimension is the batch, export the model with "
        "a fixed batch, and let the profile free it."
    )


def _warn_of_fixed_outputs(context: Context, names: list[str]) -> None:
    for output in context.model.graph.outputs:
        real, declared = context.shapes.shape(output), output.shape
        if real and declared and declared[0] in names and isinstance(real[0], int):
            context.warn(
                f"The output '{output.name}' is declared with the batch '{declared[0]}' first, but the graph "
                f"makes that axis {real[0]} long at every batch. If it should follow the batch, export the "
                "model with a dynamic batch."
            )
