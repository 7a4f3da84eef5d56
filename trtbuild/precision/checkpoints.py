"""FP32 activations from along the graph, so that a trial need not run what comes before its first change."""

import pickle
from collections.abc import Collection, Sequence
from pathlib import Path

from trtbuild import graph
from trtbuild.cpu.runtime import Feed
from trtbuild.graph import Model, Node, Variable, clone
from trtbuild.precision.feeds import Example, TrialRunner

_STRETCHES = 12


class Checkpoints:
    def __init__(self, model: Model, trial_runner: TrialRunner) -> None:
        self.model, self.trial_runner = model, trial_runner
        nodes = model.graph.nodes
        self.places = {inner.name: place for place, node in enumerate(nodes) for inner in _with_inner(node)}
        last_read = {tensor: place for place, node in enumerate(nodes) for tensor in graph.reads(node)}
        last_read |= dict.fromkeys(model.graph.outputs, len(nodes))
        self.alive = {
            start: [
                x.name for n in nodes[:start] for x in n.outputs if last_read.get(x, 0) >= start and _fits(x)
            ]
            for start in sorted({len(nodes) * step // _STRETCHES for step in range(_STRETCHES)})
        }
        self.saved: dict[Example, Path | None] = {}

    def start_for(self, changed: Collection[str], examples: Sequence[Example]) -> int:
        """The last checkpoint before these nodes. 0 is the model's inputs."""
        first = min(map(self.places.__getitem__, changed), default=0)
        if start := max(start for start in self.alive if start <= first):
            self._record([example for example in examples if example not in self.saved])
        return start if all(map(self.saved.get, examples)) else 0

    def cut(self, trial: Model, start: int) -> None:
        """Make inputs of the tensors that are alive there."""
        names = set(self.alive[start])
        for node in trial.graph.nodes:
            for index, tensor in enumerate(list(node.outputs)):
                if tensor.name in names:
                    node.outputs[index] = Variable(trial.fresh_name(tensor.name), tensor.dtype)
                    tensor.shape = [None] * len(tensor.shape or ())
                    trial.graph.inputs.append(tensor)
        graph.tidy(trial)

    def feed(self, example: Example, start: int) -> Feed:
        stem = self.saved.get(example)
        return pickle.loads(stem.with_suffix(f".{start}").read_bytes()) if start and stem else {}

    def _record(self, examples: list[Example]) -> None:
        if not examples:
            return
        model, wanted = clone(self.model), {name for names in self.alive.values() for name in names}
        model.graph.outputs = [x for node in model.graph.nodes for x in node.outputs if x.name in wanted]
        self.saved |= dict.fromkeys(examples)
        for example, values in self.trial_runner.run(model, examples) if wanted else ():
            stem = self.trial_runner.work / f"checkpoint-{list(self.saved).index(example)}"
            for start, names in self.alive.items():
                stem.with_suffix(f".{start}").write_bytes(
                    pickle.dumps({name: values[name] for name in names})
                )
            self.saved[example] = stem


def _with_inner(node: Node) -> list[Node]:
    return [node, *(inner for body in node.bodies for inner in graph.all_nodes(body))]


def _fits(tensor: Variable) -> bool:
    """Whether it can pass between two runs. Any other is computed again."""
    is_plain = tensor.dtype is not None and tensor.dtype.kind in "fiub" and not tensor.other_type
    return is_plain and tensor.shape is not None
