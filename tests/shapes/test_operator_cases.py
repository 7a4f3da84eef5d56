"""The ONNX standard's own operator cases, with fixed sizes and with every size free."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from tests.shapes.support import at
from trtbuild import graph, shapes
from trtbuild.profiles import Profile, Range


def prepared(case, free):
    """Small inputs after the first become constants, as exporters write them."""
    proto, env, ranges = onnx.ModelProto(), {}, {}
    proto.CopyFrom(case.model)
    for index, (info, value) in enumerate(zip(proto.graph.input, case.data_sets[0][0], strict=True)):
        if value.size <= 16 and (index or not free):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), info.name))
        elif free:
            for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                dim.dim_param = f"d{index}_{axis}"
                env[dim.dim_param] = value.shape[axis]
            ranges[info.name] = Range((1,) * value.ndim, value.shape, tuple(3 * n + 9 for n in value.shape))
    return graph.from_proto(proto), [Profile(ranges)] * free, env


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases()
    return [
        case
        for case in found
        if case.data_sets
        and all(
            isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.size
            for side in case.data_sets[0]
            for value in side
        )
    ]


def faults(case, free):
    model, profiles, env = prepared(case, free)
    analysis = shapes.infer(model, profiles)
    yield from (demand.text for demand in analysis.demands if not at(demand.condition, env))
    for output, expected in zip(model.graph.outputs, case.data_sets[0][1], strict=True):
        shape, constant = analysis.shape(output), analysis.constant(output)
        if analysis.dtype(output) != output.dtype:
            yield analysis.dtype(output)
        if shape is not None and (
            len(shape) != expected.ndim
            or any(
                dim is not None and at(dim, env) != n for dim, n in zip(shape, expected.shape, strict=True)
            )
        ):
            yield shape
        if constant is not None and not np.allclose(constant, expected, 1e-3, 1e-6, equal_nan=True):
            yield constant


@pytest.mark.slow
@pytest.mark.parametrize("free", [False, True])
def test_no_type_shape_value_or_demand_is_wrong(cases, free):
    assert len(cases) > 1000
    assert {case.name: found for case in cases if (found := list(faults(case, free)))} == {}
