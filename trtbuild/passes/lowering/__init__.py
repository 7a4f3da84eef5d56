"""Replace the operators and types that the backend lacks with ones that it has."""

import functools
from collections.abc import Callable, Iterator

from trtbuild.errors import listed
from trtbuild.graph import Node
from trtbuild.graph.opset import raise_opset
from trtbuild.passes.lowering import functions
from trtbuild.passes.lowering.doubles import narrow_doubles
from trtbuild.passes.lowering.older_opset import lower_opset
from trtbuild.passes.lowering.table import FUNCTION_BODY, MISSING, OLDER_OPSET, REFUSED, UNSOUND, Rule
from trtbuild.passes.lowering.widening import widen_integers
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.rewrite.site import Site

_DOUBLES, _INTEGERS = "float64", "integer-types"
RULE_NAMES: tuple[str, ...] = tuple(
    sorted(
        {
            _DOUBLES,
            _INTEGERS,
            OLDER_OPSET,
            *(rule.name for rule in (*UNSOUND, *MISSING, *REFUSED, FUNCTION_BODY)),
        }
    )
)
_UNASKED_OPS = frozenset(op for rule in (*UNSOUND, *MISSING) for op in rule.ops.split())
_Matches = dict[Node, list[Rule]]


def lower(context: Context) -> None:
    """Replace each node that the backend refuses, or would compute differently, with an equivalent that
    it takes, and each type that it lacks with one that it has. One call takes one step, so that other
    passes can fold what that step made before the parser is asked about it."""
    own_name, before = context.rule, len(context.changes)
    steps: tuple[Callable[[Context], None], ...] = (
        functools.partial(_whole_graph, _DOUBLES, narrow_doubles),
        _lower_unasked,
        _lower_refused,
        functools.partial(_whole_graph, _INTEGERS, widen_integers),
        functools.partial(_whole_graph, OLDER_OPSET, lower_opset),
    )
    for step in steps if context.focus is None else (_lower_unasked,):
        step(context)
        if len(context.changes) > before:
            break
    context.rule = own_name


def _whole_graph(name: str, rewrite: Callable[[Context], None], context: Context) -> None:
    if name not in context.config.rewrite.skip:
        context.rule = name
        rewrite(context)


def _lower_unasked(context: Context) -> None:
    if context.focus is None or context.focus.op in _UNASKED_OPS:
        _apply(context, _matches(context, (*UNSOUND, *MISSING)))


def _lower_refused(context: Context) -> None:
    matches = _matches(context, REFUSED)
    if FUNCTION_BODY.name not in context.config.rewrite.skip:
        for node in context.nodes():
            if not node.domain and functions.has_body(node.op, context.model.opset):
                matches.setdefault(node, []).append(FUNCTION_BODY)
    if matches:
        refused = context.refused_nodes()
        _apply(context, {node: rules for node, rules in matches.items() if node in refused})


def _matches(context: Context, rules: tuple[Rule, ...]) -> _Matches:
    by_operator: dict[tuple[str, str], list[Rule]] = {}
    for rule in rules:
        if rule.name not in context.config.rewrite.skip:
            for op in rule.ops.split():
                by_operator.setdefault((rule.domain, op), []).append(rule)
    return {
        node: fitting
        for node in context.nodes()
        if (listed_rules := by_operator.get((node.domain, node.op)))
        and (fitting := list(_fitting(Site(context, node), listed_rules)))
    }


def _fitting(site: Site, rules: list[Rule]) -> Iterator[Rule]:
    for rule in rules:
        try:
            if rule.when(site):
                yield rule
        except DeclinedError as reason:  # its form cannot be told, so the node is left to the parser
            if rule.is_misread:
                site.context.rule = rule.name
                site.context.doubted(
                    site.node,
                    f"TensorRT misreads some forms of {site.node.op}, and may misread this: {reason}",
                )


def _apply(context: Context, matches: _Matches) -> None:
    warned: dict[str, list[Node]] = {}
    opset = context.model.opset
    waiting: list[tuple[int, Rule, Node]] = []
    before = len(context.changes)
    for node, rules in matches.items():
        for rule in rules:
            site = Site(context, node)
            if (needed := _try(site, rule)) is None:
                continue
            if needed > opset:
                waiting.append((needed, rule, node))
            else:
                for message in site.warnings:
                    warned.setdefault(message, []).append(node)
            break
    for message, nodes in warned.items():
        ops = ", ".join(dict.fromkeys(node.op for node in nodes))
        context.warn(f"{ops} {listed(dict.fromkeys(node.source_name for node in nodes), 3)}: {message}.")
    if waiting and len(context.changes) == before and context.focus is None:
        needed, rule, node = max(waiting, key=lambda entry: entry[0])
        context.rule = rule.name
        context.changed(node, f"the opset was raised from {opset} to {needed}, which its replacement needs")
        raise_opset(context.model, needed)


def _try(site: Site, rule: Rule) -> int | None:
    """Return the opset that the rule needs, having applied it if the model has that; None if it declines."""
    context = site.context
    context.rule = rule.name
    with context.attempt(site.builder, site.node):
        results = rule.rewrite(site)
        needed = functions.body_opset(site) if rule.rewrite is functions.expand else rule.opset
        if needed > context.model.opset:
            site.builder.roll_back()
        else:
            site.commit(results, f"{site.node.op}: {rule.rewrite.__doc__ or rule.name}")
        return needed
    return None
