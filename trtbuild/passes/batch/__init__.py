"""Free a batch that an exporter wrote into the graph."""

from dataclasses import asdict

from trtbuild.errors import ModelError
from trtbuild.passes.batch.detection import Baked, hidden_batch
from trtbuild.passes.batch.following import follow
from trtbuild.passes.batch.tracking import MixesSamplesError, Place, Tracker
from trtbuild.passes.batch.views import with_any_size, with_size
from trtbuild.passes.context import Context


def free_batch(context: Context) -> None:
    """Follow the batch through the graph at the size that it was exported for, and make each constant that
    holds that size follow the input instead. A node that would then mix samples is refused.
    """
    note = context.notes.get("batch")
    if note and note.get("settled"):
        return
    baked = Baked(note["names"], note["size"], note["declared"]) if note else hidden_batch(context)
    if baked is None:
        return
    try:
        tracker = _track(context, baked)
    except MixesSamplesError as mixing:
        if not baked.declared:
            context.declined(mixing.node, f"the batch is left at {baked.size}, because {mixing}")
            return
        raise ModelError(
            f"The batch of {baked.size} cannot be freed: {mixing}, which would mix samples.",
            f"Keep the batch at {baked.size} in the profile, or export the model with a dynamic batch.",
        ) from None
    repairs = tracker.size_repairs or tracker.spreads
    if not repairs and not note:
        return
    context.notes["batch"] = asdict(baked) | {"settled": not repairs and not tracker.lost_at, "tracked": True}
    if baked.declared and not (note or {}).get("tracked"):
        names = [tensor.name for tensor in context.model.graph.inputs if tensor in tracker.places]
        context.changed(names, f"the fixed batch of {baked.size} now follows the profile", correction=True)
    for node, repair in repairs:
        repair()
        context.changed(node, f"a batch of {baked.size} was written into it", correction=True)


def _track(context: Context, baked: Baked) -> Tracker:
    pinned, free = with_size(context, baked.names, baked.size), with_any_size(context, baked.names)
    tracker = Tracker(context, baked, pinned, free)
    for tensor in context.model.graph.inputs:
        if axes := [axis for axis, dim in enumerate(tensor.shape or ()) if dim in baked.names]:
            tracker.places[tensor] = Place(axes[0])
    follow(tracker, context.model.graph)
    return tracker
