"""Small graphs with every size free, tried on ONNX Runtime at small sizes and held against the proof.

A case is `inputs -> nodes`, with `@13` in front for another opset. `x:f[b,2*n,=3]` is a float input: each
size is free on its own, unless it has `=`, and the letters say which sizes are likely to run. Floats are
filled with ones, and integers with zeros, or with ones for `i1`. `{1,2}` is a constant vector, `#1` a scalar.
"""

import random
import re

import numpy as np

from tests.shapes.support import RUN_FAILURES, Witness
from tests.support.models import parse, profile
from trtbuild import graph, shapes

TYPES = {
    "f": ("float", 1), "i": ("int64", 0), "i1": ("int64", 1), "j": ("int32", 0), "j1": ("int32", 1),
    "u": ("uint8", 1), "b": ("bool", 1),
}  # fmt: skip
LARGEST = 64


def _declared(name, dims):
    return ",".join(dim[1:] if dim[0] == "=" else f"{name}_{axis}" for axis, dim in enumerate(dims))


class Case:
    def __init__(self, text):
        opset, inputs, nodes = re.fullmatch(r"(?s)(?:@(\d+) )?(.*?)\s-> (.*)", text).groups()
        self.inputs = {
            name: (kind, list(filter(None, dims.split(","))))
            for name, kind, dims in re.findall(r"(\w+):(\w+)\[(.*?)\]", inputs)
        }
        declared = [f"{TYPES[kind][0]}[{_declared(x, dims)}] {x}" for x, (kind, dims) in self.inputs.items()]
        weights = {}

        def constant(match):
            values = np.array(eval(match[1] or f"[{match[2]}]"))
            weights[f"k{len(weights)}"] = values.astype(np.float32 if "." in match[0] else np.int64)
            return f"k{len(weights) - 1}"

        nodes = re.sub(r"#(-?[\d.]+)|(?<!\] ){([-\d.,\[\]]+)}", constant, nodes)
        proto = parse(
            f"g ({', '.join(declared).replace('[]', '')}) => (y) {{ {nodes} }}", int(opset or 23), **weights
        )
        self.model = graph.from_proto(proto)
        self.letters = sorted(
            {c for _, dims in self.inputs.values() for c in re.findall("[a-z]", "".join(dims))}
        )

    def profile(self, least, most=LARGEST):
        def corner(dims, size):
            return tuple(int(dim[1:]) if dim[0] == "=" else size for dim in dims)

        return profile(
            **{
                x: [corner(dims, size) for size in (least, least, most)]
                for x, (_, dims) in self.inputs.items()
            }
        )

    def at(self, env):
        return {x: [eval(dim.lstrip("="), {}, env) for dim in dims] for x, (_, dims) in self.inputs.items()}

    def points(self, count, seed=0):
        """Sizes that are likely to run, with up to two of them changed."""
        dice = random.Random(seed)
        free = [(x, i) for x, (_, dims) in self.inputs.items() for i, dim in enumerate(dims) if dim[0] != "="]
        for _ in range(count):
            pool = dice.choice([(1, 2, 3), (1, 2, 3, 4, 5), (0, 1, 2, 3)])
            sizes = self.at({letter: dice.choice(pool) for letter in self.letters})
            for name, axis in dice.choices(free, k=dice.choice([0, 1, 1, 1, 2])):
                sizes[name][axis] = dice.choice([0, 1, 2, sizes[name][axis] - 1, sizes[name][axis] + 1])
            if all(0 <= size <= LARGEST for shape in sizes.values() for size in shape):
                yield sizes

    def feed(self, sizes):
        return {
            x.name: np.full(sizes[x.name], TYPES[self.inputs[x.name][0]][1], x.dtype)
            for x in self.model.graph.inputs
        }

    def accepted(self, *profiles):
        return shapes.accepted_by(shapes.infer(self.model, profiles), profiles)


class Sweep:
    def __init__(self, text):
        self.case = Case(text)
        self.witness = Witness(self.case.model, [self.case.profile(0)])
        self.filled = self.case.accepted(self.case.profile(1))

    def proofs(self, sizes):
        """Each proof that covers these sizes: the profile decides how the demands are simplified."""
        yield self.witness.accepted
        if all(map(all, sizes.values())):
            yield self.filled
        yield self.case.accepted(profile(**{name: tuple(shape) for name, shape in sizes.items()}))

    def failure(self, sizes):
        try:
            self.witness.session.run(None, self.case.feed(sizes))
        except RUN_FAILURES as failure:
            return str(failure)
        return None
