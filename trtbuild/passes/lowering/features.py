"""Numeric feature steps, as scikit-learn's converter writes them."""

import numpy as np

from trtbuild.graph import Array
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, INT64, Term


def _rows(site: Site) -> Term:
    return site.input().unsqueeze(0) if site.rank() == 1 else site.input()


def extract(site: Site) -> Results:
    """written as Gather"""
    return _rows(site).take(site.input(1).reshape(-1), -1)


def binarize(site: Site) -> Results:
    """written as a comparison"""
    return (site.input().to(FLOAT) > float(site.attrs.get("threshold", 0.0))).to(site.dtype())


def scale(site: Site) -> Results:
    """written as a difference and a product"""
    return (site.input().to(FLOAT) - (site.attrs.get("offset") or 0)) * (site.attrs.get("scale") or 1)


def tf_idf(site: Site) -> Results:
    """each run of tokens is compared with the pool of n-grams"""
    attrs = site.attrs
    if not attrs.get("pool_int64s"):
        raise DeclinedError("TensorRT has no strings")
    pool, columns = np.array(attrs["pool_int64s"]), np.array(attrs["ngram_indexes"])
    tokens, starts = _rows(site).to(INT64), [*attrs["ngram_counts"], len(pool)]
    counts, taken = [], 0
    for size in range(1, len(starts)):
        grams = pool[starts[size - 1] : starts[size]].reshape(-1, size)
        if len(grams):
            wanted = attrs["min_gram_length"] <= size <= attrs["max_gram_length"]
            counts.append(_occurrences(site, tokens, grams) * int(wanted))
        taken += len(grams)
    found = counts[0].op("Concat", *counts[1:], axis=1).pad(2, 1, 0, 1)
    if len(set(columns.tolist())) != taken:
        raise DeclinedError("several of its n-grams share a column")
    source = np.full(columns.max() + 1, taken)
    source[columns] = np.arange(taken)
    found = found.take(source, 1)
    if attrs["mode"] == "IDF":
        found = found.at_most(1)
    if attrs["mode"] != "TF" and attrs.get("weights"):
        found = found * attrs["weights"]
    return found.squeeze(0) if site.rank() == 1 else found


def _occurrences(site: Site, tokens: Term, grams: Array) -> Term:
    """How often each of `grams` [count, size] occurs in each row."""
    size, length = grams.shape[1], site.size(-1)
    gaps = np.arange(1, 2 if size == 1 else site.attrs["max_skip_count"] + 2)
    starts = site.arange(length).unsqueeze(1)
    matches: Term = (starts + gaps * (size - 1) < length).trailing(1)
    for place in range(size):
        token = tokens.take((starts + gaps * place).at_most(length - 1), 1)
        matches = matches & token.trailing(1).equals(grams[:, place])
    return matches.to(FLOAT).reduce("Sum", [1, 2])
