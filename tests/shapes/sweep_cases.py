"""One or more graphs for each operator's demands. `sweep.py` explains the notation."""

MS = "com.microsoft"
IMAGE = "x:f[b,c,h,w]"
SCALED = "x:u[b,n] s:f[1] z:u[1]"
QKV = "q:f[b,2*h,s,d] k:f[b,h,t,d] v:f[b,h,t,e]"
FLAT_QKV = "q:f[b,s,2*d] k:f[b,t,2*d] v:f[b,t,2*e]"
BODY = "b (int64 i, bool go, float[?] s) => (bool on, float[?] s2, float[?] row)"

REDUCTIONS = [
    *(f"x:f[b,n] -> y = {op}<axis={axis}>(x)" for op in ("ArgMax", "ArgMin") for axis in (0, 1)),
    "x:f[b,n,c] -> y = ArgMax<axis=1, keepdims=0>(x)",
    *(
        f"x:f[b,n,c] -> y = Reduce{kind}<keepdims={keep}>(x{axes})"
        for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
        for keep, axes in ((1, ", {1}"), (0, ", {0,2}"), (0, ""))
    ),
    "@11 x:f[b,n] -> y = ReduceMax<axes=[1], keepdims=0>(x)",
    "x:b[b,n] -> y = ReduceMax(x, {1})",
    *(f"x:i[b,n] -> y = Reduce{kind}(x, {{1}})" for kind in ("Max", "Mean", "Prod")),
    "x:f[b,n] -> y = ArgMin<axis=1, select_last_index=1>(x)",
    *(f"x:f[b,n] -> y = {op}(x)" for op in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")),
    *(f"x:f[b,n,c] -> y = {op}<axis=1>(x)" for op in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")),
    *(f"@11 x:f[b,n,c] -> y = {op}<axis=1>(x)" for op in ("Softmax", "Hardmax")),
    "x:f[b,n] -> y = CumSum(x, #1)",
    "x:f[b,n] a:i[1] -> y = CumSum(x, a)",
    "x:f[b,n] -> s = Shape<end=1>(x) y = CumSum(x, s)",
    "x:f[b,n] -> y, i = TopK(x, {2})",
    "x:f[b,n] k:f[m] -> s = Shape(k) y, i = TopK<axis=0>(x, s)",
    "x:f[b,n] -> y, i, j, c = Unique(x)",
    "x:f[b,n] -> y, i, j, c = Unique<axis=1>(x)",
    "x:f[b,n] -> y = NonZero(x)",
    "x:f[b,n] c:b[n] -> y = Compress<axis=1>(x, c)",
    "x:f[b,n] c:b[b*n] -> y = Compress(x, c)",
    "x:f[b,n] -> c = Cast<to=9>({1,0,1}) y = Compress<axis=1>(x, c)",
    "p:f[b,n,4] s:f[b,c,n] -> y = NonMaxSuppression(p, s, {2}, {0.5})",
]
ELEMENTWISE = [
    *(f"x:f[b,n] z:f[n] -> y = {op}(x, z)" for op in ("Add", "Div", "Pow", "Max", "Mean", "Sum", "PRelu")),
    "x:f[b,n] z:f[n] w:f[b,1] -> y = Min(x, z, w)",
    "c:b[b,n] z:f[n] w:f[b,1] -> y = Where(c, z, w)",
    "x:f[n] a:f[1] z:f[1] -> y = Clip(x, a, z)",
    "x:f[b,n] k:i[1] -> y = Trilu(x, k)",
    "x:f[b,n] -> y = EyeLike<k=1>(x)",
    "@17 x:f[b,n] -> y = Multinomial(x)",
    "@17 x:f[b,n] -> y = Bernoulli(x)",
    *(
        f"x:i1[m] z:f[n] -> s = Shape(z) d = Sub(s, #2) y = {op}(x, d)"
        for op in ("Div", "Mod", "Mod<fmod=1>")
    ),
    "x:f[m] z:f[n] -> a = Shape(x) s = Shape(z) d = Div(s, #2) y = Div(a, d)",
    "x:f[m] z:f[n] -> a = Size(x) s = Size(z) y = Range(#0, a, s)",
    "x:f[m] z:f[n] -> a = Size(x) s = Size(z) d = Sub(s, #2) y = Range(#1, a, d)",
    "x:f[m] z:f[n] -> a = Size(x) s = Size(z) p = Cast<to=1>(a) q = Cast<to=1>(s) y = Range(#0., p, q)",
    "a:i[1] z:f[n] -> s = Size(z) y = Range(a, s, #1)",
    "x:i[b] z:f[n] v:f[2] -> s = Size(z) y = OneHot(x, s, v)",
    "x:i[b] z:f[n] -> s = Size(z) d = Cast<to=1>(s) y = OneHot(x, d, {0.,1.})",
    "x:f[n] -> s = Size(x) d = Sub(s, #1) y = HannWindow(d)",
    "x:f[n] z:f[m] -> s = Size(x) t = Size(z) y = MelWeightMatrix(s, t, #16, #0., #4.)",
]
LAYOUT = [
    "x:f[b,n] z:f[b,m] -> y = Concat<axis=1>(x, z)",
    "x:f[b,n] -> y, z = Split<axis=1, num_outputs=2>(x)",
    "x:f[b,n] -> y, z, w = Split<axis=1, num_outputs=3>(x)",
    "@13 x:f[b,n] -> y, z = Split<axis=1>(x)",
    "x:f[b,n] -> y, z = Split<axis=1>(x, {1,2})",
    "x:f[b,n] z:f[m] -> s = Shape(z) y = Slice(x, {0}, {9}, {1}, s)",
    "x:f[b,n] -> y = Slice(x, {-1}, {-99}, {1}, {-1})",
    "x:f[b,n] -> y = Slice(x, {-3}, {-99}, {1}, {-2})",
    "x:f[b,n] z:f[m] -> s = Shape(z) y = Slice(x, {0}, {1}, s)",
    "x:f[b,n] e:i[1] -> y = Slice(x, {0}, e, {1})",
    "x:f[b,n] z:f[b,n] -> s = Shape(z) y = Expand(x, s)",
    "x:f[b,n] z:f[c,m] -> s = Shape(z) y = Tile(x, s)",
    "x:f[b,n] z:f[n,b] -> s = Shape(z) y = Reshape(x, s)",
    "x:f[b,n] z:f[n,b] -> s = Shape(z) y = Reshape<allowzero=1>(x, s)",
    "x:f[b,n] z:f[m] -> s = Shape(z) t = Concat<axis=0>(s, {-1}) y = Reshape(x, t)",
    "x:f[b,n] z:f[m] -> s = Shape(z) d = Sub(s, #2) t = Concat<axis=0>(d, {2}) y = Reshape(x, t)",
    """x:f[n] -> s = Shape(x) f = Cast<to=1>(s) e = Exp(f) c = Cast<to=7>(e) d = Sub(c, #4)
        m = Min(d, #9) y = ConstantOfShape(m)""",
    "x:f[b,n,c] -> y = Reshape(x, {0,-1})",
    "x:f[b,n,c] -> y = Flatten<axis=2>(x)",
    "x:f[b,1] -> y = Squeeze(x, {1})",
    *(
        f'x:f[b,n] -> y = Pad<mode="{mode}">(x, {pads})'
        for mode in ("constant", "edge", "reflect", "wrap")
        for pads in ("{0,1,0,2}", "{0,-1,0,1}", "{0,-2,0,-1}")
    ),
    "x:f[n] v:f[1] -> y = Pad(x, {1,1}, v)",
    "x:f[b,4*c,h,w] -> y = DepthToSpace<blocksize=2>(x)",
    "x:f[b,c,2*h,2*w] -> y = SpaceToDepth<blocksize=2>(x)",
    "x:f[h,w] z:f[a,b] -> s = Shape(z) y = CenterCropPad(x, s)",
    "x:f[t,b,c] n:i[b] -> y = ReverseSequence(x, n)",
    "x:f[b,t] n:i[b] -> y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)",
    "x:f[t,2] -> y = ReverseSequence(x, {3,1})",
]
INDEXING = [
    "x:f[b,n] i:i[m] -> y = Gather<axis=1>(x, i)",
    "x:f[b,n] -> y = Gather<axis=1>(x, {2,-4})",
    "x:f[b,n] i:i[b,m] -> y = GatherElements<axis=1>(x, i)",
    "x:f[b,n,c] i:i[m,=2] -> y = GatherND(x, i)",
    "x:f[b,n,c] i:i[b,m,=1] -> y = GatherND<batch_dims=1>(x, i)",
    "x:f[b,n,c] -> y = GatherND(x, {[0,2],[1,-2]})",
    "x:f[b,n] i:i[b,m] u:f[b,m] -> y = ScatterElements<axis=1>(x, i, u)",
    "x:f[b,n] i:i[m,=1] u:f[m,n] -> y = ScatterND(x, i, u)",
    "@24 x:f[b,h,t+s,d] u:f[b,h,s,d] w:i[b] -> y = TensorScatter(x, u, w)",
    "@24 x:f[b,t+s,d] u:f[b,s,d] -> y = TensorScatter(x, u)",
    "@24 x:f[2,t+s,d] u:f[2,s,d] -> y = TensorScatter(x, u, {2,0})",
    '@24 x:f[2,t+s,d] u:f[2,s,d] -> y = TensorScatter<mode="circular">(x, u, {2,0})',
]
LAYERS = [
    "x:f[b,m,k] w:f[b,k,n] -> y = MatMul(x, w)",
    "x:f[k] w:f[b,k,n] -> y = MatMul(x, w)",
    "x:f[b,m,k] w:f[k] -> y = MatMul(x, w)",
    "x:f[m,k] w:f[n,k] c:f[m,n] -> y = Gemm<transB=1>(x, w, c)",
    "x:f[m,k] w:f[k,n] c:f[n] -> y = Gemm(x, w, c)",
    "x:u[m,k] w:u[k,n] p:u[1] q:u[n] -> y = MatMulInteger(x, w, p, q)",
    f"{SCALED} w:u[n,m] t:f[m] r:u[m] o:f[1] p:u[1] -> y = QLinearMatMul(x, s, z, w, t, r, o, p)",
    "x:f[b,n,n] -> y = Det(x)",
    'x:f[b,m,k] w:f[b,k,n] -> y = Einsum<equation="bmk,bkn->bmn">(x, w)',
    'x:f[b,m,k] w:f[b,k] -> y = Einsum<equation="...mk,...k->...m">(x, w)',
    'x:f[b,n,n] -> y = Einsum<equation="bii->bi">(x)',
    'x:f[b,n] -> y = Einsum<equation="bn->b">(x)',
    "x:f[b,c,n] s:f[c] t:f[c] m:f[c] v:f[c] -> y = BatchNormalization(x, s, t, m, v)",
    "x:f[b] s:f[1] -> y = BatchNormalization(x, s, s, s, s)",
    "x:f[b,c,n] s:f[c] -> y, m, v = BatchNormalization<training_mode=1>(x, s, s, s, s)",
    "x:f[b,c,n] s:f[c] t:f[c] -> y = InstanceNormalization(x, s, t)",
    "x:f[b,2*c,n] s:f[2*c] t:f[2*c] -> y = GroupNormalization<num_groups=2>(x, s, t)",
    "x:f[b,n,c] s:f[c] t:f[c] -> y = LayerNormalization(x, s, t)",
    "x:f[b,n,c] s:f[n,c] t:f[c] -> y = LayerNormalization<axis=1>(x, s, t)",
    "x:f[b,n,c] s:f[n*c] -> y = LayerNormalization<axis=1>(x, s)",
    "x:f[b,n,c] s:f[n,c] -> y = RMSNormalization(x, s)",
    "x:f[b,n,c] s:f[c] -> y = SimplifiedLayerNormalization(x, s)",
    f"{IMAGE} -> y = MeanVarianceNormalization(x)",
    f"{IMAGE} -> y = LRN<size=3>(x)",
    """x:f[t,b,c] w:f[1,2,c] r:f[1,2,2] a:f[1,4] n:j[b] h:f[1,b,2]
        -> y, z = RNN<hidden_size=2>(x, w, r, a, n, h)""",
    "x:f[t,b,c] w:f[=1,=6,c] r:f[=1,=6,=2] -> y, z = GRU<hidden_size=2>(x, w, r)",
    """x:f[t,b,c] w:f[2,4,c] r:f[2,4,1] h:f[2,b,1] m:f[2,b,1] p:f[2,3]
        -> y, z, u = LSTM<hidden_size=1, direction="bidirectional">(x, w, r, , , h, m, p)""",
    "x:f[t,2,=1] w:f[=1,=1,=1] -> n = Cast<to=6>({3,1}) y = RNN<hidden_size=1>(x, w, w, , n)",
    f"{QKV} -> y = Attention(q, k, v)",
    f"{QKV} m:f[s,t] -> y = Attention(q, k, v, m)",
    f"@24 {QKV} m:b[b,1,s,t] -> y = Attention<is_causal=1>(q, k, v, m)",
    f"@24 {QKV} n:i1[b] -> y = Attention(q, k, v, , , , n)",
    f"{QKV} m:f[s,t+p] a:f[b,h,p,d] c:f[b,h,p,e] -> y, z, u = Attention(q, k, v, m, a, c)",
    f"{FLAT_QKV} -> y = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v)",
    "x:f[b,h,s,2*d] c:f[m+s,d] n:f[m+s,d] p:i[b,s] -> y = RotaryEmbedding(x, c, n, p)",
    "x:f[b,s,4*d] c:f[b,s,d] n:f[b,s,d] -> y = RotaryEmbedding<num_heads=2>(x, c, n)",
    "x:f[b,h,s,d+2] c:f[m,1] p:i[b,s] -> y = RotaryEmbedding<rotary_embedding_dim=2>(x, c, c, p)",
    "x:f[b,n] s:f[n] z:u[n] -> y = QuantizeLinear(x, s, z)",
    "x:u[b,n] s:f[n] z:u[n] -> y = DequantizeLinear(x, s, z)",
    "x:u[b,2*n] s:f[b,n] z:u[b,n] -> y = DequantizeLinear<block_size=2>(x, s, z)",
    "x:f[b,n] -> y, s, z = DynamicQuantizeLinear(x)",
    "x:f[b,c,n] t:i[b,n] w:f[c] -> y = NegativeLogLikelihoodLoss(x, t, w)",
    'x:f[b,c] t:i[b] -> y = SoftmaxCrossEntropyLoss<reduction="none">(x, t)',
    "x:f[2,c] -> y = SoftmaxCrossEntropyLoss<ignore_index=9>(x, {2,1})",
]
WINDOWS = [
    "x:f[b,c,n] w:f[m,c,k] a:f[m] -> y = Conv(x, w, a)",
    "x:f[b,2*c,n] w:f[2*m,c,2] -> y = Conv<group=2, kernel_shape=[2], pads=[1,1]>(x, w)",
    'x:f[b,c,n] w:f[m,c,k] -> y = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w)',
    "x:u[b,c,n] w:u[m,c,1] p:u[1] q:u[1] -> y = ConvInteger(x, w, p, q)",
    "x:u[b,c,n] s:f[1] z:u[1] w:u[m,c,1] t:f[m] r:u[m] a:j[m] -> y = QLinearConv(x, s, z, w, t, r, s, z, a)",
    "x:f[b,c,n] w:f[c,m,k] a:f[m] -> y = ConvTranspose<strides=[2], pads=[1,1]>(x, w, a)",
    "x:f[b,2*c,n] w:f[2*c,m,2] -> y = ConvTranspose<group=2, kernel_shape=[2]>(x, w)",
    "x:f[b,c,n] w:f[c,m,=2] -> y = ConvTranspose<strides=[2], output_shape=[6]>(x, w)",
    f"{IMAGE} k:f[m,c,1,1] o:f[b,2,h,w] a:f[m] z:f[b,1,h,w] -> y = DeformConv(x, k, o, a, z)",
    *(
        f"x:f[b,c,n] -> y = {op}<kernel_shape=[2], {options}>(x)"
        for op in ("MaxPool", "AveragePool", "LpPool")
        for options in ("pads=[1,1]", "strides=[2], ceil_mode=1", 'auto_pad="SAME_LOWER"')
    ),
    *(f"{IMAGE} -> y = Global{kind}Pool(x)" for kind in ("Average", "Max")),
    f"@17 {IMAGE} -> y = GlobalLpPool(x)",
    "x:f[b,c,n] i:i[b,c,n] -> y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)",
    "x:f[b,c,n] i:i[b,c,n] -> y = MaxUnpool<kernel_shape=[2], pads=[1,1]>(x, i)",
    """x:f[b,c,n] i:i[b,c,n] z:f[b,c,2*n]
        -> s = Shape(z) y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i, s)""",
    "x:f[b,2*c,h*w] z:f[h+1,w] -> s = Shape(z) y = Col2Im(x, s, {2,1})",
    "x:f[b,c*k,1] z:f[k,1] -> s = Shape(z) y = Col2Im(x, s, s)",
    *(
        f'{IMAGE} {rest} y = Resize<mode="{mode}">(x, , {operands})'
        for mode in ("nearest", "linear", "cubic")
        for rest, operands in (("->", "{1.,1.,2.,0.5}"), ("z:f[b,c,p,q] -> s = Shape(z)", ", s"))
    ),
    "x:f[b,n] z:f[c,m] -> s = Shape(z) t = Cast<to=1>(s) y = Resize(x, , t)",
    "@9 x:f[b,n] z:f[c,m] -> s = Shape(z) t = Cast<to=1>(s) u = Div(t, #2.) y = Upsample(x, u)",
    f"{IMAGE} g:f[b,p,q,2] -> y = GridSample(x, g)",
    "t:f[b,2,3] z:f[b,c,h,w] -> s = Shape(z) y = AffineGrid(t, s)",
    f"@17 {IMAGE} r:f[n,4] i:i[n] -> y = RoiAlign(x, r, i)",
    f"@17 {IMAGE} r:f[2,4] -> y = RoiAlign(x, r, {{0,2}})",
    f"@17 {IMAGE} r:f[n,5] -> z = Mul(r, #0.) y = MaxRoiPool<pooled_shape=[1,1]>(x, z)",
    "x:f[b,n,1] -> y = DFT(x)",
    "x:f[b,n,1] z:f[m] -> s = Size(z) y = DFT<onesided=1>(x, s)",
    "x:f[b,n,2] -> y = DFT<inverse=1, onesided=1>(x)",
    "x:f[b,n+m,1] w:f[m] -> y = STFT(x, #2, w)",
    "x:f[b,n+2,1] w:f[2] z:f[m] -> s = Size(z) y = STFT<onesided=0>(x, s, w, #2)",
]
SEQUENCES = [
    "x:f[b,n] -> s = SplitToSequence<axis=1>(x) y = SequenceAt(s, #2)",
    "x:f[b,n] -> s = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=0>(s)",
    "x:f[b,n] -> s = SplitToSequence<axis=1>(x, #2) y = ConcatFromSequence<axis=0>(s)",
    "x:f[b,n] -> s = SplitToSequence<axis=1>(x, #2) y = ConcatFromSequence<axis=0, new_axis=1>(s)",
    "x:f[b,n] z:f[m] -> k = Size(z) s = SplitToSequence<axis=1>(x, k) y = SequenceLength(s)",
    "x:f[n] -> s = SplitToSequence(x) t = SequenceErase(s, #1) y = SequenceLength(t)",
    "x:f[n] -> s = SplitToSequence(x) t = SequenceInsert(s, x, #2) y = SequenceLength(t)",
    "x:f[n] -> k = Size(x) s = SequenceConstruct(x, x) t = SequenceErase(s, k) y = SequenceLength(t)",
    "x:f[n] -> k = Size(x) s = SequenceConstruct(x, x) y = SequenceAt(s, k)",
    "x:f[b,n] z:f[b,n] -> s = SequenceConstruct(x, z) y = ConcatFromSequence<axis=0, new_axis=1>(s)",
]
CONTROL = [
    """x:f[n] c:b[1]
        -> y = If(c) <
        then_branch = a () => (p) {p = Relu(x)}, else_branch = b () => (q) {q = Abs(x)}>""",
    f"""x:f[n] z:f[m] -> k = Size(z) y, r = Loop(k, , x) <body = {BODY} {{
        on = Identity(go) s2 = Relu(s) row = Abs(s) }}>  w = MatMul(r, x)""",
    f"""x:f[n] k:i1[1] c:b[] -> y, r = Loop(k, c, x) <body = {BODY} {{
        on = Identity(go) s2 = Relu(s) row = Abs(s) }}>""",
    f"""x:f[=2] z:f[m] t:f[m,=2] -> k = Size(z) y, r = Loop(k, , x) <body = {BODY} {{
        on = Identity(go) row = Gather(t, i) s2 = Add(s, row) }}>""",
    f"""x:f[n] z:f[m] -> k = Size(z) y, r = Loop(k, , x) <body = {BODY} {{
        on = Identity(go) s2 = Relu(s) row = Concat<axis=0>(s, s) }}>""",
    f"""x:f[n] z:f[m] -> k = Size(z) y, r = Loop(k, , x) <body = {BODY} {{
        on = Identity(go) s2 = Concat<axis=0>(s, s) row = Relu(s) }}>""",
    """x:f[=2] a:f[t,=2] c:f[t,=2] -> y, r = Scan(x, a, c) <num_scan_inputs = 2, body =
        b (float[?] s, float[?] p, float[?] q) => (float[?] s2, float[?] row) {
        s2 = Add(s, p) row = Add(p, q) }>""",
    """x:f[n] a:f[t,n] -> y = Scan(x, a) <num_scan_inputs = 1, body =
        b (float[?] s, float[?] p) => (float[?] s2) { s2 = Concat<axis=0>(s, p) }>""",
]
CONTRIB = [
    f"x:f[b,n] a:f[n] -> y = {MS}.BiasGelu(x, a)",
    f"x:f[b,n] a:f[n] -> y = {MS}.FastGelu(x, a)",
    f"x:f[b,n] -> y = {MS}.QuickGelu(x)",
    f"x:f[b,n,n] -> y = {MS}.Inverse(x)",
    f"{SCALED} -> y = {MS}.QLinearSigmoid(x, s, z, s, z)",
    f"x:u[b,n] s:f[] z:u[] w:u[n] -> y = {MS}.QLinearAdd(x, s, z, w, s, z, s, z)",
    f"x:f[b,s,c] k:f[b,s,c] g:f[c] t:f[c] a:f[c] -> y = {MS}.SkipLayerNormalization(x, k, g, t, a)",
    f"x:f[b,s,c] k:f[s,c] g:f[c] -> y = {MS}.SkipSimplifiedLayerNormalization(x, k, g)",
    f"""i:j[b,s] t:j[b,s] w:f[v,=2] p:f[s+m,=2] e:f[2,=2] g:f[=2] m:j1[b,s]
        -> y, z = {MS}.EmbedLayerNormalization(i, t, w, p, e, g, g, m)""",
    f"""i:j[b,s] w:f[v,=2] p:f[m,=2] g:f[=2] q:j[b,s]
        -> y, z = {MS}.EmbedLayerNormalization(i, , w, p, , g, g, , q)""",
    f"x:f[b,s,c] w:f[c,6*d] a:f[6*d] m:j1[b,s] -> y = {MS}.Attention<num_heads=2>(x, w, a, m)",
    f"""x:f[b,s,=2] w:f[=2,=6] a:f[=6] m:j1[b] r:f[b,2,s,s]
        -> y = {MS}.Attention<num_heads=2>(x, w, a, m, , r)""",
    f"{FLAT_QKV} m:j1[b,t] r:f[b,2,s,t] -> y = {MS}.MultiHeadAttention<num_heads=2>(q, k, v, , m, r)",
    f"{FLAT_QKV} a:f[b,2,p,d] -> y, z, u = {MS}.MultiHeadAttention<num_heads=2>(q, k, v, , , , a, a)",
    f"x:f[b,h,s,2*d] p:i[b,s] c:f[m+s,d] n:f[m+s,d] -> y = {MS}.RotaryEmbedding(x, p, c, n)",
    f"x:f[b,s,4*d] c:f[m+s,d] -> y = {MS}.RotaryEmbedding(x, {{1}}, c, c)",
    f"x:f[b,m,k] w:f[b,n,k] -> y = {MS}.FusedMatMul<transB=1>(x, w)",
    f'x:f[b,c,n] w:f[m,c,1] a:f[m] z:f[b,m,n] -> y = {MS}.FusedConv<activation="Relu">(x, w, a, z)',
    f"x:f[m,k] w:u[k,n] s:f[n] z:u[n] a:f[n] -> y = {MS}.DynamicQuantizeMatMul(x, w, s, z, a)",
    f"x:f[m,16] w:u[=2,=1,=8] s:f[=2] -> y = {MS}.MatMulNBits<K=16, N=2, bits=4, block_size=16>(x, w, s)",
]
CASES = [*REDUCTIONS, *ELEMENTWISE, *LAYOUT, *INDEXING, *LAYERS, *WINDOWS, *SEQUENCES, *CONTROL, *CONTRIB]
