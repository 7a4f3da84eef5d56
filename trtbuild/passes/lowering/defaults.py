"""Attributes and inputs for which TensorRT's parser assumes another default than ONNX does."""

import numpy as np

from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT

_DEFAULTS: dict[str, dict[str, float]] = {
    "RoiAlign": {"sampling_ratio": 0},
    "Selu": {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323},
    "Trilu": {"upper": 1},
}
OPERATORS = " ".join(_DEFAULTS)
_SCORE_THRESHOLD = 4


def omits_attribute(site: Site) -> bool:
    return site.node.op in site.target.operators and any(
        name not in site.attrs for name in _DEFAULTS[site.node.op]
    )


def name_attributes(site: Site) -> Results:
    """its defaults are written out, since TensorRT assumes others"""
    missing = {name: value for name, value in _DEFAULTS[site.node.op].items() if name not in site.attrs}
    return site.again(site.inputs(), 1, **missing)


def name_threshold(site: Site) -> Results:
    """without a score threshold ONNX keeps every box, and TensorRT only those that score above 0"""
    given = [site.optional(index) for index in range(_SCORE_THRESHOLD)]
    return site.again([*given, site.term([float(np.finfo(FLOAT).min)], FLOAT)])
