import numpy as np
import pytest

from tests.support.models import model, ops, random
from tests.support.passes import assert_fires, assert_untouched
from trtbuild.passes.cleanup.conv_affine import fold_into_conv
from trtbuild.passes.cleanup.matmul_bias import fold_into_gemm

WEIGHTS = {
    "w": random(4, 2, 3, 3),
    "big": random(4, 2, 13, 13),
    "q": np.ones((4, 2, 3, 3), np.int8),
    "c": random(4, 1, 1, seed=1),
    "k": np.float32(3),
    "zero": np.float32(0),
    "row": random(4, seed=2),
    "shift": random(4, seed=3),
    "variance": abs(random(4, seed=4)),
}


def after(convolution, body):
    return model(f"g (float[2, 4, 6, 6] x) => (float[] y) {{ {convolution}\n {body} }}", **WEIGHTS)


@pytest.mark.parametrize("convolution", ["Conv<group=2>(x, w)", "ConvTranspose<group=2>(x, w, row)"])
@pytest.mark.parametrize(
    "body",
    [
        "y = Add(c, a)",
        "y = BatchNormalization<epsilon=0.01>(a, row, shift, row, variance)",
        "b = Mul(a, c)\n d = Sub(c, b)\n y = Div(d, k)",
    ],
)
def test_the_convolution_absorbs_what_is_constant_for_each_channel(convolution, body):
    subject = after(f"a = {convolution}", body)
    assert_fires(fold_into_conv, subject, {"x": random(2, 4, 6, 6)}, atol=1e-4)
    assert len(ops(subject)) == 1


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(a, row)",  # along the width
        "y = Div(c, a)",
        "y = Div(a, zero)",
        "b = Add(a, c)\n y = Mul(a, b)",
        "y, m, v = BatchNormalization<training_mode=1>(a, row, shift, row, variance)",
    ],
)
def test_anything_else_stays(body):
    assert_untouched(fold_into_conv, after("a = Conv<group=2>(x, w)", body))


def test_quantized_and_shared_weights_stay():
    assert_untouched(fold_into_conv, after("d = DequantizeLinear(q, k)\n a = Conv(x, d)", "y = Add(a, c)"))
    assert_untouched(fold_into_conv, after("a = Conv(x, big)\n b = Mul(a, c)", "y = Conv(b, big)"))


@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm<transB=1, alpha=2.0, beta=0.0>(x, w)"])
def test_a_bias_joins_its_product(product):
    text = f"g (float[N, 4] x) => (float[] y) {{ p = {product}\n y = Add(b, p) }}"
    subject = model(text, w=random(4, 4), b=random(4))
    assert_fires(fold_into_gemm, subject, {"x": random(3, 4)})
    assert ops(subject) == ["Gemm"]


@pytest.mark.parametrize(("shape", "bias"), [("2, 3, 4", (4,)), ("1, 4", (3, 4)), ("1, 4", (1, 1, 4))])
def test_a_product_that_is_no_gemm_stays(shape, bias):
    text = f"g (float[{shape}] x) => (float[] y) {{ p = MatMul(x, w)\n y = Add(p, b) }}"
    assert_untouched(fold_into_gemm, model(text, w=random(4, 4), b=random(*bias)))
