"""Free a length that the inputs leave open, but that a tracer wrote into the Reshapes of an attention."""

from collections.abc import Collection, Iterator

from trtbuild import shapes
from trtbuild.errors import listed
from trtbuild.graph import Node, Tensor, tidy
from trtbuild.graph.axes import axis_map
from trtbuild.passes.baked_sizes import baked_into_a_value
from trtbuild.passes.batch.views import any_size_profiles, opt_sizes
from trtbuild.passes.free_sizes import BakedEntry, baked_entries, follow_input
from trtbuild.rewrite.context import Context
from trtbuild.shapes.editing import infer_while_editing
from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.proof.space import Space
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.evaluation import at
from trtbuild.shapes.symbolic.expr import symbols_of


def free_traced_lengths(context: Context) -> None:
    """An entry of a target is only replaced by a size that equals it wherever the source runs. All is taken
    back unless the graph then runs at other lengths, and no value seems to hold the old one.
    """
    if context.memory.traced_lengths_are_sought or not context.count("Attention", "Softmax"):
        return
    if not any(demand.node.is_op("Reshape") for demand in context.shapes.demands):
        return
    context.memory.traced_lengths_are_sought = True
    mending = _Mending(context)
    names = mending.open_names if mending.traced_at else set()
    while names:
        mended = mending.mend(names)
        if (names := mended & mending.attended_names()) == mended:
            break
        mending.take_back()
    if not names:
        return
    traced = {name: mending.traced_at[name] for name in sorted(names)}
    if obstacle := mending.obstacle(traced):
        mending.take_back()
        context.warn(f"The traced {listed(traced)} is written into Reshapes, and stays there: {obstacle}.")
        return
    context.notes["traced"] = traced
    context.changed(list(mending.targets), "the traced length was written into it", correction=True)


class _Mending:
    def __init__(self, context: Context) -> None:
        self.context, batch, opt = context, context.notes.get("batch"), opt_sizes(context)
        # Other corrections free these, and until then the graph runs only as it was exported.
        fixed = context.notes.get("freed", {}) | (
            dict.fromkeys(batch["names"], batch["size"]) if batch else {}
        )
        ranges = context.shapes.signature.ranges(context.profiles)
        self.open_names = {name for name in ranges if name in opt and name not in fixed}
        self.profiles = any_size_profiles(context, ranges)
        self.analysis = shapes.infer(context.model, self.profiles)
        self.conditions = [Condition.of(demand) for demand in self.analysis.demands]
        held = {name: (size, size) for name, size in fixed.items()}
        anywhere = Space(self.conditions, self.analysis.signature.ranges(self.profiles) | held)
        self.traced_at = anywhere.nearest({name: low for name, (low, _) in ranges.items()} | opt) or {}
        self.ranges = {
            name: (min(ranges[name][0], size), max(ranges[name][1], size))
            for name, size in self.traced_at.items()
        } | held
        self.targets: dict[Node, Tensor] = {}  # as they were
        self.entries: list[BakedEntry] = []
        self._verdicts: dict[object, bool] = {}

    def mend(self, names: Collection[str]) -> set[str]:
        """Returns those of the names that a target now follows."""

        def edit(node: Node, analysis: shapes.Analysis) -> None:
            found = baked_entries(node, analysis, names, self.traced_at)
            if entries := [entry for entry in found if self._is_forced(entry)]:
                self.targets.setdefault(node, node.inputs[1])
                self.entries += entries
                follow_input(self.context, node, analysis, entries)

        self.analysis = infer_while_editing(self.context.model, self.profiles, edit)
        lacking = (symbols_of(entry.meant) - symbols_of(entry.told) for entry in self.entries)
        return {name for each in lacking for name in each if name in names}

    def take_back(self) -> None:
        for node, target in self.targets.items():
            node.inputs[1] = target
        self.targets, self.entries = {}, []
        tidy(self.context.model)

    def _is_forced(self, entry: BakedEntry) -> bool:
        """A 1 is left, since it does not show which axis it stands for."""
        if (key := (entry.told, entry.meant)) not in self._verdicts:
            is_one = at(entry.told, self.traced_at) == 1
            self._verdicts[key] = not is_one and not self._may_differ(entry, self.conditions, self.ranges)
        return self._verdicts[key]

    def _may_differ(
        self, entry: BakedEntry, conditions: list[Condition], ranges: dict[str, tuple[int, int]]
    ) -> bool:
        algebra = Algebra(ranges)
        differs = Condition(algebra.negate(algebra.equal(entry.told, entry.meant)), "", "")
        return Space([*conditions, differs], ranges).nearest(self.traced_at) is not None

    def attended_names(self) -> set[str]:
        """That tells a length from a batch, and from a size that the weights depend on."""
        return set(symbols_of(*self._attended()))

    def _attended(self) -> Iterator[shapes.Dim]:
        for node in self.context.nodes("Attention"):
            yield from (self.analysis.shape(node.inputs[1]) or ())[-2:-1]
        for node in self.context.nodes("Softmax"):
            shape = self.analysis.shape(node.inputs[0]) or ()
            axes = axis_map(node, len(shape), self.context.model.opset)
            yield from (shape[axis] for axis in (axes.touched if axes else ()))

    def _distinct(self) -> Iterator[BakedEntry]:
        yield from {(entry.told, entry.meant): entry for entry in self.entries}.values()

    def obstacle(self, traced: dict[str, int]) -> str | None:
        left = [Condition.of(demand) for demand in self.analysis.demands]
        # A length of 1 may run by broadcasting against a table of the traced length.
        longer = self.ranges | {name: (max(self.ranges[name][0], 2), self.ranges[name][1]) for name in traced}
        if not any(self._may_differ(entry, left, longer) for entry in self._distinct()):
            needing = next((each.node for each in left if each.names & traced.keys()), None)
            return f"{needing} needs that length too" if needing else "the profile has no other"
        return baked_into_a_value(list(self.context.nodes()), self.analysis, traced, self.traced_at)
