"""Random graphs of the operators and size arithmetic that exporters write. Many run at only some sizes."""

import numpy as np

from trtbuild import graph

LAST = np.iinfo(np.int64).max


class RandomGraph:
    """Every image in `pool` has rank 4. Sizes are int64 vectors of one element."""

    def __init__(self, rng, steps):
        self.rng = rng
        self.model = graph.Model(graph.Graph(), {"": 19})
        source = graph.Variable("x", np.dtype(np.float32), ["n", 2, "h", "w"])
        self.model.graph.inputs = [source]
        self.edit = graph.Builder(self.model, self.model.graph, "t")
        self.op, self.pool = self.edit.op, [source]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        for _ in range(steps):
            self.pool.append(rng.choice(makers)(self.image()))
        self.model.graph.outputs = self.pool[1:]

    def image(self):
        return self.rng.choice(self.pool[-3:])

    def ints(self, low, high, count=2):
        return [self.rng.randint(low, high) for _ in range(count)]

    def size(self, depth=2):
        rng, op = self.rng, self.op
        if depth == 0 or rng.random() < 0.25:
            return self.edit.dims(self.image(), [rng.choice([0, 2, 2, 3, -1])])
        a = self.size(depth - 1)
        b = self.size(depth - 1) if rng.random() < 0.3 else [rng.choice([1, 2, 2, 3, 4, 7, -2])]
        kind = rng.choice(["plain", "plain", "divide", "float", "where", "sign"])
        if kind == "plain":
            return op(rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), a, b)
        if kind == "divide":
            divisor = b if isinstance(b, list) else op("Add", op("Abs", b), [1])
            return (
                op("Div", a, divisor) if rng.random() < 0.5 else op("Mod", a, divisor, fmod=rng.randint(0, 1))
            )
        if kind == "where":
            test = op(rng.choice(["Equal", "Less", "GreaterOrEqual"]), a, b)
            return op("Where", op("Not", test) if rng.random() < 0.3 else test, a, self.size(depth - 1))
        return op(rng.choice(["Neg", "Abs"]), a) if kind == "sign" else self.through_floats(a)

    def through_floats(self, size):
        rng, op = self.rng, self.op
        real = self.edit.cast(size, np.float32)
        for _ in range(rng.randint(1, 2)):
            number = np.float32([rng.choice([0.5, 0.7, 1.1, 1 / 3, 1.5, 2, 3])])
            real = op(rng.choice(["Mul", "Mul", "Div", "Add", "Sub", "Min", "Max"]), real, number)
        rounding = rng.choice(["Floor", "Ceil", "Round", "Identity"])
        return self.edit.cast(op(rounding, real), np.int64)

    def small(self):
        return self.op("Min", self.size(), [40])

    def make_conv(self, x):
        weights = np.ones((2, 1, *self.ints(1, 3)), np.float32)
        x = self.op("ReduceMax", x, [1])
        if self.rng.random() < 0.3:
            return self.op("Conv", x, weights, strides=self.ints(1, 3), auto_pad="SAME_UPPER")
        return self.op(
            "Conv", x, weights, strides=self.ints(1, 3), pads=self.ints(0, 2, 4), dilations=self.ints(1, 2)
        )

    def make_conv_transpose(self, x):
        weights = np.ones((1, 2, *self.ints(2, 3)), np.float32)
        x = self.op("ReduceMax", x, [1])
        return self.op("ConvTranspose", x, weights, strides=self.ints(1, 2), pads=self.ints(0, 1, 4))

    def make_pool(self, x):
        options = {
            "strides": self.ints(1, 3),
            "pads": self.ints(0, 1, 4),
            "ceil_mode": self.rng.randint(0, 1),
        }
        return self.op(
            self.rng.choice(["MaxPool", "AveragePool"]), x, kernel_shape=self.ints(2, 3), **options
        )

    def make_resize_by_scales(self, x):
        scales = [self.rng.choice([0.5, 0.6, 0.7, 1, 1.1, 1.5, 2]) for _ in range(2)]
        return self.op("Resize", x, None, np.float32([1, 1, *scales]))

    def make_resize_to_sizes(self, x):
        sizes = self.edit.vector(self.edit.dims(x, [0, 1]), self.small(), self.small())
        if self.rng.random() < 0.5:
            return self.op("Resize", x, None, None, sizes)
        old = self.edit.cast(self.op("Shape", x), np.float32)
        return self.op("Resize", x, None, self.op("Div", self.edit.cast(sizes, np.float32), old))

    def make_slice(self, x):
        rng = self.rng
        step = rng.choice([1, 1, 1, 2, 3, -1, -2])
        ends = [-LAST, -9, -2, -1, 0, 1, 3, 8, 30] + [LAST] * 4 * (step > 0)
        start, end = (
            self.size() if rng.random() < 0.3 else [rng.choice(pick)] for pick in ([0, 0, 1, -1, -4, 5], ends)
        )
        return self.op("Slice", x, start, end, [rng.choice([2, -1])], [step])

    def make_pad(self, x):
        pads = self.edit.vector([0, 0], *self.ints(0, 2), [0, 0, 1], self.op("Mod", self.size(), [5]))
        return self.op("Pad", x, pads, mode=self.rng.choice(["constant", "constant", "reflect"]))

    def make_join(self, x):
        return self.op("Concat", x, self.image(), axis=self.rng.choice([1, 2, -1]))

    def make_broadcast(self, x):
        other = self.image()
        return self.op("Add", x, self.op("ReduceMax", other, [2]) if self.rng.random() < 0.4 else other)

    def make_reshape(self, x):
        rng, edit = self.rng, self.edit
        height, width = edit.dims(x, [2]), edit.dims(x, [3])
        halves = self.op("Div", height, [2]), self.op("Div", width, [2])
        shapes = [
            (0, -1, *halves),
            (0, 0, width, height),
            (0, 0, -1, 2),
            (-1, 1, height, width),
            (0, 8, *halves),
        ]
        shapes.append((0, 0, -1, self.size()))
        return self.op("Reshape", x, edit.vector(*rng.choice(shapes)))

    def make_transpose(self, x):
        return self.op("Transpose", x, perm=[0, 1, 3, 2])

    def make_product(self, x):
        return self.op("MatMul", x, self.op("Transpose", self.image(), perm=[0, 1, 3, 2]))

    def make_expand(self, x):
        shape = self.edit.vector(1, 1, self.small(), 1)
        if self.rng.random() < 0.5:
            return self.op("Expand", self.op("ReduceMax", x, [self.rng.choice([1, 2])]), shape)
        return self.op("ConstantOfShape", self.edit.vector(self.edit.dims(x, [0, 1, 2]), self.small()))

    def make_gather(self, x):
        positions = self.op(
            "Range", self.rng.randint(0, 1), self.op("Squeeze", self.small()), self.rng.randint(1, 2)
        )
        return self.op("Gather", x, positions, axis=self.rng.choice([2, 3]))

    def make_split(self, x):
        return self.rng.choice(self.edit.node("Split", [x], 2, axis=3, num_outputs=2).outputs)

    def make_blocks(self, x):
        return self.op("SpaceToDepth", x, blocksize=2)

    def make_top(self, x):
        return self.edit.node("TopK", [x, self.op("Max", self.size(), [1])], 2).outputs[0]
