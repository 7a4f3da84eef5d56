"""Free a batch that an exporter wrote into the graph."""

from dataclasses import asdict, replace

from trtbuild.errors import ModelError
from trtbuild.passes.batch.detection import Baked, hidden_batch, ranging_alike
from trtbuild.passes.batch.search import track
from trtbuild.passes.batch.tracking import DropsBatchError, Tracker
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
        tracker = _track_with_other_inputs(context, baked)
    except DropsBatchError as dropping:
        context.notes["batch"] = note or asdict(baked)
        context.changed(dropping.node, "keeps the batch axis", correction=True)
        dropping.repair()
        return
    if mixing := tracker.mixing:
        if not baked.declared:
            context.declined(mixing.node, f"the batch is left at {baked.size}, because {mixing}")
            return
        raise ModelError(
            f"The batch of {baked.size} cannot be freed: {mixing}, which would mix samples.",
            f"Keep the batch at {baked.size} in the profile, or export the model with a dynamic batch.",
        )
    repairs = tracker.size_repairs or tracker.spreads
    if not repairs and not note:
        return
    if len(tracker.baked.names) > 1:
        baked = _with_one_name(context, tracker.baked)
        context.notes["batch"] = (note or {}) | asdict(baked)
        return
    context.notes["batch"] = asdict(baked) | {"settled": not repairs and not tracker.lost_at, "tracked": True}
    if baked.declared and not (note or {}).get("tracked"):
        names = [tensor.name for tensor in context.model.graph.inputs if tensor in tracker.places]
        context.changed(names, f"the fixed batch of {baked.size} now follows the profile", correction=True)
    for node, repair in repairs:
        repair()
        context.changed(node, f"a batch of {baked.size} was written into it", correction=True)


def _track_with_other_inputs(context: Context, baked: Baked) -> Tracker:
    """An input that the model leaves free shares a fixed batch, if the graph cannot be followed otherwise."""
    alone = track(context, baked)
    names = ranging_alike(context, baked.names[0])
    if not baked.declared or names == baked.names or not (alone.mixing or alone.lost_at):
        return alone
    together = track(context, replace(baked, names=names))
    is_better = not together.mixing and (alone.mixing or len(together.lost_at) < len(alone.lost_at))
    return together if is_better else alone


def _with_one_name(context: Context, baked: Baked) -> Baked:
    """The inputs' samples go together, so their batches must be equal."""
    name, *others = baked.names
    for tensor in context.model.graph.inputs:
        if any(dim in others for dim in tensor.shape or ()):
            tensor.shape = [name if dim in others else dim for dim in tensor.shape or ()]
            context.changed([tensor.name], f"its batch is now '{name}' too", correction=True)
    return replace(baked, names=[name])
