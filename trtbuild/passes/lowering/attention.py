"""The forms of Attention that TensorRT's own layer does not compute."""

import numpy as np

from trtbuild.graph import Constant, Tensor
from trtbuild.ops import CARRY_A_MASK
from trtbuild.rewrite.rewiring import made_by
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, INT32
from trtbuild.walk import reach

_KEY, _MASK, _LENGTHS = 1, 3, 6
_SMALLEST_FUSED_HEAD = 16
_PADS_SHORT_MASKS = 24  # the opset
_STANDS_FOR_NEVER = 1e4  # BERT's; most models take the lowest float
# From a mask that `guard_hidden_rows` made back to the one that it was given.
_GUARDS = {"Or": (1, ["Equal", "ReduceMax", "Cast"]), "Where": (0, ["IsInf", "ReduceMax"])}


def is_misread(site: Site) -> bool:
    """The parser knows of neither key lengths nor windows, and broadcasts a mask that ONNX pads."""
    if site.has(_LENGTHS) or any(site.attrs.get(f"{end}_window_size", -1) >= 0 for end in ("left", "right")):
        return True
    if not site.has(_MASK) or site.context.model.opset < _PADS_SHORT_MASKS:
        return False
    return site.fixed(-1, _MASK) == 1 and site.fixed(-2, _KEY) != 1


def has_no_fused_kernel(site: Site) -> bool:
    """The parser takes more forms than there are kernels for."""
    width, precision = site.fixed(-1), site.context.config.precision.type
    gets_qdq = precision in ("int8", "fp8") and site.target.fuses_quantized_attention
    is_half = site.dtype().name in ("float16", "bfloat16") or (precision != "fp32" and not gets_qdq)
    if width is None or not is_half or (site.has(_MASK) and site.attrs.get("is_causal")):
        return True
    head = width // site.attrs.get("q_num_heads", 1) if site.rank() == 3 else width
    return bool(head < _SMALLEST_FUSED_HEAD or head % 8)


def may_hide_a_row(site: Site) -> bool:
    """Whether its mask may leave a query without a key. The forms that are expanded need no guard."""
    if not site.has(_MASK) or site.has(4) or len(site.node.outputs) > 1 or site.dtype(_MASK).kind in "iu":
        return False
    if (mask := site.known(_MASK)) is None:
        return not _is_guarded(site) and not _hides_with_finite_values(site)
    hidden = ~mask if mask.dtype == BOOL else np.isneginf(mask.astype(np.float32))
    return bool(np.atleast_1d(hidden).all(-1).any())


def _hides_with_finite_values(site: Site) -> bool:
    """A mask that is made from a huge number, and from no infinity, hides no key altogether."""

    def is_float(x: Tensor) -> bool:
        dtype = x.dtype if isinstance(x, Constant) else site.context.shapes.dtype(x)
        return dtype is not None and dtype.kind in "fV"

    def sources(x: Tensor) -> list[Tensor]:
        maker = made_by(x, "ConstantOfShape", *CARRY_A_MASK) if is_float(x) else None
        return [*maker.inputs, *(v for v in maker.attrs.values() if isinstance(v, Constant))] if maker else []

    constants = [x for x in reach([site.tensor(_MASK)], sources) if isinstance(x, Constant) and is_float(x)]
    largest = max([0.0, *(float(np.abs(x.values.astype(np.float64)).max(initial=0)) for x in constants)])
    return _STANDS_FOR_NEVER <= largest < np.inf


def _is_guarded(site: Site) -> bool:
    opener = site.tensor(_MASK).producer
    if opener is None or not opener.is_op(*_GUARDS):
        return False
    index, steps = _GUARDS[opener.op]
    tensor = opener.inputs[index]
    for op in steps:
        step = tensor.producer
        if step is None or not step.is_op(op):
            return False
        tensor = step.inputs[0]
    return True


def guard_hidden_rows(site: Site) -> Results:
    """a query whose keys are all masked gives zeros, which TensorRT does not promise"""
    mask = site.input(_MASK)
    if mask.dtype == BOOL:
        hidden = mask.to(INT32).reduce("Max", [-1], keep=True).equals(0)
        opened = mask | hidden
    else:
        hidden = mask.reduce("Max", [-1], keep=True).op("IsInf", gives=BOOL)
        opened = mask.like(0).where(hidden, mask)
    (y,) = site.again([*site.inputs()[:_MASK], opened])
    if site.rank() == 4:
        return y.like(0).where(hidden, y)
    hidden = hidden.unsqueeze(*range(4 - site.rank(_MASK))).transpose(0, 2, 1, 3)
    by_head = y.reshape(0, 0, site.attrs["q_num_heads"], -1)
    return y.like(0).where(hidden, by_head).reshape(0, 0, -1)
