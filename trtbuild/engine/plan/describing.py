"""The report's `plan`, from the builder's listing and the graph."""

from collections.abc import Sequence

from trtbuild import records, shapes, text
from trtbuild.engine.plan import advice
from trtbuild.engine.plan.kernels import kernels_of
from trtbuild.engine.plan.listing import Listing
from trtbuild.engine.plan.traffic import Meter, Traffic
from trtbuild.graph import Model
from trtbuild.profiles import Profile

# Scratch space and padding come on top of the tensors, but not without end.
_SENSIBLE_FACTOR, _SENSIBLE_EXTRA = 8, 1 << 30
_NOT_GIVEN = "the builder did not give the memory for {}"


def describe(listing: Listing, model: Model, profiles: Sequence[Profile], engine_bytes: int) -> records.Plan:
    analysis, kernels = shapes.infer(model, profiles), kernels_of(listing, model)
    each_profile: Sequence[Profile | None] = profiles or (None,)
    usual, largest = (
        [Meter(model, analysis, profile, corner).measure(kernels) for profile in each_profile]
        for corner in ("opt", "max")
    )
    inputs = {x.name for x in model.graph.inputs}  # the Cast of one is named after it
    plan: records.Plan = {
        "origin": listing.origin,
        "kernels": len(kernels),
        "fused_attention": sum(kernel.kind == "attention" for kernel in kernels),
        "dropped": {},
        "has_branches": listing.has_branches,
        "layers": [
            {
                "name": kernel.layer.name,
                "kind": kernel.kind,
                "dtype": kernel.dtype,
                "nodes": [name for name in kernel.source_names if name not in inputs],
                "bytes_moved": traffic.moved,
                "changes": kernel.changes,
            }
            for kernel, traffic in zip(kernels, usual[0], strict=True)
        ],
        "advice": [],
    }
    _add_figures(plan, listing, engine_bytes, usual[0], largest)
    plan["advice"] = advice.on_kernels(model, analysis, kernels)
    plan["advice"] += advice.on_profiles(plan.get("activation_bytes", 0), kernels, usual, largest)
    return plan


def _add_figures(
    plan: records.Plan,
    listing: Listing,
    engine_bytes: int,
    usual: list[Traffic],
    largest: list[list[Traffic]],
) -> None:
    dropped = plan["dropped"]
    written = [each.written for profile in largest for each in profile]
    all_at_once = sum(filter(None, written))
    if (activations := listing.activation_bytes) is None:
        dropped["activation_bytes"] = _NOT_GIVEN.format("activations")
    elif None not in written and activations > _SENSIBLE_FACTOR * all_at_once + _SENSIBLE_EXTRA:
        dropped["activation_bytes"] = (
            f"the builder's {text.size(activations)} of activations makes no sense, since all the kernels"
            f" together write {text.size(all_at_once)}"
        )
    else:
        plan["activation_bytes"] = activations
    if (weights := listing.weight_bytes) is None:
        dropped["weight_bytes"] = _NOT_GIVEN.format("weights")
    elif weights > _SENSIBLE_FACTOR * engine_bytes + _SENSIBLE_EXTRA:
        dropped["weight_bytes"] = (
            f"the builder's {text.size(weights)} of weights is far more than the file holds"
        )
    else:
        plan["weight_bytes"] = weights
    if unknown := sum(each.moved is None for each in usual):
        dropped["bytes_moved"] = f"the sizes are not known for {text.counted(unknown, 'kernel')}"
    else:
        plan["bytes_moved"] = sum(each.moved or 0 for each in usual)
