"""Say which sizes run, and why the others do not, as a person would."""

import dataclasses
from collections.abc import Sequence

from trtbuild.shapes.proof.condition import Condition
from trtbuild.shapes.proof.patterns import Pattern, pattern_of, separated
from trtbuild.shapes.proof.search import Env, valid_values
from trtbuild.shapes.proof.space import Space
from trtbuild.shapes.symbolic.agreement import members_of
from trtbuild.shapes.symbolic.algebra import Algebra
from trtbuild.shapes.symbolic.bounds import Interval
from trtbuild.shapes.symbolic.evaluation import at
from trtbuild.shapes.symbolic.expr import Size, atom_of, symbols_of

_MOST_LISTED = 6
_LONGEST_FORMULA = 120


def joined(words: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _some(names: list[str]) -> str:
    most = 2 * _MOST_LISTED
    return joined(
        names if len(names) <= most else [*names[:_MOST_LISTED], f"{len(names) - _MOST_LISTED} more"]
    )


def describe(space: Space, anchor: Env) -> list[str]:
    """One sentence for each rule that some size in the space breaks. `anchor` is valid."""
    conditions = separated(space, anchor)
    rules: dict[tuple[str, str], tuple[list[str], str]] = {}
    alone: dict[frozenset[str], list[Condition]] = {}
    for condition in conditions:
        alone.setdefault(condition.names, []).append(condition)
    for name, span in space.ranges.items():
        own = alone.get(frozenset([name]), [])
        pattern = pattern_of(own, name, span) if own else None
        if not own or (pattern and pattern.runs == (span,)):
            continue
        culprit, cause = _first_failure(own, [name], space, anchor)
        rule = _rule(pattern, span) if pattern else _unworded([c.holds for c in own])
        rules.setdefault((rule, culprit.node), ([], cause))[0].append(name)
    sentences = [
        f"{_some(names)} must {rule}, because {cause}" for (rule, _), (names, cause) in rules.items()
    ]
    for condition in conditions:
        if len(condition.names) > 1 and (members := members_of(condition.holds)):
            sizes = _some([str(member) for member in members])
            sentences.append(
                f"{sizes} must be equal or 1, because {condition.node} would otherwise {condition.fault}"
            )
        elif len(condition.names) > 1:
            _, cause = _first_failure([condition], sorted(condition.names), space, anchor)
            sentences.append(f"{_relation(condition.holds)}, because {cause}")
    return sentences


def _first_failure(
    conditions: list[Condition], names: list[str], space: Space, anchor: Env
) -> tuple[Condition, str]:
    """The first node to fail, with the numbers at a size close to the anchor."""
    algebra = Algebra({name: space.ranges[name] for name in names})
    for condition in conditions:
        broken = [dataclasses.replace(condition, holds=algebra.negate(condition.holds))]
        for name in names:
            others = {other: anchor[other] for other in names if other != name}
            for end in space.ranges[name][::-1]:
                for values in valid_values(broken, name, anchor[name], end, others):
                    return condition, _cause(
                        condition, {**_used(condition, anchor), **others, name: int(values[0])}, names
                    )
    return conditions[0], f"{conditions[0].node} would otherwise {conditions[0].fault}"


def _used(condition: Condition, env: Env) -> Env:
    return {name: env[name] for name in symbols_of(condition.holds, *condition.sizes)}


def _cause(condition: Condition, env: Env, names: list[str]) -> str:
    where = f"when {joined([f'{name} is {env[name]}' for name in names])}"
    numbers = condition.numbers(env)
    plain = not numbers or (
        len(names) > 1 and [at(size, env) for size in condition.sizes] == [env[n] for n in names]
    )
    return f"{condition.node} would otherwise {condition.fault}" + ("" if plain else f" ({numbers} {where})")


def _rule(pattern: Pattern, span: Interval) -> str:
    if not pattern.period:
        return f"be {_runs(pattern.runs, span)}"
    rule = _repeat(pattern)
    limits = []
    if pattern.repeats_within(span[0], pattern.since - 1):
        limits.append(f"at least {pattern.since}")
    if pattern.repeats_within(pattern.last + 1, span[1]):
        limits.append(f"at most {pattern.last}")
    if limits:
        rule = f"{', '.join(limits)} and {rule}"
    return f"be {rule}" + (f", or else {_runs(pattern.runs, span)}" if pattern.runs else "")


def _runs(runs: Sequence[Interval], span: Interval) -> str:
    words = [_run(first, last, span) for first, last in runs[:_MOST_LISTED]]
    if len(runs) <= _MOST_LISTED:
        return joined(words, "or")
    count = sum(last - first + 1 for first, last in runs)
    return f"one of {count} sizes that follow no simple rule ({', '.join(words)}, ...)"


def _run(first: int, last: int, span: Interval) -> str:
    if first == last:
        return str(first)
    if first == span[0] or last == span[1]:
        return f"at most {last}" if first == span[0] else f"at least {first}"
    return f"from {first} to {last}"


def _repeat(pattern: Pattern) -> str:
    period, windows = pattern.period, pattern.windows
    multiple = f"a multiple of {period}"
    if period == 2:
        return "odd" if pattern.remainders == (1,) else "even"
    if len(windows) > 1:
        if len(pattern.remainders) > 2 * _MOST_LISTED:
            return f"one of {len(pattern.remainders)} sizes in every {period}"
        return f"{multiple} plus {joined([str(remainder) for remainder in pattern.remainders], 'or')}"
    ((top, below),) = windows
    if below == 0:
        return multiple if top == 0 else f"{top} more than {multiple}"
    if top > below:
        return f"{top - below} to {top} more than {multiple}"
    sides = [f"{'up to ' * (n > 1)}{n} {side}" for n, side in ((below - top, "below"), (top, "above")) if n]
    return f"{multiple}, or {' or '.join(sides)} one"


def _relation(holds: Size) -> str:
    if len(str(holds)) > _LONGEST_FORMULA:
        return f"{joined(sorted(symbols_of(holds)))} must {_unworded([holds])}"
    if equality := atom_of(holds, "=="):
        left, right = equality.sizes
        text, _, divisor = str(left).rpartition(" % ")
        if right == 0 and text:
            return f"{_bare(text)} must be a multiple of {_bare(divisor)}"
        return f"{left} must equal {right}"
    if order := atom_of(holds, ">="):
        left, right = order.sizes
        return (
            f"{right} must be at most {left}" if isinstance(left, int) else f"{left} must be at least {right}"
        )
    if choice := atom_of(holds, "or"):
        first, *others = choice.sizes
        exceptions = [str(other).replace(" == ", " is ") for other in others]
        return f"{_relation(first)} unless {joined(exceptions, 'or')}"
    return f"{joined(sorted(symbols_of(holds)))} must {_unworded([holds])}"


def _unworded(conditions: list[Size]) -> str:
    text = joined([str(holds) for holds in conditions])
    return f"satisfy {text}" if len(text) <= _LONGEST_FORMULA else "satisfy conditions with no simple form"


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") and text.count("(") == 1 and text.endswith(")") else text
