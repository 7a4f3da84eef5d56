from typing import Any

from trtbuild.passes.fused.activations import activate, tanh_gelu
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import Term

_CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_GEMM_ATTRIBUTES = ("alpha", "beta", "transA", "transB")


def _copied(site: Site, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: site.attrs.get(name) for name in names}


def fused_conv(site: Site) -> Results:
    x = site.real().op("Conv", site.input(1), site.optional(2), **_copied(site, _CONV_ATTRIBUTES))
    return activate(site, x.plus(site.optional(3)), {})


def nhwc_conv(site: Site) -> Results:
    last = site.rank(1) - 1
    x, weight = (site.input(i).transpose(0, last, *range(1, last)) for i in (0, 1))
    x = x.op("Conv", weight, site.optional(2), **_copied(site, _CONV_ATTRIBUTES))
    return x.transpose(0, *range(2, last + 1), 1)


def fused_gemm(site: Site) -> Results:
    x = site.real().op("Gemm", site.input(1), site.optional(2), **_copied(site, _GEMM_ATTRIBUTES))
    own = [key for key in ("alpha", "beta", "gamma") if f"activation_{key}" in site.attrs]
    return activate(site, x, {key: site.attrs[f"activation_{key}"] for key in own})


def fused_matmul(site: Site) -> Results:
    return _operand(site, 0, "A").op("MatMul", _operand(site, 1, "B")) * float(site.attrs.get("alpha", 1))


def _operand(site: Site, index: int, side: str) -> Term:
    x, swaps, moves_batch = (
        site.real(index),
        site.attrs.get(f"trans{side}"),
        site.attrs.get(f"transBatch{side}"),
    )
    if not (swaps or moves_batch) or (rank := site.rank(index)) < 2:
        return x
    order = [*range(1, rank - 1), 0, rank - 1] if moves_batch else list(range(rank))
    return x.op("Transpose", perm=[*order[:-2], order[-1], order[-2]] if swaps else order)


def gemm_fast_gelu(site: Site) -> Results:
    return tanh_gelu(site.real().op("MatMul", site.input(1)).plus(site.optional(2)))
