"""Run the table's passes until the graph stops changing."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trtbuild import progress, records, shapes
from trtbuild.around import ends
from trtbuild.config import Config
from trtbuild.config.dims import Sizing, UnsizedError
from trtbuild.errors import ConfigError, Error, ModelError, listed, suggest
from trtbuild.graph import Model, all_nodes, tidy
from trtbuild.graph.collecting import no_full_collections
from trtbuild.graph.validation import check_nodes
from trtbuild.outcome import Outcome
from trtbuild.passes import table
from trtbuild.passes.axes import axes_of
from trtbuild.passes.bounding.per_sample import bound_each_sample
from trtbuild.passes.ends.back import add_back
from trtbuild.passes.ends.framing import Framing, framing
from trtbuild.passes.ends.front import add_front
from trtbuild.passes.ends.naming import note_class_names
from trtbuild.passes.lowering import RULE_NAMES, leftovers
from trtbuild.passes.match_profiles import check_input_names, match_profiles
from trtbuild.profiles import Profile
from trtbuild.rewrite.cascade import cascade
from trtbuild.rewrite.context import Context, Parser, Pass, Record
from trtbuild.samples import roles
from trtbuild.shapes import caches
from trtbuild.shapes.padding import with_room_to_pad
from trtbuild.target import Target

MOST_SWEEPS = 200
SWEEPS_BEFORE_A_CASCADE = 3  # in which one rule changed the graph
Observer = Callable[[str, Model], None]


@dataclass(frozen=True)
class Rewritten:
    model: Model
    profiles: list[Profile]
    analysis: shapes.Analysis
    outcome: Outcome


@no_full_collections()
def rewrite(model: Model, config: Config, parser: Parser, observe: Observer | None = None) -> Rewritten:
    """Changes `model`. `observe` is called with the name of each pass that changed it."""
    _check_skips(config)
    nodes_before = sum(1 for _ in all_nodes(model.graph))
    driver = _Driver(Context(model, config, [], parser), observe)
    context = driver.context
    profiles = driver.set_up()
    _check_sizes(context)
    roles.remember(model, lambda: context.shapes)
    driver.sweep([Pass("free_batch", partial(bound_each_sample, settle=_settle_sizes))])
    tiers = (table.CORRECTIONS, table.EXACT, table.FOR_THE_BACKEND)
    if config.pad:
        context.profiles = [with_room_to_pad(profile) for profile in profiles]
        # A size that is fixed now would be as large as all that room.
        later = (table.BOUND_SIZES, table.COMPACT_NONZERO)
        driver.settle([[each for each in tier if each not in later] for tier in tiers])
        context.profiles = profiles
        context.forget()
        driver.sweep(table.LAST)
    else:  # the exact passes write a fixed size into the graph, and then no other can be asked about
        driver.settle([table.CORRECTIONS])
        shapes.remember_nearest_sizes(model, context.shapes, profiles)
    driver.settle((*tiers, table.FOR_SPEED))
    context.refused = {record: None for each in driver.refusals.values() for record in each}
    leftovers.refuse_misread(context)
    leftovers.warn_of_misread(context)
    shapes.annotate(model, context.shapes)
    driver.surround()
    return Rewritten(model, context.profiles, context.shapes, _outcome(context, nodes_before))


def decode_again(model: Model, config: Config, profiles: list[Profile], parser: Parser) -> None:
    """Put back the `postprocess` that was taken off while the model's precision was chosen."""
    _Driver(Context(model, config, profiles, parser)).surround()


def _settle_sizes(context: Context) -> None:
    _Driver(context).settle((table.CORRECTIONS, table.EXACT, [table.BOUND_SIZES]))


def lower_leftovers(model: Model, config: Config, profiles: list[Profile], parser: Parser) -> None:
    """An Attention is kept whole for its 16-bit kernel. One that stayed in FP32 can crash the builder."""
    if any(node.is_op("Attention") and node.inputs[0].dtype == "float32" for node in all_nodes(model.graph)):
        as_it_is = config.model_copy(
            update={"precision": config.precision.model_copy(update={"type": "fp32"})}
        )
        driver = _Driver(Context(model, as_it_is, profiles, parser))
        driver.settle((table.EXACT, table.FOR_THE_BACKEND))
        shapes.annotate(model, driver.context.shapes)
    leftovers.refuse_misread(Context(model, config, profiles, parser))


@no_full_collections()
def lower_again(model: Model, config: Config, profiles: list[Profile], parser: Parser) -> Outcome:
    """Fit a graph that was rewritten for one backend to another. If that needs nothing, nothing changes."""
    nodes_before = sum(1 for _ in all_nodes(model.graph))
    driver = _Driver(Context(model, config, profiles, parser))
    context = driver.context
    if driver.sweep(table.FOR_THE_BACKEND):
        driver.settle((table.EXACT, table.FOR_THE_BACKEND))
        shapes.annotate(model, context.shapes)
    context.refused = {record: None for each in driver.refusals.values() for record in each}
    leftovers.refuse_misread(context)
    leftovers.warn_of_misread(context)
    return _outcome(context, nodes_before)


def as_configured(model: Model, config: Config, parser: Parser) -> bool:
    """Only cut the graph and freeze its constants, and say whether the config asked for either."""
    model.overridable = model.overridable if config.constants else []
    return _Driver(Context(model, config, [], parser)).sweep(table.AS_CONFIGURED)


@no_full_collections()
def corrected(model: Model, config: Config, parser: Parser, keeps_batch: bool) -> Context:
    """Apply only the corrections, for where the source itself cannot be asked."""
    driver = _Driver(Context(model, config, [], parser))
    driver.set_up()
    driver.settle([[each for each in table.CORRECTIONS if not (keeps_batch and each.name == "free_batch")]])
    shapes.annotate(model, driver.context.shapes)
    return driver.context


class _Driver:
    def __init__(self, context: Context, observe: Observer | None = None) -> None:
        self.context, self.observe = context, observe
        self.idle: set[Pass] = set()  # found nothing to do in the graph as it now is
        self.refusals: dict[Pass, dict[Record, None]] = {}
        self.fired: Counter[tuple[Pass, str]] = Counter()  # in how many sweeps, since the last cascade
        self.framing: Framing | None = None
        tidy(context.model)

    def set_up(self) -> list[Profile]:
        context = self.context
        self.sweep(table.AS_CONFIGURED)
        check_nodes(context.model)
        ends.note_front(context.model, None)  # a source may be the graph of an earlier build
        ends.note_back(context.model, None)
        note_class_names(context)
        if found := caches.caches_of(context.model):
            caches.remember(context.model, context.notes.setdefault("caches", found))
        inputs, sizing = context.model.graph.inputs, Sizing(axes_of(context.model))
        sizing.take_frames(context.config.preprocess)
        asked = sizing.profiles(context.config.dims, context.config.profiles)
        if context.config.preprocess:
            self.framing = framing(inputs, context.config.preprocess, asked)
        try:
            context.profiles = match_profiles(inputs, self.framing.for_the_model if self.framing else asked)
        except UnsizedError as unsized:
            unsized.is_only_the_batch = sizing.has_only_a_free_batch
            raise
        check_input_names(context.model.graph.inputs, context.config.data.ranges, ("data", "ranges"))
        context.forget()
        if self.sweep(table.SET_UP):
            check_nodes(context.model)  # function bodies, and operators that the old opset did not define
        return context.profiles

    def surround(self) -> None:
        """Only lowering follows, since other passes would blur where the model begins and ends."""
        context = self.context
        if self.framing and self.framing.size:
            _require_size_runs(context)
        front = [Pass("preprocess", partial(add_front, framed=self.framing))] if self.framing else []
        if self.sweep([*front, Pass("postprocess", add_back)]):
            self.settle([[table.LOWER]])
            shapes.annotate(context.model, context.shapes)
        context.refused = {record: None for each in self.refusals.values() for record in each}

    def settle(self, tiers: Sequence[Sequence[Pass]]) -> None:
        for _ in range(MOST_SWEEPS):
            before = len(self.context.changes)
            if not any(self._cascade(tiers[:n]) or self.sweep(tier) for n, tier in enumerate(tiers, 1)):
                return
        restless = ", ".join(dict.fromkeys(record.rule for record in self.context.changes[before:]))
        raise ModelError(
            f"Rewriting did not settle in {MOST_SWEEPS} sweeps: {restless} kept changing the graph.",
            f"Please report this fault in trtbuild. To go on, set `rewrite: {{skip: [{restless}]}}`.",
        )

    def sweep(self, passes: Sequence[Pass]) -> bool:
        return sum(self._apply(each) for each in passes) > 0

    def _cascade(self, tiers: Sequence[Sequence[Pass]]) -> bool:
        """If a pass of the last tier keeps finding more to do, it is working along a chain."""
        context, before = self.context, len(self.context.changes)
        restless = {each for (each, _), sweeps in self.fired.items() if sweeps >= SWEEPS_BEFORE_A_CASCADE}
        if not any(each.node_by_node and each in restless for each in tiers[-1]):
            return False
        self.fired.clear()
        progress.step("rewriting node by node")
        context.refused = {}  # the sweeps that follow have the last word
        fit = [each for tier in tiers for each in tier if each.node_by_node]
        cascade(context, [each for each in fit if each.name not in context.config.rewrite.skip])
        return bool(self._report(before))

    def _apply(self, rewrite_pass: Pass) -> bool:
        context, name = self.context, rewrite_pass.name
        if rewrite_pass in self.idle or name in context.config.rewrite.skip:
            return False
        progress.step(f"running the pass {name}")
        before = len(context.changes)
        self.refusals[rewrite_pass] = context.refused = {}  # only its last word counts
        rewrite_pass(context)
        if len(context.changes) == before:
            self.idle.add(rewrite_pass)
            return False
        tidy(context.model)
        context.forget()
        self.fired.update((rewrite_pass, rule) for rule in self._report(before))
        return True

    def _report(self, before: int) -> list[str]:
        """Make known the changes since that many, and return the names of their rules."""
        rules = list(dict.fromkeys(record.rule for record in self.context.changes[before:]))
        if rules:
            self.idle.clear()
            if self.observe:
                self.observe(", ".join(rules), self.context.model)
        return rules


def _require_size_runs(context: Context) -> None:
    """Once frames are resized, no message could say which size the model needs."""
    try:
        shapes.prove(context.model, context.shapes, context.profiles, strict=False, keep_ranges=False)
    except Error as error:
        error.remedy = f"{error.remedy} The model's size is preprocess.resize.".strip()
        error.key = ("preprocess", "resize")
        raise


def _check_skips(config: Config) -> None:
    optional = (*table.CORRECTIONS, *table.EXACT, *table.FOR_THE_BACKEND, *table.FOR_SPEED)
    names = [*(each.name for each in optional), *RULE_NAMES]
    for index, name in enumerate(config.rewrite.skip):
        if name not in names:
            message = f"'{name}' is not a pass that can be skipped."
            raise ConfigError(message, suggest(name, names), key=("rewrite", "skip", index))


def _check_sizes(context: Context) -> None:
    """Before any pass tries to build a table as long as such an axis."""
    for node in context.nodes():
        for size in context.shapes.shape(node.outputs[0]) or ():
            if isinstance(size, int) and size > Target.longest_axis:
                raise ModelError(
                    f"{node.label} makes an axis of {size:,} elements, and the limit is "
                    f"{Target.longest_axis:,}.",
                    "If that size is not what the model means, export it again.",
                )


def _outcome(context: Context, nodes_before: int) -> Outcome:
    nodes_after = sum(1 for _ in all_nodes(context.model.graph))
    rewrites = _grouped(context.changes)
    details: records.Rewrite = {
        "rewrites": rewrites,
        "declined": _grouped(list(context.refused)),
        "opset": context.model.opset,
        "nodes_before": nodes_before,
        "nodes_after": nodes_after,
        "notes": context.notes,
    }
    summary = f"{nodes_before} -> {nodes_after} nodes, opset {context.model.opset}"
    if corrections := dict.fromkeys(entry["pass"] for entry in rewrites if entry["correction"]):
        summary += f"; corrected by {', '.join(corrections)}"
    doubts = _grouped([record for record in context.refused if record.is_doubt])
    warnings = [f"{listed(entry['nodes'], 3)}: {entry['reason']}." for entry in doubts]
    return Outcome(summary, details, [*context.warnings, *warnings])


def _grouped(made: Sequence[Record]) -> list[records.Change]:
    groups: dict[Record, dict[str, None]] = {}
    for record in made:
        groups.setdefault(replace(record, nodes=()), {}).update(dict.fromkeys(record.nodes))
    return [
        {
            "pass": record.rule,
            "nodes": list(nodes),
            "reason": record.reason,
            "correction": record.correction or record.rule == "pad",
        }
        for record, nodes in groups.items()
    ]
