"""How many float32 entries of PyTorch's OpInfo database become engines that are right.

    python benchmarks/torch_coverage.py [--routes trtbuild plain] [--only REGEX] [--redo failed]

Each entry is one call, on the largest of its first samples, with every tensor as an input. The database
needs `expecttest`, from the `bench` extra.
"""

import functools
import itertools
import logging
import sys
import warnings
from pathlib import Path

import coverage
import numpy as np
import torch
from coverage import LeftOutError
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

SAMPLES_SEEN = 12
MOST_ELEMENTS = 20_000
# Their results are whatever the memory held.
UNINITIALIZED = ("empty", "new_empty")


class Call(torch.nn.Module):
    """An engine has no complex type, so a complex tensor goes in and out as pairs of reals."""

    def __init__(self, function, sample):
        super().__init__()
        self.function = function
        leaves, self.tree = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.places = {i: leaf.is_complex() for i, leaf in enumerate(leaves) if torch.is_tensor(leaf)}
        self.others = [None if i in self.places else leaf for i, leaf in enumerate(leaves)]

    def forward(self, *tensors):
        leaves = list(self.others)
        for (place, is_complex), tensor in zip(self.places.items(), tensors, strict=True):
            leaves[place] = torch.view_as_complex(tensor) if is_complex else tensor
        args, kwargs = pytree.tree_unflatten(leaves, self.tree)
        results = _tensors(self.function(*args, **kwargs))
        # ONNX Runtime, the judge, cannot hand bfloat16 to numpy.
        return tuple(each.float() if each.dtype == torch.bfloat16 else each for each in results)


def _tensors(tree):
    found = [leaf for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf)]
    return [torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in found]


def _operands(sample):
    return _tensors((sample.input, sample.args, sample.kwargs))


def _sample(info):
    torch.manual_seed(0)
    samples = list(itertools.islice(info.sample_inputs("cpu", torch.float32), SAMPLES_SEEN))
    if not (samples := [each for each in samples if _operands(each)]):
        raise LeftOutError("it takes no tensor")
    if not (samples := [s for s in samples if all(x.layout == torch.strided for x in _operands(s))]):
        raise LeftOutError("it takes or gives a sparse tensor")

    def merit(sample):
        sizes = [each.numel() for each in _operands(sample)]
        return min(sizes) > 0, sum(sizes) <= MOST_ELEMENTS, sum(sizes)

    return max(samples, key=merit)


def _is_random(program):
    """Attention and dropout carry the tag even where they draw nothing, so the generator is asked."""
    state = torch.get_rng_state()
    program.module()(*(each.clone() for each in program.example_inputs[0]))
    return not torch.equal(state, torch.get_rng_state())


def make(info, folder):
    if torch.float32 not in info.supported_dtypes("cpu"):
        raise LeftOutError("it has no float32 form on the CPU")
    if info.name.startswith(UNINITIALIZED):
        raise LeftOutError("its result is random or uninitialized")
    sample = _sample(info)
    call = Call(info.op, sample).eval()
    inputs = tuple(each.detach().contiguous().clone() for each in _operands(sample))
    try:
        expected = call(*(each.clone() for each in inputs))
        program = torch.export.export(call, tuple(each.clone() for each in inputs))
        torch.export.save(program, folder / "model.pt2")
    except Exception:  # PyTorch may raise anything
        raise LeftOutError("torch.export cannot export and save it") from None
    if not expected:
        raise LeftOutError("it gives no tensor")
    if any(each.layout != torch.strided for each in expected):
        raise LeftOutError("it takes or gives a sparse tensor")
    results = [node.meta["val"] for node in program.graph.output_node().all_input_nodes]
    if any(isinstance(size, torch.SymInt) for result in results for size in result.shape):
        raise LeftOutError("the size of its result depends on the data")
    if _is_random(program):
        raise LeftOutError("its result is random or uninitialized")
    feed = {name: x.numpy() for name, x in zip(program.graph_signature.user_inputs, inputs, strict=True)}
    np.savez(folder / "sample.npz", **feed)
    config = {"model": str(folder / "model.pt2"), "data": str(folder / "sample.npz")}
    export = functools.partial(_export, program, list(feed))
    return coverage.Model(config, feed, [each.detach().numpy() for each in expected], export)


def _export(program, names, target):
    torch.onnx.export(program, f=target, input_names=names, verbose=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    # The exporter would make its table of translations anew for each entry.
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    entries = {info.full_name: functools.partial(make, info) for info in op_db}
    sys.exit(coverage.main(entries, __doc__, Path("build/torch_coverage.jsonl")))
