"""Raise the opset as far as a precision needs: BF16 Conv exists from 22, FP16 Q/DQ scales from 19."""

from collections.abc import Sequence
from contextlib import suppress

from trtbuild import graph, shapes
from trtbuild.cpu.rounding import BF16, make_twin
from trtbuild.engine import Backend
from trtbuild.errors import ModelError
from trtbuild.graph import Model, Node, clone
from trtbuild.graph.opset import raise_opset
from trtbuild.precision.census import precision_of
from trtbuild.precision.operators import ports
from trtbuild.profiles import Profile
from trtbuild.target import Refusal

BF16_AND_CHANNEL_SCALES, FP16_SCALES, BLOCKS, ALL_BF16 = 13, 19, 21, 22


def refused(model: Model, profiles: Sequence[Profile], backend: Backend) -> dict[Node, Refusal]:
    return backend.refusals(model, shapes.infer(model, profiles), profiles)


def prepared(model: Model, precision: str, profiles: Sequence[Profile], backend: Backend) -> Model:
    """An annotated copy. It stops at a lower opset if the best one would lose a node that builds now."""
    if precision_of(model) not in ("fp32", precision):  # a 16-bit source, wanted in another type
        model = _at(model, model.opset, profiles)
        make_twin(model, rounds=False)
    if precision == "fp16":
        return _at(model, model.opset, profiles)
    basic = _at(model, BF16_AND_CHANNEL_SCALES, profiles)
    if precision in ("fp8", "int4-weights"):
        return _at(model, FP16_SCALES if precision == "fp8" else BLOCKS, profiles)
    best = ALL_BF16 if precision == "bf16" else FP16_SCALES
    if (
        basic.opset < best
        and backend.target.takes_16_bit_scales
        and (precision != "bf16" or _gains_bf16(basic))
    ):
        with suppress(ModelError):
            raised = _at(basic, best, profiles)
            if not (now := refused(raised, profiles, backend)) or len(now) <= len(
                refused(basic, profiles, backend)
            ):
                return raised
    return basic


def _at(model: Model, opset: int, profiles: Sequence[Profile]) -> Model:
    result = clone(model)
    raise_opset(result, opset)
    shapes.annotate(result, shapes.infer(result, profiles))
    return result


def _gains_bf16(model: Model) -> bool:
    return any(
        ports(n, BF16, ALL_BF16) and not ports(n, BF16, model.opset) for n in graph.all_nodes(model.graph)
    )
