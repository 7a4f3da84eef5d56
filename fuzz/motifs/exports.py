"""What exporters get wrong or bake in, each beside what it was meant to be."""

import numpy as np

from fuzz.draft import Draft, UnsuitedError, Written


def mixed_integers(d: Draft):
    x = d.pick(range(6), "i", where=lambda x: x.dtype == np.int32)
    op, constant = d.one("Mul", "Add", "Max"), d.c(d.one(3, 1_000_000))
    finish = f"m = Mod(p, {d.c(1009)}) f = Cast<to=1>(m) y = Mul(f, {d.c(0.001)})"
    return Written(
        f"p = {op}({x}, {constant}) {finish}", f"w = Cast<to=7>({x}) p = {op}(w, {constant}) {finish}"
    )


def mixed_sizes(d: Draft):
    x = d.pick(range(2, 5))
    first = f"s = Shape({x}) h = Slice(s, {d.c([0])}, {d.c([1])})"
    text = f"{first} to = Concat<axis=0>(h, {{}}) y = Reshape({x}, to)"
    return Written(text.format(d.c([-1], np.int32)), text.format(d.c([-1])))


def scales_from_sizes(d: Draft):
    x = d.pick(range(4, 5))
    none = d.c([], np.float32)
    sizes = f"s = Shape({x}) new = Add(s, {d.c([0, 0, d.one(1, 5), d.one(2, 7)])})"
    ratio = "a = Cast<to=1>(new) b = Cast<to=1>(s) scales = Div(a, b)"
    resize = 'Resize<mode="linear", coordinate_transformation_mode="asymmetric">'
    no_scales = none if d.opset < 13 else '""'
    meaning = f"{sizes} y = {resize}({x}, {none}, {no_scales}, new)"
    return Written(f"{sizes} {ratio} y = {resize}({x}, {none}, scales)", meaning, overrules=True)


def baked_reshape(d: Draft):
    """An export at fixed sizes writes them into the target."""
    x = d.pick(range(2, 5))
    shape = list(x.arrays[0].shape)
    if d.kind not in ("fixed", "baked") or not x.fixed(-1):
        raise UnsuitedError
    if d.one(0, 1):
        return Written(
            f"y = Reshape({x}, {d.c([*shape, 1])})", f"y = Reshape({x}, {d.c([0] * x.rank + [1])})"
        )
    return Written(f"y = Reshape({x}, {d.c([shape[0], int(np.prod(shape[1:]))])})", f"y = Flatten({x})")


def baked_token(d: Draft):
    x = d.pick(range(2, 4), where=lambda x: x.fixed(-1) and not x.fixed(0))
    if d.kind not in ("fixed", "baked"):
        raise UnsuitedError
    rest, token = [1] * (x.rank - 1), d.weights(*[1] * (x.rank - 1), x.fixed(-1))
    join = f"e = Expand({token}, to) y = Concat<axis=1>(e, {x})"
    first = f"s = Shape({x}) n = Slice(s, {d.c([0])}, {d.c([1])}) to = Concat<axis=0>(n, {d.c(rest)})"
    return Written(f"to = Identity({d.c([x.sizes(0)[0], *rest])}) {join}", f"{first} {join}")


def joined_batches(d: Draft):
    """Two tensors share a layer, and are parted at the size that the export had."""
    x = d.pick(range(2, 5), where=lambda x: x.sizes(0) == d.values[0].sizes(0))
    if d.kind not in ("fixed", "baked"):
        raise UnsuitedError
    z, half, layer = d.like(x), d.c([x.sizes(0)[0]]), d.one("Sin", "Softmax<axis=-1>")
    parts = f"a = Slice(s, {d.c([0])}, {half}) b = Slice(s, {half}, {d.c([2**40])})"
    return Written(
        f"j = Concat<axis=0>({x}, {z}) s = {layer}(j) {parts} y = Sub(a, b)",
        f"a = {layer}({x}) b = {layer}({z}) y = Sub(a, b)",
    )


def squeezed_batch(d: Draft):
    x = d.pick(range(2, 5), where=lambda x: x.sizes(0) == d.values[0].sizes(0) and x.sizes(0)[0] == 1)
    if d.kind not in ("fixed", "baked"):
        raise UnsuitedError
    axis, kind, keeps = d.dice.randrange(x.rank - 1), d.one(*range(4)), d.one(0, 1)

    def work(source: object, at: int) -> str:
        return [
            f"r = {d.over('ReduceMax', source, [at], f'keepdims={keeps}')}",
            f"r = CumSum({source}, {d.c(at)})",
            f"n = Neg({source}) r = Concat<axis={at}>(n, {source})",
            f"r = Gather<axis={at}>({source}, {d.c(-1 if keeps else [0, -1])})",
        ][kind]

    drop = d.one(d.over("Squeeze", x, [0]), f"Gather({x}, {d.c(0)})")
    return Written(
        f"q = {drop} {work('q', axis)} y = {d.over('Unsqueeze', 'r', [0])}",
        f"{work(x, axis + 1)} y = Identity(r)",
    )


def baked_mean(d: Draft):
    x = d.pick(range(2, 5))
    axis = d.dice.randrange(1, x.rank)
    if d.kind != "fixed":
        raise UnsuitedError
    total = f"t = {d.over('ReduceSum', x, [axis])} y = Div(t, {d.c(float(x.sizes(axis)[0]))})"
    return Written(total, f"y = {d.over('ReduceMean', x, [axis])}")


def traced_attention(d: Draft):
    """A tracer leaves the length free in the input, and writes it into the keys."""
    x = d.pick(range(3, 4), where=lambda x: x in d.values[:2] and not x.fixed(1) and x.fixed(2))
    if d.kind != "dynamic" or x.sizes(1)[0] == 1:
        raise UnsuitedError
    scores = f"t = Transpose<perm=[0,2,1]>(k) s = MatMul({x}, t) p = Softmax<axis=2>(s) y = MatMul(p, k)"
    keys = (f"k = Reshape({x}, {d.c([0, length, x.fixed(2)])})" for length in (x.sizes(1)[0], 0))
    return Written(*(f"{each} {scores}" for each in keys))


def multiples_only(d: Draft):
    """Runs only where the last axis is a multiple of a number, and otherwise changes nothing."""
    x = d.values[0]
    grouped = d.c([0] * (x.rank - 1) + [-1, d.one(2, 3, 4)])
    return Written(
        f"s = Shape({x}) a = Reshape({x}, {grouped}) b = Cos(a) y = Reshape(b, s)", f"y = Cos({x})"
    )


BAKED = (baked_reshape, baked_token, joined_batches, squeezed_batch, baked_mean)
MOTIFS = (mixed_integers, mixed_sizes, scales_from_sizes, traced_attention, *BAKED)
