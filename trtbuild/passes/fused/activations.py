import math
from typing import Any

from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import Term

_PARAMETERS = {
    "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "HardSwish": (), "LeakyRelu": ("alpha",), "Relu": (),
    "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (), "Softsign": (), "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}  # fmt: skip


def activate(site: Site, x: Term, parameters: dict[str, float]) -> Term:
    """Apply the activation that a FusedConv or FusedGemm names."""
    name, listed = site.attrs.get("activation"), site.attrs.get("activation_params")
    listed = listed if isinstance(listed, list) else []
    if not name:
        return x
    if name == "Clip" and len(listed) == 2:
        return x.clip(*listed)
    if name not in _PARAMETERS:
        raise DeclinedError(f"there is no rule for its activation '{name}'")
    if name == "HardSwish":
        return x * x.op("HardSigmoid", alpha=1 / 6, beta=0.5)
    given: dict[str, Any] = dict(zip(_PARAMETERS[name], listed, strict=False)) | parameters
    return x.op(name, **{key: given.get(key) for key in _PARAMETERS[name]})


def exact_gelu(x: Term) -> Term:
    if x.builder.model.opset >= 20:
        return x.op("Gelu")
    return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


def tanh_gelu(x: Term) -> Term:
    if x.builder.model.opset >= 20:
        return x.op("Gelu", approximate="tanh")
    gate = ((x + x.op("Pow", x.like(3)) * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh")
    return x * 0.5 * (gate + 1)


def gelu(site: Site) -> Results:
    return exact_gelu(site.real().plus(site.optional(1)))


def fast_gelu(site: Site) -> Results:
    return tanh_gelu(site.real().plus(site.optional(1)))


def quick_gelu(site: Site) -> Results:
    return site.real() * (site.real() * float(site.attrs.get("alpha", 1.702))).op("Sigmoid")


def bias_split_gelu(site: Site) -> Results:
    x, half = site.real() + site.input(1), site.input(1).dims([0]) // 2
    return x.part(-1, 0, half) * exact_gelu(x.part(-1, half))


def bias_add(site: Site) -> Results:
    return site.input() + site.input(1) + site.input(2)
