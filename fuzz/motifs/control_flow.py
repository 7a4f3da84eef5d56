"""If, Loop, Scan, sequences and optionals."""

from fuzz.draft import Draft

_END = 2**62


def _step(d: Draft, x: object) -> str:
    return d.one(
        f"Sin({x})",
        f"Tanh({x})",
        f"Mul({x}, {d.c(0.9)})",
        f"LogSoftmax<axis=-1>({x})",
        f"Add({x}, {d.c(0.1)})",
    )


def _loop(outputs: str, arguments: str, state: str, results: str, body: str) -> str:
    more = "" if "more =" in body else "more = Identity(go)"
    signature = f"(int64 i, bool go, {state}) => (bool more, {results})"
    return f"{outputs} = Loop({arguments}) <body = b {signature} {{ {body} {more} }}>"


def branch(d: Draft):
    x = d.pick()
    test = d.one(
        f"v = {d.one('ReduceMean', 'ReduceMin')}<keepdims=0>({x}) c = Greater(v, {d.c(d.one(0.0, 0.2))})",
        f"{d.size('n', x, d.axis(x))} c = {d.one('Equal', 'Greater')}(n, {d.c(d.one(1, 2, 4, 50))})",
        f"c = Identity({d.c(d.one(True, False))})",
    )
    sides = (
        f"{side}_branch = {side} () => (float[] {side}_r) {{ {side}_r = {_step(d, d.like(x))} }}"
        for side in ("then", "else")
    )
    return f"{test} y = If(c) <{', '.join(sides)}>"


def nested_branch(d: Draft):
    x = d.pick()
    tests = f"v = ReduceMean<keepdims=0>({x}) c = Greater(v, {d.c(0.1)}) e = Less(v, {d.c(d.one(-0.1, 0.0))})"

    def either(condition, result, *nodes):
        sides = zip(("then", "else"), nodes, strict=True)
        bodies = (
            f"{side}_branch = {side} () => (float[] {body.split()[0]}) {{ {body} }}" for side, body in sides
        )
        return f"{result} = If({condition}) <{', '.join(bodies)}>"

    first, second, third = (f"{name} = {_step(d, d.like(x))}" for name in "pqr")
    return f"{tests} {either('c', 'y', first, either('e', 's', second, third))}"


def counted_loop(d: Draft):
    x = d.pick()
    count = d.one(f"n = Identity({d.c(d.one(0, 1, 3, 20))})", d.size("n", x, d.axis(x)))
    body = f"g = {_step(d, 'h')} same = Identity(unused)"
    return f"{count} " + _loop(
        "y, rest", f"n, {d.c(True)}, {x}, {x}", "float[] h, float[] unused", "float[] g, float[] same", body
    )


def while_loop(d: Draft):
    x = d.pick(range(1, 4))
    counting = f"j = Add(k, {d.c(d.one(1, 2))}) more = {d.one('Less', 'LessOrEqual')}(j, n)"
    body = f"{counting} g = {_step(d, 'h')} piece = Cos(h)"
    count = d.one('""', d.c(_END), d.c(3))
    loop = _loop(
        f"last, {d.one('y, all', 'end, y')}",
        f"{count}, {d.c(True)}, {d.c(0)}, {x}",
        "int64 k, float[] h",
        "int64 j, float[] g, float[] piece",
        body,
    )
    return f"{d.size('n', x, d.axis(x))} {loop}"


def early_exit(d: Draft):
    x = d.pick(range(1, 4))
    test = f"a = Abs(g) top = ReduceMax<keepdims=0>(a) more = Greater(top, {d.c(0.1)})"
    body = f"g = Mul(h, {d.c(0.5)}) {test} piece = Cos(h)"
    loop = _loop("y, all", f"{d.c(24)}, {d.c(True)}, {x}", "float[] h", "float[] g, float[] piece", body)
    return f"{loop} y2 = {d.over('ReduceSum', 'all', [0], 'keepdims=0')}"


def growing_loop(d: Draft):
    x = d.pick(range(1, 4))
    axis = d.axis(x)
    count = d.one(f"n = Identity({d.c(d.one(2, 18))})", d.size("n", x, d.axis(x)))
    body = d.one(
        f"piece = Sin({x}) g = Concat<axis={axis}>(h, piece)", f"s = Sin(h) g = Concat<axis={axis}>(s, {x})"
    )
    return f"{count} " + _loop("y", f"n, {d.c(True)}, {x}", "float[] h", "float[] g", body)


def sliding_loop(d: Draft):
    x = d.pick(range(1, 4))
    axis = d.axis(x)
    window = (
        f"a = Reshape(i, {d.c([1])}) e = Add(a, {d.c(d.one(1, 2))}) part = Slice({x}, a, e, {d.c([axis])})"
    )
    body = f"{window} v = {d.over(d.one('ReduceSum', 'ReduceMax'), 'part', [axis])} g = Add(h, v)"
    start = f"{d.size('n', x, axis)} first = {d.over('ReduceMean', x, [axis])}"
    return f"{start} " + _loop("y", f"n, {d.c(True)}, first", "float[] h", "float[] g", body)


def bags(d: Draft):
    x = d.pick(range(1, 4))
    edges = [d.dice.randint(-3, 8) for _ in range(d.one(3, 20))]
    lookups = f"a = Gather({d.c(edges[:-1])}, j) e = Gather({d.c(edges[1:])}, j)"
    rows = f"j = Reshape(i, {d.c([1])}) {lookups} part = Slice({x}, a, e) r = {d.one('Sin', 'Abs')}(part)"
    body = (
        f"{rows} v = {d.over(d.one('ReduceSum', 'ReduceMean'), 'r', [0], 'keepdims=0')} more = Identity(go)"
    )
    signature = "(int64 i, bool go) => (bool more, float[] v)"
    return f"y = Loop({d.c(len(edges) - 1)}, {d.c(True)}) <body = b {signature} {{ {body} }}>"


def scan(d: Draft):
    x = d.pick(range(2, 4))
    row = f"float[{', '.join('?' * (x.rank - 1))}]"
    body = f"b ({row} h, {row} r) => ({row} g, {row} piece) {{ s = Add(h, r) g = Tanh(s) piece = Neg(g) }}"
    scanning = f"Scan<num_scan_inputs=1, scan_input_directions=[{d.one(0, 1)}], body={body}>(first, {x})"
    return f"first = Gather({x}, {d.c(0)}) y, y2 = {scanning}"


def sequence(d: Draft):
    x = d.pick()
    axis = d.axis(x)
    return d.one(
        f"s = SequenceConstruct({x}, {d.like(x)}) t = SequenceInsert(s, {x}) "
        f"y = ConcatFromSequence<axis={axis}, new_axis={d.one(0, 1)}>(t)",
        f"s = SplitToSequence<axis={axis}, keepdims={d.one(0, 1)}>({x}) "
        f"y = SequenceAt(s, {d.c(d.one(0, -1))})",
    )


def optional(d: Draft):
    x = d.pick()
    opened = "has = OptionalHasElement(o) v = OptionalGetElement(o)"
    return f"o = Optional({x}) {opened} y = Where(has, v, {d.c(0.0)})"


MOTIFS = (
    branch,
    nested_branch,
    counted_loop,
    while_loop,
    early_exit,
    growing_loop,
    sliding_loop,
    bags,
    scan,
    sequence,
    optional,
)
