"""Random tensors of indices that are made from two sizes and constants alone, and a node that uses them."""

import numpy as np

from trtbuild import graph

LAST = np.iinfo(np.int64).max


class RandomIndices:
    """The inputs are `x` of length n and `z` of length m. Every tensor of indices is int64, with two axes."""

    def __init__(self, rng):
        self.rng = rng
        self.model = graph.Model(graph.Graph(), {"": 19})
        self.inputs = [graph.Variable(x, np.dtype(np.float32), [n]) for x, n in ("xn", "zm")]
        self.model.graph.inputs = self.inputs
        self.edit = graph.Builder(self.model, self.model.graph, "t")
        self.op = self.edit.op
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        self.pool = [self.source()]
        for _ in range(rng.randint(0, 4)):
            self.pool.append(rng.choice(makers)(self.pool[-1]))
        self.model.graph.outputs = [self.user(self.pool[-1])]
        graph.tidy(self.model)

    def user(self, indices):
        table = self.rng.choice([np.ones(5, np.float32), np.ones(9, np.float32), *self.inputs])
        kind = self.rng.choice(["Gather", "Gather", "Gather", "GatherND", "Div"])
        if kind == "GatherND":
            pairs = self.op("Unsqueeze", indices, [2]), self.op("Unsqueeze", self.op("Abs", indices), [2])
            return self.op(kind, np.ones((4, 7), np.float32), self.op("Concat", *pairs, axis=-1))
        return self.op(kind, 7 if kind == "Div" else table, indices)

    def size(self):
        return self.op("Size", self.rng.choice(self.inputs))

    def number(self):
        return self.size() if self.rng.random() < 0.3 else self.rng.choice([-3, -1, 0, 1, 2, 2, 3, 4, 8])

    def source(self):
        rng, op = self.rng, self.op
        kind = rng.randrange(6)
        if kind == 0:
            ones = op("Expand", [rng.choice([1, 1, 2, -1])], op("Shape", rng.choice(self.inputs)))
            row = op("CumSum", ones, 0, exclusive=rng.randint(0, 1), reverse=rng.randint(0, 1))
        elif kind == 1:
            row = op("Slice", np.arange(12) * rng.choice([1, 1, -1, 2]), [0], op("Shape", self.inputs[0]))
        elif kind == 2:
            row = op("Range", self.size(), self.number(), rng.choice([-1, -2]))
        else:
            row = op("Range", rng.choice([0, 0, 0, 1, -2]), self.size(), rng.choice([1, 1, 1, 2]))
        return op("Unsqueeze", row, [rng.randint(0, 1)])

    def other(self, x):
        kind = self.rng.randrange(5)
        if kind == 0:
            return self.op("Transpose", x)
        return self.source() if kind == 1 else self.rng.choice(self.pool) if kind == 2 else self.number()

    def make_sum(self, x):
        operands = [x, self.other(x)][:: self.rng.choice([1, -1])]
        return self.op(self.rng.choice(["Add", "Sub", "Sub", "Mul", "Min", "Max"]), *operands)

    make_another_sum = make_sum

    def make_sign(self, x):
        return self.op(self.rng.choice(["Abs", "Neg", "Sign"]), x)

    def make_quotient(self, x):
        kind, divisor = self.rng.randrange(4), self.rng.choice([2, 3, 6, -2, self.size()])
        if kind == 0:
            return self.op("Sub", x, self.op("Mul", self.op("Div", x, divisor), divisor))
        return self.op("Div", x, divisor) if kind == 1 else self.op("Mod", x, divisor, fmod=kind - 2)

    def make_clip(self, x):
        return self.op("Clip", x, self.number(), self.number())

    def make_choice(self, x):
        test = self.op(
            self.rng.choice(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]), x, self.other(x)
        )
        test = self.op("Not", test) if self.rng.random() < 0.3 else test
        sides = [self.rng.choice([x, self.make_sign(x)]), self.make_sum(x)]
        return self.op("Where", test, *sides[:: self.rng.choice([1, -1])])

    def make_through_floats(self, x):
        rng, real = self.rng, self.edit.cast(x, np.float32)
        if rng.random() < 0.3:
            real = self.op(rng.choice(["Log", "Sqrt"]), self.op("Add", self.op("Abs", real), np.float32(1)))
        factor = rng.choice([np.float32(0.7), np.float32(-1.5), self.edit.cast(self.size(), np.float32)])
        real = self.op(rng.choice(["Mul", "Div", "Add", "Sub"]), real, factor)
        return self.edit.cast(self.op(rng.choice(["Floor", "Ceil", "Round", "Identity"]), real), np.int64)

    def make_narrow(self, x):
        wide = self.op("Mul", x, self.rng.choice([1, 50]))
        return self.edit.cast(
            self.edit.cast(wide, self.rng.choice([np.int8, np.uint8, np.int32, bool])), np.int64
        )

    def make_slice(self, x):
        start, end, step = self.rng.choice(
            [(1, LAST, 1), (0, -1, 1), (0, 3, 1), (0, LAST, 2), (-1, -LAST, -1), (-2, LAST, 1)]
        )
        return self.op("Slice", x, [start], [end], [self.rng.randint(0, 1)], [step])

    def make_join(self, x):
        rows = (self.op("Flatten", each, axis=0) for each in (x, self.source()))
        return self.op("Concat", *rows, axis=1)

    def make_layout(self, x):
        return self.rng.choice([
            self.op("Flatten", x, axis=0), self.op("Tile", x, [2, 1]), self.op("Pad", x, [0, 1, 0, 0], 6),
            self.op("Trilu", x, upper=self.rng.randint(0, 1)), self.op("Gather", x, [0]),
        ])  # fmt: skip

    def make_reduction(self, x):
        axis = self.rng.randint(0, 1)
        return self.rng.choice([
            self.op("ReduceSum", x, [axis]), self.op("ReduceMax", x, [axis]), self.op("ReduceMin", x),
            self.op("CumSum", x, axis), self.op("ArgMax", x, axis=axis), self.op("NonZero", x),
        ])  # fmt: skip

    def make_lookup(self, x):
        return self.op("Gather", np.array([0, 4, 1, 8, 2, -6, 3, 3]), x)
