"""One-node models, and two ways to check that lowering keeps their results."""

import numpy as np
import onnx
from onnx import helper

from tests.support.models import run
from tests.support.passes import Refusing, apply, context_for
from trtbuild import engine, graph
from trtbuild.config import Config
from trtbuild.passes.driver import rewrite
from trtbuild.passes.lowering import lower
from trtbuild.profiles import Profile, Range


class RefusingOriginals(Refusing):
    """Refuses the source's own nodes, and takes whatever they are rewritten to."""

    def refusals(self, model, analysis, profiles):
        return {node: "refused" for node in graph.all_nodes(model.graph) if node.name == node.source_name}


class Case:
    """`Case("Add", x, y)` is one node. An array is an input, `fixed(array)` a constant, None is left out."""

    def __init__(self, op, *operands, outputs=1, opset=19, domain="", free=(), **attrs):
        names = ["" if value is None else f"x{index}" for index, value in enumerate(operands)]
        results = [f"y{index}" for index in range(outputs)]
        node = helper.make_node(op, names, results, name="subject", domain=domain, **attrs)
        body = onnx.GraphProto(name="g", node=[node], output=[onnx.ValueInfoProto(name=n) for n in results])
        self.feed, ranges = {}, {}
        for index, (name, value) in enumerate(zip(names, operands, strict=True)):
            if isinstance(value, onnx.TensorProto):
                body.initializer.append(value)
                body.initializer[-1].name = name
            elif value is not None:
                self.feed[name] = value = np.asarray(value)
                dims = [
                    f"n{index}_{axis}" if (index, axis) in free else size
                    for axis, size in enumerate(value.shape)
                ]
                body.input.append(helper.make_tensor_value_info(name, graph.onnx_type(value.dtype), dims))
                most = tuple(size + 5 * ((index, axis) in free) for axis, size in enumerate(value.shape))
                ranges[name] = Range(value.shape, value.shape, most)
        opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
        self.proto = helper.make_model(body, opset_imports=opsets, ir_version=10)
        self.profile = Profile(ranges)

    @classmethod
    def of(cls, proto, **feed):
        case = cls.__new__(cls)
        case.proto, case.feed = proto, feed
        case.profile = Profile({name: Range(*[value.shape] * 3) for name, value in feed.items()})
        return case

    def lowered(self, expected=None, atol=1e-5, **backend):
        """Lower it alone, compare with `expected` or else ONNX Runtime, and see that a second run is idle."""
        model = graph.from_proto(self.proto)
        context = context_for(model, [self.profile], RefusingOriginals(**backend))
        assert apply(lower, context), list(context.refused)
        assert not apply(lower, context)
        self._compare(model, expected, atol)
        return context

    def declined(self):
        """The reason why it is left exactly as it was."""
        model = graph.from_proto(self.proto)
        before = graph.to_proto(model)
        context = context_for(model, [self.profile], RefusingOriginals())
        lower(context)
        assert not context.changes
        assert graph.to_proto(model) == before
        return " ".join(record.reason for record in context.refused)

    def built(self, folder, expected=None, atol=1e-5):
        """Rewrite it for the real parser, compare, and build a real engine."""
        spans = {name: span.to_json() for name, span in self.profile.shapes.items() if span.min != span.max}
        config = Config.model_validate(
            {"model": {"path": "unused.onnx"}, "profiles": [spans] if spans else []}
            | {"engine": {"backend": "tensorrt-rtx"}}
        )
        backend = engine.select(config.engine, must_build=True)
        result = rewrite(graph.from_proto(self.proto), config, backend)
        self._compare(result.model, expected, atol)
        graph.save(result.model, folder / "model.onnx")
        engine.build(folder / "model.onnx", result.profiles, config.engine, backend, folder / "plan", folder)
        assert (folder / "plan").stat().st_size
        return result

    def _compare(self, model, expected, atol):
        expected = run(self.proto, self.feed) if expected is None else expected
        feed = {tensor.name: self.feed[tensor.name].astype(tensor.dtype) for tensor in model.graph.inputs}
        for got, want in zip(run(model, feed), expected, strict=True):
            assert got.shape == want.shape
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol)
            else:  # a cast to the narrow type would do the wrapping that is under test
                assert (got.view(want.dtype) if want.dtype == np.uint64 else got).tolist() == want.tolist()


def fixed(values, dtype=None):
    return onnx.numpy_helper.from_array(np.asarray(values, dtype))


def integers(dtype, *shape, seed=0):
    """Values from the whole range of the type, with its ends and small numbers among them."""
    limits, rng = np.iinfo(dtype), np.random.default_rng(seed)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    special = np.array([limits.min, limits.max, limits.max // 2 + 1, 0, 1, 2, 7], dtype)
    return np.where(rng.random(shape) < 0.4, rng.choice(special, shape), values)
