"""For each pass, chains in which it fires at every link.

In a chain called "..., hidden", what a link's rewrite needs is known only once the link before is rewritten.
"""

import numpy as np

from benchmarks.growth_links import Chain

_IMAGE = {"shape": "N, 2, H, W", "sizes": ("1x2x4x4", "2x2x8x8", "4x2x16x16")}
_ONE_SAMPLE = {"shape": "1, 4"}
_KERNEL = np.array([[0.5, -0.25], [0.25, 0.75]], np.float32).reshape(2, 2, 1, 1)
_SWAP = "Transpose<perm = [1, 0]>"
_SELECTION = "m = Less(x, f0) z = NonZero(m) k = Transpose(z) "
_BATCH = "s = Shape(x) batch = Gather(s, n0) "
# The value 1, by way of the width of `x` and of an operator whose values inference does not follow.
_HIDDEN_ONE = "s = Shape<start = 1>(x) top = ArgMax(s) one = Add(top, v1) "


def _loop(head: str, body: str, state: str = "float[] h", results: str = "float[] g") -> str:
    goes_on = "" if "more =" in body else "more = Identity(c)"
    return f"{head} <body = b (int64 i, bool c, {state}) => (bool more, {results}) {{ {body} {goes_on} }}> "


def _if(condition: str, then: str, otherwise: str, result: str = "y") -> str:
    """The branches make `a` and `b`."""
    branches = f"then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}"
    return f"{result} = If({condition}) <{branches}> "


_SET_UP = {
    "cut": Chain("cut", "a = Sin(x) y = Cos(a)", each={"outputs": ("a", None)}),
    "freeze": Chain("freeze", "y = Add(x, extra)", own_input="4", each={"constants": ("extra", 0.5)}),
    "explicit_batch": Chain(
        "explicit_batch",
        "a = Sin(x) b = Cos(extra) c = Mul(a, b) d = Tanh(c) y = Add(d, x)",
        own_input="N, ?",
        each={"profiles": ("extra", {"min": "1x4", "opt": "2x4", "max": "8x4"})},
    ),
    "inline_functions": Chain(
        "inline_functions",
        "a = local.Bend(x, row) y = Cos(a)",
        functions='<domain: "local", opset_import: ["": 17]> Bend (p, q) => (r) { s = Sin(p) r = Add(s, q) }',
        names_nodes=False,
    ),
    "raise_opset": Chain(
        "raise_opset",
        "a = Clip<min = -1.0, max = 1.0>(x) b = Pad<pads = [0, 1, 0, 0]>(a) "
        "c = Slice<axes = [1], starts = [0], ends = [4]>(b) y = Add(c, row)",
        opset=9,
        names_nodes=False,
    ),
}

_CORRECTIONS = {
    "mixed_types": Chain("mixed_types", "a = Cast<to = 6>(x) b = Add(a, x) y = Mul(b, n1)"),
    "resize_sizes": Chain(
        "resize_sizes",
        "s = Shape(x) old = Cast<to = 1>(s) t = Shape(source) new = Cast<to = 1>(t) r = Div(new, old) "
        'y = Resize(x, "", r)',
        **_IMAGE,
    ),
    "resize_sizes, hidden": Chain(
        "resize_sizes",
        "t = Shape(source) old = Cast<to = 1>(t) u = Add(t, margin) new = Cast<to = 1>(u) "
        'r = Div(new, old) a = Resize(x, "", r) q = Div(old, new) y = Resize(a, "", q)',
        {"margin": np.array([0, 0, 3, 3])},
        shape="N, 2, H, W",
        sizes=("1x2x4x4", "2x2x8x8", "4x2x99x99"),
    ),
    "name_squeezed_axes, hidden": Chain(
        "name_squeezed_axes", "q = Squeeze(x) a = MatMul(q, square) skip = Sin(x) y = Add(a, skip)"
    ),
    "free_batch": Chain(
        "free_batch",
        "a = Reshape(x, halves) b = Concat<axis = 1>(a, token) c = Reshape(b, flat) y = MatMul(c, narrow)",
        {
            "halves": np.array([1, 2, 2]),
            "token": np.ones((1, 1, 2), np.float32),
            "flat": np.array([1, 6]),
            "narrow": np.linspace(-0.3, 0.4, 24, dtype=np.float32).reshape(6, 4),
        },
        **_ONE_SAMPLE,
    ),
    "free_batch, squeezed": Chain(
        "free_batch", "a = Squeeze(x, v0) b = Sin(a) y = Unsqueeze(b, v0)", **_ONE_SAMPLE
    ),
    "free_batch, lifted": Chain(
        "free_batch", "a = Squeeze(x, v0) b = Softmax<axis = 0>(a) y = Unsqueeze(b, v0)", **_ONE_SAMPLE
    ),
    "free_batch, joined": Chain(
        "free_batch",
        "n = Sin(x) j = Concat<axis = 0>(x, n) a, b = Split(j, ones) y = Mul(a, b)",
        {"ones": np.array([1, 1])},
        **_ONE_SAMPLE,
    ),
    "free_batch, ambiguous": Chain(
        "free_batch",
        "a = Reshape(x, lifted) b = ReduceSum<keepdims = 0>(a, v0) y = Sin(b)",
        {"lifted": np.array([1, 1, 4])},
        **_ONE_SAMPLE,
    ),
    "free_batch, indexed": Chain(
        "free_batch",
        "ids = Add(x, v1) k = Mod(ids, v4) flat = Reshape(k, rest) y = Gather(flat, k)",
        start="y = Cast<to = 7>(x)",
        end="y = Cast<to = 1>(x)",
        **_ONE_SAMPLE,
    ),
    "free_sizes, hidden": Chain(
        "free_sizes",
        "a = Reshape(x, heads) b = Sin(a) y = Reshape(b, merged)",
        {"heads": np.array([2, 10, 2, 2]), "merged": np.array([2, 10, 4])},
        shape="2, 10, 4",
        sizes=("2x3x4", "2x10x4", "2x20x4"),
    ),
    "free_traced_lengths": Chain(
        "free_traced_lengths",
        "k = Reshape(source, traced) t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(x, t) p = Softmax(s) "
        "y = MatMul(p, k)",
        {"traced": np.array([0, 10, 4])},
        shape="N, L, 4",
        sizes=("1x3x4", "2x10x4", "4x20x4"),
    ),
    "pad": Chain(
        "pad",
        'a = Conv<strides = [2, 2]>(x, kernel) b = Resize(a, "", twice) c = Relu(b) y = Add(c, x)',
        {"kernel": _KERNEL, "twice": np.array([1, 1, 2, 2], np.float32)},
        config={"pad": True},
        names_nodes=False,
        **_IMAGE,
    ),
}

_CLEAN_UP = {
    "remove_identities": Chain("remove_identities", "a = Identity(x) b = Dropout(a, f0) y = Sin(b)"),
    "remove_identities, gathered": Chain(
        "remove_identities", "y = Sin(x) a = Identity(y)", end="y = Sum(every_a)"
    ),
    "unpad_pools": Chain(
        "unpad_pools", 'a = MaxPool<kernel_shape = [1, 1], auto_pad = "SAME_UPPER">(x) y = Sin(a)', **_IMAGE
    ),
    "expand_fused": Chain("expand_fused", "a = com.microsoft.BiasGelu(x, row) y = Cos(a)"),
    "expand_fused, hidden": Chain(
        "expand_fused",
        "a = com.microsoft.TransposeMatMul<transB = 1>(square, x) "
        "y = com.microsoft.TransposeMatMul<transA = 1>(a, square)",
    ),
    "fold_constants": Chain(
        "fold_constants", "a = Sin(x) y = Add(a, row)", start="y = Neg(row)", end="y = Add(source, x)"
    ),
    "fold_into_conv": Chain(
        "fold_into_conv",
        "a = Conv(x, kernel) b = BatchNormalization(a, pair, pair, pair, pair) c = Mul(b, f2) y = Tanh(c)",
        {"kernel": _KERNEL, "pair": np.array([0.5, 2], np.float32)},
        **_IMAGE,
    ),
    "merge_transposes": Chain("merge_transposes", f"y = {_SWAP}(x)"),
    "fold_known_values, hidden": Chain(
        "fold_known_values", _HIDDEN_ONE + "times = Concat<axis = 0>(v1, one) a = Tile(x, times) y = Sin(a)"
    ),
    "remove_no_ops": Chain(
        "remove_no_ops", "a = Mul(x, f1) b = Cast<to = 1>(a) c = Expand(b, v4) y = Sin(c)"
    ),
    "constant_reshapes": Chain(
        "constant_reshapes",
        "s = Shape(x) n = Slice(s, v0, v1) split = Concat<axis = 0>(n, v2, v2) a = Reshape(x, split) "
        "b = Softmax(a) y = Reshape(b, s)",
    ),
    "merge_duplicates": Chain(
        "merge_duplicates", "a = Add(source, row) b = Mul(x, a) c = Mul(x, a) y = Max(b, c)"
    ),
    "cancel_transposes": Chain(
        "cancel_transposes", f"a = {_SWAP}(x) b = Relu(a) c = {_SWAP}(b) y = Add(c, x)"
    ),
    "cancel_transposes, one input": Chain(
        "cancel_transposes",
        f"a = {_SWAP}(x) b = Mul(a, f2) d = Add(b, corner) c = {_SWAP}(d) e = Add(c, source) y = Hardmax(e)",
        {"corner": np.ones((1, 1), np.float32)},
    ),
    "fold_into_gemm": Chain("fold_into_gemm", "a = MatMul(x, square) y = Add(a, row)"),
}

_SELECTIONS = {
    "nonzero_to_range, hidden": Chain(
        "nonzero_to_range",
        "s = Shape<end = 1>(x) ones = ConstantOfShape<value = int64[1] {1}>(s) z = NonZero(ones) "
        "k = Squeeze(z) a = Gather(x, k) y = Sin(a)",
        sizes=("2x4", "2x4", "8x4"),
    ),
    "scatter_rows": Chain(
        "scatter_rows",
        "total = ReduceSum<keepdims = 0>(x, v1) m = Less(total, f0) z = NonZero(m) k = Transpose(z) "
        "g = GatherND(x, k) p = Sin(g) u = Reshape(p, rest) column = Unsqueeze(m, rest) s = Shape(x) "
        "spread = Expand(column, s) each = NonZero(spread) at = Transpose(each) y = ScatterND(x, at, u)",
    ),
    "nonzero_to_where": Chain(
        "nonzero_to_where", _SELECTION + "g = GatherND(x, k) u = Add(g, f1) y = ScatterND(x, k, u)"
    ),
    "compact_nonzero": Chain(
        "compact_nonzero",
        "s = Shape(x) n = Gather(s, n0) r = Range(n0, n, n1) z = NonZero(r) f = Cast<to = 1>(z) "
        "c = CumSum(f, n1) t = ReduceSum(c) y = Add(x, t)",
    ),
    "bound_sizes": Chain(
        "bound_sizes", _SELECTION + "g = GatherND(x, k) u = CumSum(g, n0) y = ScatterND(x, k, u)"
    ),
    "bound_sizes, nested": Chain(
        "bound_sizes",
        "total = ReduceSum<keepdims = 0>(x, v1) m = Less(total, f2) z = NonZero(m) k = Squeeze(z, v0) "
        "g = Gather(x, k) y = Sin(g)",
        end="y = ReduceSum(x)",
    ),
}

_CONTROL_FLOW = {
    "inline_branches, hidden": Chain(
        "inline_branches",
        _HIDDEN_ONE + "test = Equal(one, v1) " + _if("test", "a = Sin(x)", "b = Concat<axis = 1>(x, x)"),
    ),
    "lower_optionals": Chain(
        "lower_optionals",
        "o = Optional(x) test = OptionalHasElement(o) "
        + _if("test", "held = OptionalGetElement(o) a = Sin(held)", "b = Neg(x)"),
    ),
    "lower_sequences": Chain(
        "lower_sequences",
        "q = SplitToSequence<axis = 1>(x) a = SequenceAt(q, n0) b = Sin(a) r = SequenceErase(q, n0) "
        "t = SequenceInsert(r, b) y = ConcatFromSequence<axis = 1>(t)",
    ),
    "lower_sequences, hidden": Chain(
        "lower_sequences",
        "p = SequenceAt(x, n0) top = ReduceMax(p) test = Less(top, f1) q = Sin(p) "
        + _if("test", "r = SequenceErase(x, n0) a = SequenceInsert(r, q)", "b = Identity(x)"),
        start="y = SequenceConstruct(x)",
        end="y = SequenceAt(x, n0)",
    ),
    "simplify_loops": Chain(
        "simplify_loops",
        _loop(
            "y, same = Loop(n40, go, x, row)",
            "a = Add(h, k) g = Sin(a) j = Identity(k)",
            "float[] h, float[] k",
            "float[] g, float[] j",
        ),
    ),
    "simplify_loops, hidden": Chain(
        "simplify_loops",
        "start = Sin(x) "
        + _loop(
            "y, a = Loop(n40, go, start, source)",
            "g = Cos(h) j = Add(k, row)",
            "float[] h, float[] k",
            "float[] g, float[] j",
        ),
        end="y = Sum(every_a)",
    ),
    "count_loops": Chain(
        "count_loops",
        _loop(
            "last, y = Loop(most, go, n0, x)",
            "j = Add(k, n1) more = Less(j, n40) g = Sin(h)",
            "int64 k, float[] h",
            "int64 j, float[] g",
        ),
    ),
    "unroll_short_loops, hidden": Chain(
        "unroll_short_loops",
        "s = Shape(x) width = Gather(s, n1) steps = Div(width, n2) "
        + _loop("wide = Loop(steps, go, x)", "g = Concat<axis = 1>(h, h)")
        + "t = Shape<start = 1>(wide) quarter = Div(t, v4) part = Slice(wide, v0, quarter, v1) y = Sin(part)",
    ),
    "stack_accumulators, hidden": Chain(
        "stack_accumulators",
        _loop("long = Loop(n40, go, x)", "piece = Sin(x) g = Concat<axis = 1>(h, piece)")
        + "t = Shape<start = 1>(long) share = Div(t, parts) y = Slice(long, v0, share, v1)",
        {"parts": np.array([41])},
    ),
    "gather_counter_slices": Chain(
        "gather_counter_slices",
        _loop(
            "y = Loop(n40, go, x)",
            "start = Unsqueeze(i, v0) stop = Add(start, v4) part = Slice(line, start, stop) g = Add(h, part)",
        ),
        {"line": np.linspace(-1, 1, 44, dtype=np.float32)},
    ),
    "reduce_segments": Chain(
        "reduce_segments",
        "turned = Transpose(x) sums = Loop(bags, go) <body = b (int64 i, bool c) => (bool more, float[] v) { "
        "j = Unsqueeze(i, v0) a = Gather(starts, j) z = Gather(ends, j) part = Slice(turned, a, z) "
        "v = ReduceMean<axes = [0], keepdims = 0>(part) more = Identity(c) }> y = Transpose(sums)",
        {"bags": np.array(4), "starts": np.array([0, 1, 1, 2]), "ends": np.array([1, 3, 4, 4])},
    ),
    "unroll_refused_loops, hidden": Chain(
        "unroll_refused_loops",
        _loop("long = Loop(n17, go, x)", "g = Pad(h, longer)")
        + "a = Slice(long, seventeen, far, v1) y = Sin(a)",
        {"longer": np.array([0, 1, 0, 0]), "seventeen": np.array([17]), "far": np.array([1 << 40])},
    ),
    "trim_stacked_outputs": Chain(
        "trim_stacked_outputs",
        _loop(
            "last, steps = Loop(n40, go, x)",
            "g = Sin(h) top = ReduceMax<keepdims = 0>(g) more = Greater(top, f0) piece = Cos(h)",
            results="float[] g, float[] piece",
        )
        + "y = ReduceMax<axes = [0], keepdims = 0>(steps)",
    ),
    "select_in_branches": Chain(
        "select_in_branches",
        "top = ReduceMax(x) test = Less(top, f1) near = Less(top, f2) y = If(test) <then_branch = p () =>"
        " (c) "
        "{ c = Cos(x) }, else_branch = q () => (d) { "
        + _if("near", "a = Add(x, row)", "b = Sin(x)", "d")
        + "}>",
    ),
    "If that stays": Chain(
        "", "top = ReduceMax(x) test = Less(top, f1) " + _if("test", "a = Add(x, row)", "b = Sin(x)")
    ),
    "Loop that stays": Chain("", _loop("y = Loop(n40, go, x)", "a = Add(h, row) g = Sin(a)")),
}

_LOWERING = {
    "lower, log-softmax": Chain("log-softmax", "a = LogSoftmax(x) y = Mul(a, row)"),
    "lower, float64": Chain(
        "float64",
        "a = Cast<to = 11>(x) b = Add(a, third) y = Cast<to = 1>(b)",
        {"third": np.float64(1 / 3)},
    ),
    "lower, integer-types": Chain(
        "integer-types",
        "a = Add(x, small) y = Mul(a, small)",
        {"small": np.int16(3)},
        start="y = Cast<to = 5>(x)",
        end="y = Cast<to = 1>(x)",
    ),
    "lower, refused by the parser": Chain(
        "determinant",
        "a = Reshape(x, matrices) b = Det(a) c = Unsqueeze(b, v1) d = Add(x, c) y = Sin(d)",
        {"matrices": np.array([0, 2, 2])},
    ),
    "lower, hidden": Chain(
        "quantized",
        "q = QuantizeLinear(x, step, zero) "
        "p = com.microsoft.QLinearGlobalAveragePool<channels_last = 1>(q, step, zero, step, zero) "
        "a = DequantizeLinear(p, step, zero) y = Add(a, x)",
        {"step": np.float32(0.1), "zero": np.int8(0)},
        **_IMAGE,
    ),
}

_TOKENS = {"shape": "N, 3, 4", "sizes": ("1x3x4", "2x3x4", "8x3x4")}
_TABLE = np.sin(np.arange(4100, dtype=np.float32)).reshape(1025, 4)
_FOR_SPEED = {
    "dilate_convs": Chain(
        "dilate_convs",
        "a = SpaceToDepth<blocksize = 2>(x) b = Transpose<perm = [1, 0, 2, 3]>(a) c = Conv(b, kernel) "
        "d = Transpose<perm = [1, 0, 2, 3]>(c) e = DepthToSpace<blocksize = 2>(d) y = Sin(e)",
        {"kernel": _KERNEL},
        shape="2, N, 4, 4",
        sizes=("2x1x4x4", "2x2x4x4", "2x8x4x4"),
    ),
    "unflatten_transposes": Chain(
        "unflatten_transposes",
        "a = Reshape(x, flat) b = Transpose<perm = [0, 2, 1]>(a) c = Reshape(b, whole) y = Add(c, x)",
        {"flat": np.array([-1, 4, 4]), "whole": np.array([-1, 3, 4, 4])},
        shape="N, 3, 4, 4",
        sizes=("1x3x4x4", "2x3x4x4", "8x3x4x4"),
    ),
    "fuse_norms": Chain(
        "fuse_norms",
        "m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Pow(d, f2) v = ReduceMean<axes = [-1]>(p) "
        "e = Add(v, f1) s = Sqrt(e) n = Div(d, s) y = Mul(n, row)",
    ),
    "fuse_gelu": Chain(
        "fuse_gelu",
        "a = Div(x, root) b = Erf(a) c = Add(b, f1) d = Mul(x, c) y = Div(d, f2)",
        {"root": np.float32(2**0.5)},
        opset=20,
    ),
    "move_before_norms": Chain(
        "move_before_norms",
        "a = LayerNormalization(x, row) b = Transpose<perm = [0, 2, 1, 3]>(a) y = Add(b, x)",
        shape="N, 3, 3, 4",
        sizes=("1x3x3x4", "2x3x3x4", "8x3x3x4"),
    ),
    "merge_projections": Chain(
        "merge_projections",
        "a = MatMul(x, square) b = Add(a, row) q = Reshape(b, heads) c = MatMul(x, other) k = Reshape(c,"
        " heads) "
        "m = Mul(q, k) s = Softmax(m) y = Reshape(s, back)",
        {"heads": np.array([0, 0, 2, 2]), "back": np.array([0, 0, 4]), "other": _TABLE[:4]},
        **_TOKENS,
    ),
    "share_tied_weights": Chain(
        "share_tied_weights",
        "a = MatMul(x, copy) i = ArgMax<axis = -1, keepdims = 0>(a) y = Gather(table, i)",
        {"table": _TABLE, "copy": _TABLE.T},
    ),
}

CHAINS: dict[str, Chain] = (
    _SET_UP | _CORRECTIONS | _CLEAN_UP | _SELECTIONS | _CONTROL_FLOW | _LOWERING | _FOR_SPEED
)
