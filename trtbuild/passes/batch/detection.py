"""Find a batch size that is written into a graph whose inputs already leave the batch free."""

from dataclasses import dataclass

from trtbuild import shapes
from trtbuild.passes.batch.views import mentions, opt_sizes, with_any_size
from trtbuild.records import Batch
from trtbuild.rewrite.context import Context
from trtbuild.shapes.symbolic.bounds import LARGEST_SIZE
from trtbuild.shapes.symbolic.evaluation import at

_SIZES_TRIED = range(1, 258)


@dataclass(frozen=True)
class Baked:
    names: list[str]  # of the inputs' batch dimensions
    size: int
    declared: bool  # whether the inputs themselves fixed it
    runs_at_one: bool = False  # by accident, since 1 broadcasts against any size

    @classmethod
    def from_note(cls, note: Batch) -> "Baked":
        return cls(note["names"], note["size"], note["declared"], note.get("runs_at_one", False))

    def to_note(self) -> Batch:
        return Batch(names=self.names, size=self.size, declared=self.declared, runs_at_one=self.runs_at_one)


def hidden_batch(context: Context) -> Baked | None:
    """Only where the graph fails at other batches: wherever it runs, what it computes is what it means."""
    leading = _batch_names(context)
    for names in filter(None, (_time_major_names(context), leading)):
        if size := _only_size_that_runs(context, names):
            return Baked(names, size, declared=False)
    if leading:
        _warn_of_swallowed_batch(context, leading)
        _warn_of_fixed_outputs(context, leading)
    return None


def runs_at_one(context: Context, baked: Baked) -> bool:
    """Whether the profiles take in a batch of 1 that runs beside the baked one, by broadcasting."""
    accepted = shapes.accepted_by(context.shapes, context.profiles)
    return baked.size > 1 and any(_runs_within(accepted, name, 1, 1) for name in baked.names)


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
    if not running or running[:-1] not in ([], [1]):
        return None
    size, accepted = running[-1], shapes.accepted_by(context.shapes, context.profiles)
    for name in names:  # the other sizes were held at opt so far, and the inputs' batches together
        if _runs_within(accepted, name, 2, size - 1) or _runs_within(accepted, name, size + 1, LARGEST_SIZE):
            return None
    spans = [accepted.ranges(profile)[name] for profile in context.profiles for name in names]
    some_fail = any(high - low >= 2 or not {low, high} <= set(running) for low, high in spans)
    return size if some_fail else None


def _runs_within(accepted: shapes.Accepted, name: str, least: int, most: int) -> bool:
    for profile in accepted.profiles:
        space = accepted.space(profile)
        low, high = space.ranges[name]
        box = space.ranges | {name: (max(low, least), min(high, most))}
        if space.nearest(accepted.env(profile.at("opt")), box) is not None:
            return True
    return False


def _holds(condition: int | shapes.Expr, sizes: dict[str, int]) -> bool:
    try:
        return bool(at(condition, sizes))
    except ArithmeticError:
        return False
    except KeyError:
        return True


def _warn_of_swallowed_batch(context: Context, names: list[str]) -> None:
    """A Reshape to [1, -1, ...] runs at any batch, and may be meant."""
    first_sizes = {(context.shapes.shape(output) or [None])[0] for output in context.model.graph.outputs}
    for node in context.nodes("Reshape", "Resize", "Flatten"):
        old, new = context.shapes.shape(node.inputs[0]), context.shapes.shape(node.outputs[0])
        if not old or not new or str(old[0]) not in names or not isinstance(new[0], int):
            continue
        resizes_samples = node.op == "Resize" and len(new) >= 4
        if resizes_samples or (new[0] in first_sizes and not any(str(dim) in names for dim in new)):
            context.warn(
                f"{node.label} gives its output a first dimension of {new[0]} whatever the batch. The source "
                "runs that way, so it is kept. If that dimension is the batch, export the model with a fixed "
                "batch, and let the profile free it."
            )
            return


def _warn_of_fixed_outputs(context: Context, names: list[str]) -> None:
    for output in context.model.graph.outputs:
        real, declared = context.shapes.shape(output), output.shape
        if real and declared and declared[0] in names and isinstance(real[0], int):
            context.warn(
                f"The output '{output.name}' is declared with the batch '{declared[0]}' first, but the graph "
                f"makes that axis {real[0]} long at every batch. If it should follow the batch, export the "
                "model with a dynamic batch."
            )
