"""Ensembles of decision trees. All trees are walked at once, one level at a step."""

from typing import Any

import numpy as np

from trtbuild.graph import Array, Constant
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import BOOL, FLOAT, Term

_DEEPEST = 256
_MEMBER = 6
# For each of ONNX's modes, whether a value that is below, at or above the split takes the true branch.
_TRUE_WHEN = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 1, 0]], bool)
_UNEQUAL = 5
_AVERAGE, _SUM, _MIN, _MAX = range(4)


def _array(value: Any) -> Array:
    return value.values if isinstance(value, Constant) else np.asarray(value)


def tree_ensemble(site: Site) -> Results:
    """its trees are walked by gathering, one level at a time"""
    if site.dtype() != FLOAT:
        raise DeclinedError("its input is not float32")
    if site.attrs.get("post_transform"):
        raise DeclinedError("it has a post_transform, and ONNX and ONNX Runtime number those differently")
    leaves = _leaves(site)
    weights = site.term(_array(site.required("leaf_weights")), FLOAT).take(leaves).trailing(1)
    targets = site.term(site.required("leaf_targetids")).take(leaves).trailing(1)
    counts = targets.equals(np.arange(site.required("n_targets")))
    function = site.attrs.get("aggregate_function", _SUM)
    if function in (_AVERAGE, _SUM):
        total = weights.where(counts, 0).reduce("Sum", [1])
        return total / len(site.attrs["tree_roots"]) if function == _AVERAGE else total
    op, idle = ("Min", np.inf) if function == _MIN else ("Max", -np.inf)
    best = weights.where(counts, idle).reduce(op, [1])
    return best.where(counts.to(FLOAT).reduce("Max", [1]) > 0, 0)


def _leaves(site: Site) -> Term:
    """The leaf that each sample reaches in each tree."""
    modes, splits = (_array(site.required(f"nodes_{name}")) for name in ("modes", "splits"))
    count, roots = len(modes), np.array(site.required("tree_roots"))
    # Leaves are numbered after the inner nodes. Wherever they are looked up as one, the result is dropped.
    true, false = (
        np.array(site.required(f"nodes_{side}nodeids"))
        + count * np.array(site.required(f"nodes_{side}leafs"))
        for side in ("true", "false")
    )
    missing = np.array(site.attrs.get("nodes_missing_value_tracks_true") or [0] * count, bool) | (
        modes == _UNEQUAL
    )
    branches = np.where(np.column_stack([_TRUE_WHEN[modes], missing]), true[:, None], false[:, None])
    following, features = site.term(branches.reshape(-1)), site.term(site.required("nodes_featureids"))
    bounds, sets = site.term(splits, FLOAT), _sets(site, modes, splits)
    x = site.input()
    at = site.term(roots).expand(site.size(0), len(roots))
    for _ in range(_depth(roots, true, false)):
        inner = at.at_most(count - 1)
        value = x.op("GatherElements", features.take(inner), axis=1)
        if sets is None:
            is_at = value.equals(bounds.take(inner))
        else:
            is_at = value.trailing(1).equals(sets.take(inner)).to(FLOAT).reduce("Max", [2]) > 0
        side = site.term(1).where(is_at, site.term(0).where(value < bounds.take(inner), 2))
        column = site.term(3).where(value.op("IsNaN", gives=BOOL), side)
        at = following.take(inner * 4 + column).where(at < count, at)
    return at - count


def _sets(site: Site, modes: Array, splits: Array) -> Term | None:
    """For each node, the values that count as being at its split. NaN fills the rows."""
    if _MEMBER not in modes:
        return None
    listed = _array(site.required("membership_values"))
    members = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    table = np.full((len(modes), max(map(len, members))), np.nan, FLOAT)
    table[:, 0] = np.where(modes == _MEMBER, np.nan, splits)
    for node, values in zip(np.flatnonzero(modes == _MEMBER), members, strict=False):
        table[node, : len(values)] = values
    return site.term(table, FLOAT)


def _depth(level: Array, true: Array, false: Array) -> int:
    for depth in range(_DEEPEST + 1):
        level = np.unique(level[level < len(true)])
        if not level.size:
            return depth
        level = np.concatenate([true[level], false[level]])
    raise DeclinedError(f"a tree is deeper than {_DEEPEST} levels")
