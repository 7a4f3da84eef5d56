"""Fix the sizes of a graph that was made for one sample, and only then give it a batch."""

from collections.abc import Callable
from dataclasses import replace

from trtbuild.graph import Tensor, clone
from trtbuild.passes.batch.detection import Baked, hidden_batch
from trtbuild.passes.batch.tracking import Place, Tracker
from trtbuild.passes.batch.views import profiles_at, with_any_size
from trtbuild.passes.batch.whole import lift_whole
from trtbuild.passes.bounding import has_data_sizes
from trtbuild.rewrite.context import Context, DeclinedError, Memory


def bound_each_sample(context: Context, settle: Callable[[Context], None]) -> None:
    """`settle` rewrites up to `bound_sizes`. It is given a copy, which is dropped if it fixed no size."""
    if {"free_batch", "bound_sizes"} & set(context.config.rewrite.skip) or not has_data_sizes(context):
        return
    note = context.notes.get("batch")
    baked = Baked.from_note(note) if note else hidden_batch(context)
    if baked is None or baked.size != 1:
        return
    trial = _for_one_sample(context, baked)
    settle(trial)
    if not any(change.rule == "bound_sizes" for change in trial.changes):
        return
    graph, pinned = trial.model.graph, trial.shapes
    places: dict[Tensor, Place] = {}
    for x, original in zip(graph.inputs, context.model.graph.inputs, strict=True):
        x.shape = original.shape
        if axes := [axis for axis, dim in enumerate(x.shape or ()) if dim in baked.names]:
            places[x] = Place(axes[0])
    trial.profiles, trial.rule = context.profiles, "free_batch"
    tracker = Tracker(trial, baked, pinned, with_any_size(trial, baked.names), places=places)
    counted = trial.notes["bounded"]["outputs"] if "bounded" in trial.notes else {}
    unbatched = [y for y in graph.outputs if y.name in counted and 0 in counted[y.name]["axes"]]
    try:
        gained = lift_whole(tracker, unbatched)
    except DeclinedError as reason:
        context.warn(f"The sizes that the data decides cannot be fixed for each sample apart: {reason}.")
        return
    _adopt(context, trial, baked, gained)


def _for_one_sample(context: Context, baked: Baked) -> Context:
    model = clone(context.model)
    for x in model.graph.inputs:
        x.shape = [1 if dim in baked.names else dim for dim in x.shape or ()]
    notes = context.notes.copy()
    notes.pop("batch", None)
    profiles, memory = profiles_at(context, baked.names, 1), Memory(batch_is_settled=True)
    return Context(model, context.config, profiles, context.parser, notes=notes, memory=memory)


def _adopt(context: Context, trial: Context, baked: Baked, gained: list[str]) -> None:
    vars(context.model).update(vars(trial.model))
    context.notes, context.memory, context.rule = trial.notes, trial.memory, "free_batch"
    context.notes["batch"] = replace(baked, declared=True).to_note()
    context.notes["batch"]["new_axes"] = gained
    for name, counted in context.notes["bounded"]["outputs"].items() if "bounded" in context.notes else ():
        counted["axes"] = [axis + (name in gained) for axis in counted["axes"]]
    context.changes += trial.changes
    context.warnings |= trial.warnings
    names = [x.name for x in context.model.graph.inputs]
    context.changed(names, "each sample has its own entries and counts, on an axis in front", correction=True)
