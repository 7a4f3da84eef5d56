"""The summary for a CI job's page, in GitHub's and GitLab's Markdown."""

import re
from collections.abc import Iterable

from trtbuild import text
from trtbuild.outcome import Json
from trtbuild.records import Shown
from trtbuild.report import differences, facts, plan
from trtbuild.report.verdict import judge, stage

# Besides Markdown's own marks: what the forges turn into links, mentions, emoji and mathematics.
_ACTIVE = re.compile(
    r"[\\`*\[\]<|~&#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=>]|(?<=\d)[.)](?= )"
)
_MARKS = {"passed": "✅", "open": "🟡", "failed": "❌"}
_MOST_ROWS = 40


def render(report: Shown) -> str:
    verdict = judge(report)
    blocks = [
        f"## {_MARKS[verdict.state]} {_prose(report['name'])}: {_prose(verdict.headline)}",
        *_failure(report.get("error")),
        _bullets(f"Warning: {warning}" for warning in facts.warnings(report)),
        _table(facts.stages(report)) if report["stages"] else "",
        _prose(" ".join(facts.loads_in(report))),
        plan.line(report) and f"**Plan:** {_prose(plan.line(report))}",
        _bullets(f"Advice: {advice}" for advice in plan.advice_lines(report)),
        _table(facts.tensors(report)),
        _table(facts.profiles(report)),
        _bullets(facts.valid_sizes(report)),
        _table(facts.errors(stage(report, "verify").get("outputs") or {})),
    ]
    if trtexec := facts.trtexec(report):
        blocks += [
            "**With trtexec**, in the build's folder:",
            f"    {text.visible(trtexec[0])}",
            _bullets(trtexec[1:]),
        ]
    for timed in facts.timings(report):
        blocks += [f"**{_prose(timed.title)}**", _table(timed.grid)]
    return "\n\n".join(block for block in blocks if block) + "\n"


def difference(document: Json) -> str:
    blocks = [f"## {_prose(differences.title(document))}"]
    for topic, grid in differences.grids(document).items():
        blocks += [f"**{topic}**", _table(grid)]
    return "\n\n".join(filter(None, [*blocks, _bullets(document["notes"])])) + "\n"


def _failure(error: Json | None) -> list[str]:
    if not error:
        return []
    cause = ": ".join(filter(None, (error.get("location"), error["message"])))
    return [f"**{_prose(cause)}**", _bullets(error.get("details", ())), _prose(error.get("remedy", ""))]


def _prose(content: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", text.visible(content).strip())


def _code(content: str) -> str:
    """A code span for a table's cell, fenced with more backticks than it holds."""
    content = text.visible(content)
    if "\\|" in content:  # parsers disagree on whether that ends the cell
        return _prose(content)
    fence = "`" * (1 + max(map(len, re.findall("`+", content)), default=0))
    pad = " " if len(fence) > 1 else ""
    return (fence + pad + content.replace("|", "\\|") + pad + fence) if content else ""


def _bullets(lines: Iterable[str]) -> str:
    items = [f"- {_prose(line)}" for line in lines]
    rest = [f"- and {len(items) - _MOST_ROWS} more"] if len(items) > _MOST_ROWS else []
    return "\n".join(items[:_MOST_ROWS] + rest)


def _table(grid: facts.Grid) -> str:
    if not grid:
        return ""
    lines = [grid.heads, ["--:" if column in grid.numbers else "---" for column in range(len(grid.heads))]]
    lines += [
        [_code(cell) if column in grid.names else _prose(cell) for column, cell in enumerate(row)]
        for row in grid.rows[:_MOST_ROWS]
    ]
    rest = f"\n\nAnd {len(grid.rows) - _MOST_ROWS} more." if len(grid.rows) > _MOST_ROWS else ""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + rest
