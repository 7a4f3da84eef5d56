"""Free a batch that an exporter wrote into the graph."""

from dataclasses import asdict

from trtbuild.errors import ModelError
from trtbuild.passes.batch.detection import Baked, hidden_batch
from trtbuild.passes.batch.search import track
from trtbuild.passes.batch.tracking import DropsBatchError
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
        tracker = track(context, baked)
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
    context.notes["batch"] = asdict(baked) | {"settled": not repairs and not tracker.lost_at, "tracked": True}
    if baked.declared and not (note or {}).get("tracked"):
        names = [tensor.name for tensor in context.model.graph.inputs if tensor in tracker.places]
        context.changed(names, f"the fixed batch of {baked.size} now follows the profile", correction=True)
    for node, repair in repairs:
        repair()
        context.changed(node, f"a batch of {baked.size} was written into it", correction=True)
