from pathlib import Path

from tests.passes.lowering.support import Case
from tests.support.models import model, ops, parse, random
from tests.support.passes import Refusing, apply, assert_fires, assert_untouched, context_for
from trtbuild.passes.lowering import RULE_NAMES, lower

DILATED = "g (float[1,1,5,5] x) => (y) { y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x) }"


class NotToBeAsked(Refusing):
    def refusals(self, model, analysis, profiles):
        raise AssertionError("the parser was asked")


def test_a_plain_network_costs_no_question_to_the_parser():
    text = """g (float[N,3,8,8] x) => (y) { c = Conv(x, w)  r = Relu(c)  p = MaxPool<kernel_shape=[2,2]>(r)
        a = GlobalAveragePool(p)  f = Flatten(a)  m = MatMul(f, v)  y = Softmax(m) }"""
    assert_untouched(lower, model(text, w=random(2, 3, 1, 1), v=random(2, 2)), target=NotToBeAsked())


def test_what_the_backend_takes_is_kept():
    assert_untouched(lower, model(DILATED))
    assert_untouched(lower, model("g (float[2] x) => (y) { y = Mish(x) }", 18))


def test_a_refused_operator_is_expanded_under_its_own_name():
    subject = model("g (float[2] x) => (y) { [act] y = Mish(x) }", 18)
    context = assert_fires(lower, subject, {"x": random(2)}, target=Refusing(("Mish",)))
    assert [(record.rule, record.nodes) for record in context.changes] == [("function-body", ("act",))]
    assert {node.source_name for node in subject.graph.nodes} == {"act"}


def test_a_rule_can_be_skipped():
    context = context_for(model(DILATED), target=Refusing(("MaxPool",)), rewrite={"skip": ["pooling"]})
    assert not apply(lower, context)


def test_the_opset_is_raised_when_a_rule_needs_it():
    context = Case("MaxPool", random(1, 1, 5, 5), kernel_shape=[2, 2], dilations=[2, 2], opset=11).lowered()
    assert context.model.opset == 13


def test_nodes_in_branches_are_lowered():
    text = """g (bool c, float[1,1,5,5] x) => (y) { y = If(c) <
        then_branch = t () => (float[1,1,3,3] a) { a = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x) },
        else_branch = e () => (float[1,1,3,3] b) { b = AveragePool<kernel_shape=[3,3]>(x) }> }"""
    subject, feed = model(text), {"c": (random(1) < 9).reshape(()), "x": random(1, 1, 5, 5)}
    assert_fires(lower, subject, feed, target=Refusing(("MaxPool",)))
    assert "MaxPool" not in ops(subject)


def test_unused_optional_outputs_are_dropped():
    subject = model("g (float[1,1,4,4] x) => (y) { y, i = MaxPool<kernel_shape=[2,2]>(x) }")
    assert_fires(lower, subject, {"x": random(1, 1, 4, 4)}, target=NotToBeAsked())
    assert [(node.op, len(node.outputs)) for node in subject.graph.nodes] == [("MaxPool", 1)]


def test_an_elu_between_recurrent_layers_builds(tmp_path):
    first = "a = GRU<hidden_size=4>(x, w, w)  s = Squeeze(a, one)"
    signature = "g (float[5,2,4] x) => (y) <int64[1] one = {1}>"
    text = f"{signature} {{ {first}  e = Elu<alpha=0.5>(s)  y = GRU<hidden_size=4>(e, w, w) }}"
    weights = random(1, 12, 4)
    case = Case.of(parse(text, w=weights), x=random(5, 2, 4))
    assert "Elu" not in ops(case.lowered().model)
    case.built(tmp_path)
    assert_untouched(lower, model(text, w=weights), target=Refusing(name="tensorrt", version=(10, 8)))
    assert_untouched(lower, model(f"{signature} {{ {first}  y = Elu(s) }}", w=weights))


def test_a_number_added_to_a_1d_convolution_builds(tmp_path):
    head = "g (float[1,4,9] x) => (y) <float one = {1}> { c = Conv<pads=[1,2], strides=[2]>(x, w)"
    weights = random(3, 4, 3)
    for rest in ("y = Sub(c, one) }", "s = Shape(c)  z = ConstantOfShape(s)  y = Add(z, c) }"):
        case = Case.of(parse(f"{head}  {rest}", w=weights), x=random(1, 4, 9))
        assert "Squeeze" in ops(case.lowered().model)
        case.built(tmp_path)
    assert_untouched(lower, model(f"{head}  y = Mul(c, one) }}", w=weights))
    classic = Refusing(name="tensorrt", version=(10, 8))
    assert_untouched(lower, model(f"{head}  y = Add(c, one) }}", w=weights), target=classic)


def test_every_rule_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "lowering.md").read_text(encoding="utf-8")
    assert [name for name in RULE_NAMES if f"`{name}`" not in page] == []
