"""The inverse error function and the gamma function's logarithm, to about float32's precision."""

import math

from trtbuild.rewrite.terms import Term
from trtbuild.sources.tf.handlers.arithmetic import polynomial
from trtbuild.sources.tf.handlers.call import Call, formula

# Giles's approximation, for the middle and for the tails.
_MIDDLE = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087, -0.00125372503,
    -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_TAILS = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773, -0.0076224613,
    0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip
_SHIFT = 4  # from this far up, three terms of Stirling's series suffice


@formula("Erfinv")
def inverse_erf(call: Call) -> Term:
    x = call.input()
    w = -((1 - x) * (x + 1)).op("Log")
    factor = polynomial(w - 2.5, _MIDDLE).where(w < 5, polynomial(w.op("Sqrt") - 3, _TAILS))
    return w.where(x.op("Abs").equals(1), factor) * x


@formula("Lgamma")
def log_gamma(call: Call) -> Term:
    x = call.input()
    positive = x.where(x > 0, 1 - x)
    z = positive + _SHIFT
    series = polynomial(1 / (z * z), (1 / 1260, -1 / 360, 1 / 12)) / z
    steps = (positive.trailing(1) + list(range(_SHIFT))).op("Log").reduce("Sum", [-1])
    value = (z - 0.5) * z.op("Log") - z + math.log(2 * math.pi) / 2 + series - steps
    sine = ((x - x.op("Round")) * math.pi).op("Sin").op("Abs")
    reflected = math.log(math.pi) - sine.op("Log") - value
    return x.op("Abs").where(x.op("Abs").equals(math.inf), value.where(x > 0, reflected))
