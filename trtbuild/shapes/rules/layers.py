"""Matrix products, recurrent layers and losses."""

import collections
import re

from trtbuild.shapes.facts import Sizes
from trtbuild.shapes.indices.demands import Allowed, require_inside
from trtbuild.shapes.reading import expect
from trtbuild.shapes.site import Result, Rule, RuleSite
from trtbuild.shapes.symbolic.expr import Size

INNER = "multiply matrices whose inner sizes differ"
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_TERM = re.compile(r"[a-zA-Z]*\.?[a-zA-Z]*")


def matrix_product(s: RuleSite, a: Sizes, b: Sizes) -> Sizes:
    expect(a and b)
    s.agree(a[-1], b[-2] if len(b) > 1 else b[0], INNER)
    return (*s.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def gemm(s: RuleSite) -> Sizes:
    a, b = (s.shape(i, 2)[:: -1 if s.attrs.get(name) else 1] for i, name in enumerate(("transA", "transB")))
    shape = matrix_product(s, a, b)
    if s.has(2):
        s.stretches_to(s.shape(2), shape)
    return shape


def einsum(s: RuleSite) -> Sizes:
    operands, arrow, output = s.text("equation").replace(" ", "").replace("...", ".").partition("->")
    terms = operands.split(",")
    expect(len(terms) == len(s.inputs) and all(map(_TERM.fullmatch, (*terms, output))))
    sizes: dict[str, Sizes] = {".": ()}
    for index, term in enumerate(terms):
        shape = s.shape(index, None if "." in term else len(term), least_rank=len(term) - 1)
        spare = len(shape) - len(term) + 1
        own: dict[str, Sizes] = {}
        for letter in term:
            width = spare if letter == "." else 1
            part, shape = shape[:width], shape[width:]
            own[letter] = (
                (s.agree(own[letter][0], part[0], "take the diagonal of unequal sizes"),)
                if letter in own
                else part
            )
        for letter, part in own.items():
            sizes[letter] = s.broadcast(sizes.get(letter, part), part)
    if not arrow:
        counts = collections.Counter("".join(terms))
        output = "." + "".join(sorted(letter for letter, n in counts.items() if n == 1 and letter != "."))
    expect(set(output) <= sizes.keys())
    return tuple(size for letter in output for size in sizes[letter])


def require_square(s: RuleSite) -> Sizes:
    shape = s.shape(0, least_rank=2)
    s.agree(shape[-2], shape[-1], "get a matrix that is not square")
    return shape


def recurrent(s: RuleSite) -> Result:
    batch_first = s.integer("layout", 0)
    steps, batch, features = s.shape(0, 3)
    steps, batch = (batch, steps) if batch_first else (steps, batch)
    s.agree(features, s.shape(1, 3)[2], "get another number of features than its weights have")
    directions = 2 if s.text("direction", "forward") == "bidirectional" else 1
    hidden: Size = s.integer("hidden_size", 0) or s.shape(2, 3)[2]
    rows = _GATES[s.node.op] * hidden
    for index, sizes in (
        (1, (rows, s.shape(1, 3)[2])),
        (2, (rows, hidden)),
        (3, (2 * rows,)),
        (7, (3 * hidden,)),
    ):
        s.has_shape(index, (directions, *sizes))
    for index, axis, rank in ((4, 0, 1), (5, int(not batch_first), 3), (6, int(not batch_first), 3)):
        if s.has(index):
            own = s.shape(index, rank)[axis]
            batch = s.agree(batch, own, "get a state for another batch size")
            if rank == 3:
                s.has_shape(index, (own, directions, hidden) if batch_first else (directions, own, hidden))
    if s.node.op != "RNN":
        s.filled(batch, *((steps, features) if s.node.op == "GRU" else ()))
    require_inside(s, 4, Allowed(0, steps, steps, "take more steps than there are", "{} of {}"))
    if batch_first:
        return [(batch, steps, directions, hidden), *[(batch, directions, hidden)] * 2]
    return [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


def loss(s: RuleSite) -> Result:
    batch, classes, *others = scores = s.shape(0, least_rank=2)
    s.has_shape(1, (batch, *others), "get another number of labels than of scores")
    s.has_shape(2, (classes,), "get another number of classes than it has weights")
    if s.node.op == "SoftmaxCrossEntropyLoss":
        s.filled(batch, classes)
    # A label that is ignored may be anything.
    certain = "ignore_index" not in s.attrs
    require_inside(
        s,
        1,
        Allowed(
            -classes, classes - 1, classes, "get a label past its last class", "{} of {}", is_certain=certain
        ),
    )
    return [s.shape(1) if s.text("reduction", "mean") == "none" else (), scores]


RULES: dict[str, Rule] = {
    **dict.fromkeys(_GATES, recurrent),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), loss),
    "Det": lambda s: require_square(s)[:-2],
    "Einsum": einsum,
    "Gemm": gemm,
    "MatMul": lambda s: matrix_product(s, s.shape(0), s.shape(1)),
}
