import random
from collections import Counter

from trtbuild.graph import Graph, Node, Variable, redirect


def test_readers_match_inputs_through_any_edits_of_long_lists():
    choose, owner = random.Random(0), Graph()
    tensors = [Variable(f"t{number}") for number in range(6)]
    inputs = [choose.choices(tensors, k=choose.choice([2, 2, 50])) for _ in range(40)]
    expected = {Node(owner, "Sum", "sum", each): each for each in inputs}
    for _ in range(600):
        (node, listed), (old, new) = choose.choice(list(expected.items())), choose.sample(tensors, 2)
        edit, index = choose.randrange(12), choose.randrange(len(listed))
        if edit == 0:
            redirect(old, new)
            for each in inputs:
                each[:] = [new if x is old else x for x in each]
        elif edit < 4:
            node.replace_input(old, new)
            listed[:] = [new if x is old else x for x in listed]
        elif edit < 8:
            node.inputs[index] = listed[index] = new
        else:
            for each in (node.inputs, listed):
                each.pop(index)
                each.insert(0, new)
        assert all(list(each.inputs) == wanted for each, wanted in expected.items())
        for tensor in tensors:
            assert Counter(tensor.outputs) == Counter(n for n in expected for x in n.inputs if x is tensor)
