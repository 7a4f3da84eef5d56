import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.lowering.support import Case, fixed, integers
from tests.support.models import model, parse, random, run
from tests.support.passes import apply, assert_untouched, context_for
from trtbuild import graph
from trtbuild.passes.lowering import lower
from trtbuild.profiles import Profile, Range

LACKING = [np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64]
ALL = [*LACKING, np.int32, np.int64]
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "Equal": np.equal,
    "Mod": np.mod,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


@pytest.mark.parametrize("dtype", LACKING)
@pytest.mark.parametrize("op", BINARY)
def test_arithmetic_wraps_as_the_type_does(op, dtype):
    a, b = integers(dtype, 200), integers(dtype, 200, seed=1)
    b[b == 0] = 3
    with np.errstate(over="ignore"):
        expected = BINARY[op](a, b)
    Case(op, a, b).lowered([expected])
    # An output in the narrow type wraps of itself. The next node reads the value as it is carried.
    kind = a.dtype.name
    text = f"g ({kind}[200] a, {kind}[200] b) => (int64[200] y) {{ r = {op}(a, b)  y = Cast<to=7>(r) }}"
    Case.of(parse(text, 19), a=a, b=b).lowered([expected.astype(np.int64)])


@pytest.mark.parametrize("dtype", ALL)
def test_bitwise_operators(dtype):
    a, b = integers(dtype, 5, 40), integers(dtype, 40, seed=1)
    for op, function in BITWISE.items():
        Case(op, a, b).lowered([function(a, b)])
    Case("BitwiseNot", a).lowered([~a])
    Case("BitwiseAnd", fixed([15], dtype), a).lowered([a & dtype(15)])


@pytest.mark.parametrize("dtype", ALL)
def test_shifts_by_every_amount(dtype):
    x = integers(dtype, 30, 1)
    amounts = np.arange(-1, 8 * x.itemsize + 2).astype(dtype)
    Case("BitShift", x, amounts, direction="LEFT", opset=28).lowered([x << amounts])
    Case("BitShift", x, amounts, direction="RIGHT", opset=28).lowered([x >> amounts])


@given(st.sampled_from(LACKING), st.sampled_from(ALL), st.sampled_from([*ALL, np.float32, np.bool_]))
def test_chains_of_casts(middle, first, last):
    text = f"g ({np.dtype(first)}[50] x) => (y) {{ m = Cast<to={graph.onnx_type(middle)}>(x) \
             t = Transpose(m) y = Cast<to={graph.onnx_type(last)}>(t) }}"
    x = integers(first, 50)
    Case.of(parse(text), x=x).lowered([x.astype(middle).astype(last)])


def test_the_bits_of_a_float(tmp_path):
    x = np.float32([0, -0.0, 1, -2.5, 1e-38, 3.4e38, 1e-41, np.inf, -np.inf, np.nan, *random(50) * 1e9])
    Case("BitCast", x, to=6, opset=26).built(tmp_path, [x.view(np.int32)])
    Case("BitCast", x.view(np.int32), to=1, opset=26).built(tmp_path, [x], atol=0)


def test_a_retyped_input_and_output_are_reported():
    context = Case("Add", integers(np.int16, 3), fixed(1, np.int16)).lowered()
    assert context.notes["retyped"] == {name: {"from": "int16", "to": "int32"} for name in ("x0", "y0")}
    assert any("'x0' is int32" in warning for warning in context.warnings)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_eight_bit_inputs_and_outputs_keep_their_type(dtype, tmp_path):
    result = Case("MaxPool", integers(dtype, 1, 1, 4, 4), kernel_shape=[2, 2], free=[(0, 0)]).built(tmp_path)
    assert [tensor.dtype for tensor in (*result.model.graph.inputs, *result.model.graph.outputs)] == [
        dtype
    ] * 2


def test_classic_tensorrt_casts_uint8_only_to_and_from_floats():
    context = Case("Add", integers(np.uint8, 9), fixed(200, np.uint8)).lowered(
        name="tensorrt", version=(10, 0)
    )
    nodes = context.model.graph.nodes
    assert nodes[0].attrs["to"] == nodes[-2].attrs["to"] == graph.onnx_type(np.float32)


def test_a_constant_uint8_output_builds(tmp_path):
    result = Case("EyeLike", integers(np.uint8, 2, 2)).built(tmp_path, [np.eye(2, dtype=np.uint8)])
    assert result.outcome.details["notes"]["retyped"] == {"y0": {"from": "uint8", "to": "int32"}}


def test_casts_at_the_edges_are_left_alone():
    assert_untouched(
        lower, model("g (uint8[4] x) => (uint8[4] y) { f = Cast<to=1>(x) r = Sqrt(f) y = Cast<to=2>(r) }")
    )


def test_a_large_int8_table_stays_small_in_the_file(tmp_path):
    Case("Gather", fixed(integers(np.int8, 1000, 1000)), np.array([3, 999])).built(tmp_path)
    assert (tmp_path / "model.onnx").stat().st_size < 1_100_000


def test_a_loop_carries_a_narrow_type(tmp_path):
    text = """g (uint8[3] x, int64 n) => (uint8[3] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, uint8[3] v) => (bool d, uint8[3] w) {
            d = Identity(c)  w = Add(v, x) }> }"""
    Case.of(parse(text), x=np.uint8([1, 100, 255]), n=np.array(5)).lowered()


@pytest.mark.parametrize("condition", [True, False])
def test_branches_read_a_uint8_input(condition, tmp_path):
    text = """g (uint8[3] x, bool c) => (float[3] y) { y = If(c) <
        then_branch = t () => (float[3] a) { s = Add(x, x)  a = Cast<to=1>(s) },
        else_branch = e () => (float[3] b) { b = Cast<to=1>(x) }> }"""
    Case.of(parse(text), x=np.uint8([1, 100, 255]), c=np.array(condition)).built(tmp_path)


def test_a_hash_in_uint64_builds(tmp_path):
    text = """g (int64[40] x) => (int64[40] y) { u = Cast<to=13>(x)  s = BitShift<direction="RIGHT">(u, n)
        m = BitwiseXor(u, s)  p = Mul(m, k)  r = Mod(p, size)  y = Cast<to=7>(r) }"""
    proto = parse(text, 18, n=np.uint64(33), k=np.uint64(0xFF51AFD7ED558CCD), size=np.uint64(1000))
    Case.of(proto, x=integers(np.int64, 40)).built(tmp_path)


def test_float64_becomes_float32_with_its_range_stated():
    context = Case("Max", random(3).astype(np.float64), fixed(-1e300)).lowered()
    assert context.notes["retyped"]["x0"] == {"from": "float64", "to": "float32"}
    assert any("3.4e38" in warning for warning in context.warnings)
    assert all(np.isfinite(constant.values) for constant in graph.all_constants(context.model.graph))


def test_float64_inside_the_graph_changes_no_interface():
    proto = parse("g (float[3] x) => (float[3] y) { d = Cast<to=11>(x) e = Exp(d) y = Cast<to=1>(e) }")
    assert "retyped" not in Case.of(proto, x=random(3)).lowered().notes


def share_of_size(share):
    return graph.from_proto(
        parse(f"""g (float[n] x) => (int32 y) {{
            n = Size(x) wide = Cast<to=11>(n) share = Constant<value = double {{{share!r}}}>()
            part = Mul(wide, share) rest = Sub(wide, part) y = Cast<to=6>(rest) }}""")
    )


def lowered_share(share):
    built = share_of_size(share)
    context = context_for(built, [Profile({"x": Range((1,), (9,), (200,))})])
    apply(lower, context)
    return context


@pytest.mark.parametrize(("share", "is_kept"), [(float(np.float32(0.6)), True), (0.875, False)])
def test_a_size_computed_in_float64_stays_the_same(share, is_kept):
    context = lowered_share(share)
    assert any("in integers" in change.reason for change in context.changes) == is_kept
    for size in (1, 5, 40, 41, 115, 200):
        assert run(context.model, {"x": random(size)}) == [int(size - size * share)]
    assert not apply(lower, context)


def test_a_float64_size_that_no_division_gives_is_warned_of():
    assert any("float32 gives another from a size" in warning for warning in lowered_share(0.55).warnings)


def test_the_bits_of_a_float64_are_declined():
    assert "float64" in Case("BitCast", np.float64([1]), to=7, opset=26).declined()
