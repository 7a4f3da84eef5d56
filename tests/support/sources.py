"""Convert a source, and compare the result with its framework."""

import numpy as np
import onnx

from tests.support.models import run
from trtbuild import config, sources


def settings(model, **keys):
    return config.load({"model": model, **keys}).config


def convert(work, model, **keys):
    loaded = settings(model, **keys)
    return sources.convert(sources.ConversionOrder.of(sources.identify(loaded.model), loaded), work)


def assert_converts(work, model, feed, expected, **keys):
    """The ONNX file and the reference both give `expected`, which the test took from the framework itself."""
    loaded = settings(model, **keys)
    source = sources.identify(loaded.model)
    converted = sources.convert(sources.ConversionOrder.of(source, loaded), work)
    proto = onnx.load(converted.onnx)
    assert {value.name for value in proto.graph.input} == set(feed)
    got = dict(zip((value.name for value in proto.graph.output), run(converted.onnx, feed), strict=True))
    with sources.reference(source, loaded, work) as reference:
        for results in (got, reference(feed)):
            assert set(results) == set(expected)
            for name, want in expected.items():
                assert results[name].shape == np.shape(want)
                np.testing.assert_allclose(results[name], want, rtol=1e-4, atol=1e-5, err_msg=name)
    return converted


def operators(converted):
    return {node.op_type for node in onnx.load(converted.onnx).graph.node}


def span(low, high):
    return {"min": low, "opt": low, "max": high}
