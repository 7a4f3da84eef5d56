import onnx
import pytest

from trtbuild import Error, graph
from trtbuild.graph.opset import inline_functions

HEADER = '<domain: "local", opset_import: ["": 17, "local": 1]>'


def nested(depth, last="Tanh(x)"):
    """Each function calls the next twice."""
    text = [
        '<ir_version: 9, opset_import: ["": 17, "local": 1]>',
        "g (float[2] x) => (float[2] y) { y = local.f0(x) }",
        *(
            f"{HEADER} f{i} (x) => (y) {{ t = local.f{i + 1}(x) y = local.f{i + 1}(t) }}"
            for i in range(depth)
        ),
        f"{HEADER} f{depth} (x) => (y) {{ y = {last} }}",
    ]
    return graph.from_proto(onnx.parser.parse_model("\n".join(text)))


def test_nested_functions_are_inlined_within_the_limit():
    inline_functions(model := nested(5))
    assert len(model.graph.nodes) == 32


def test_functions_past_the_limit_are_refused_before_they_are_inlined():
    with pytest.raises(Error, match=r"limit of 500,000 nodes. The largest is 'f0'"):
        inline_functions(nested(40))


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(Error, match="calls itself"):
        inline_functions(nested(2, "local.f1(x)"))
