"""Free a batch that an exporter wrote into the graph."""

from dataclasses import replace

from trtbuild.errors import ModelError
from trtbuild.passes.batch.detection import Baked, hidden_batch, ranging_alike, runs_at_one
from trtbuild.passes.batch.lifting import lift
from trtbuild.passes.batch.search import track
from trtbuild.passes.batch.tracking import DropsBatchError, MixesSamplesError, Tracker
from trtbuild.rewrite.context import Context

_STEP_ALONG_AN_AXIS = ("AveragePool", "Conv", "ConvTranspose", "CumSum", "GRU", "LSTM", "MaxPool", "RNN")


def free_batch(context: Context) -> None:
    """Follow the batch through the graph at the size that it was exported for, and make each constant that
    holds that size follow the input instead. A node that would then mix samples is refused.
    """
    note, memory = context.notes.get("batch"), context.memory
    if memory.batch_is_settled:
        return
    baked = Baked.from_note(note) if note else hidden_batch(context)
    if baked is None:
        return
    try:
        tracker = _track_with_other_inputs(context, baked)
    except DropsBatchError as dropping:
        context.notes["batch"] = note or baked.to_note()
        context.changed(dropping.repair(), "keeps the batch axis", correction=True)
        return
    if mixing := tracker.mixing:
        if not baked.declared and not note:  # with a note, part of the graph has been freed already
            context.declined(mixing.node, f"the batch is left at {baked.size}, because {mixing}")
            return
        if baked.declared and _is_no_batch(context, baked, mixing):
            _free_as_a_length(context, baked)
            return
        raise ModelError(
            f"The batch of {baked.size} cannot be freed: {mixing}, which would mix samples.",
            f"Keep the batch at {baked.size} in the profile, or export the model with a dynamic batch. "
            "`model.outputs` can end the model before that node. "
            "If this axis is no batch, set `rewrite: {skip: [free_batch]}`.",
        )
    if tracker.lifts:
        context.notes["batch"], memory.batch_is_lifted = note or baked.to_note(), True
        lift(tracker)
        context.changed(tracker.lifts, "the batch gets an axis of its own", correction=True)
        return
    repairs = tracker.size_repairs or tracker.spreads
    if not repairs and not note:
        return
    if not note and runs_at_one(context, baked):
        baked = replace(baked, runs_at_one=True)
        context.warn(
            f"A batch of {baked.size} is written into the source, which runs at a batch of 1 only by "
            "broadcasting against it. The correction stands there too, so that result is not the source's."
        )
    if len(tracker.baked.names) > 1:
        baked = _with_one_name(context, replace(baked, names=tracker.baked.names))
        context.notes["batch"] = baked.to_note()
        return
    context.notes["batch"] = baked.to_note()
    memory.batch_is_settled = not repairs and not tracker.lost_at
    if baked.declared and not memory.batch_is_tracked:
        names = [tensor.name for tensor in context.model.graph.inputs if tensor in tracker.places]
        context.changed(names, f"the fixed batch of {baked.size} now follows the profile", correction=True)
    memory.batch_is_tracked = True
    for node, repair in repairs:
        repair()
        context.changed(node, f"a batch of {baked.size} was written into it", correction=True)


def _is_no_batch(context: Context, baked: Baked, mixing: MixesSamplesError) -> bool:
    """Whether the model shows that the axis which it works along holds steps or entries, not samples."""
    carriers = [list(x.shape) for x in context.model.graph.inputs if x.shape and baked.names[0] in x.shape]
    are_vectors = all(len(shape) == 1 for shape in carriers)
    time_major = all(len(shape) <= 3 and shape[:2] == [baked.names[0], 1] for shape in carriers)
    return baked.size > 1 and (are_vectors or time_major or mixing.node.is_op(*_STEP_ALONG_AN_AXIS))


def _free_as_a_length(context: Context, baked: Baked) -> None:
    inputs = context.model.graph.inputs
    taken = {dim for tensor in inputs for dim in tensor.shape or ()}
    name = next(option for n in range(len(taken) + 1) if (option := f"length{n or ''}") not in taken)
    carriers = [tensor for tensor in inputs if baked.names[0] in (tensor.shape or ())]
    for tensor in carriers:
        tensor.shape = [name if dim == baked.names[0] else dim for dim in tensor.shape or ()]
    del context.notes["batch"]
    context.memory.sizes_are_freed = context.memory.batch_is_tracked = False
    context.notes.setdefault("freed", {})[name] = baked.size
    context.changed([x.name for x in carriers], f"the model works along the freed axis, so that is '{name}'")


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
