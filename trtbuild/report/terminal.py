"""The summary for a terminal or a CI log. Everything is a `Text`, so that no name is read as markup."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from trtbuild import text
from trtbuild.outcome import Json
from trtbuild.profiles import alike_as_one
from trtbuild.records import Shown, is_done
from trtbuild.report import differences, facts, plan, provenance
from trtbuild.report.verdict import judge, outcome_of

STYLES = {
    "ok": "green", "cached": "green", "passed": "green", "skipped": "yellow", "open": "yellow",
    "failed": "red",
}  # fmt: skip
_MOST_LINES, _MOST_ADVICE = 6, 2
_LONGEST_COMMAND = 2000
Entry = tuple[str, Sequence[str]]


def line(content: object, style: str = "") -> Text:
    return Text(text.visible(content), style, overflow="fold")


def labelled(entries: Iterable[Entry]) -> RenderableType:
    """Lines of text beside their labels. A label with no lines is left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, lines in entries:
        for index, content in enumerate(lines):
            style = "yellow" if label == "Warning" else ""
            grid.add_row(line("" if index else label, style), line(content))
    return _Trimmed(grid)


@dataclass(frozen=True)
class _Trimmed:
    """A table without the spaces that rich puts at the end of each line, which clutter a log."""

    table: Table
    indent: int = 2

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        narrower = options.update_width(max(options.max_width - self.indent, 1))
        for segments in console.render_lines(self.table, narrower, pad=False):
            width = cell_len("".join(segment.text for segment in segments).rstrip())
            yield Segment(" " * self.indent)
            yield from Segment.adjust_line_length(segments, width)
            yield Segment.line()


def headline(report: Shown) -> Text:
    verdict = judge(report)
    return line(f"{report['name']}: ", "bold") + line(verdict.headline, f"bold {STYLES[verdict.state]}")


def _candidate(row: facts.Row) -> str:
    words = ("cosine {}", "metric {}", "{} of ONNX", "{} moved", "{} kernels", "{} ms")
    figures = [each.format(cell) for each, cell in zip(words, row[1:], strict=False) if cell != "-"]
    return f"{row[0]}: " + ", ".join([*figures, row[-1]])


def summary(report: Shown, directory: Path | None) -> RenderableType:
    """A failure's cause and remedy are not here: the command prints them last, to standard error."""
    entries = [
        *interface(report, _MOST_LINES),
        ("Tried", [_candidate(row) for row in facts.candidates(report).rows]),
        ("Runtime", facts.loads_in(report)),
        *_kernels(report, _MOST_ADVICE),
        *timings(report),
        *(("Warning", [warning]) for warning in _first(facts.warnings(report), _MOST_LINES)),
        *_files(report, directory),
    ]
    command = [] if is_done(report, "engine") else _trtexec(report)
    return Group(headline(report), _stages(report), Text(), labelled(entries), *command)


def record(report: Shown) -> RenderableType:
    """What an engine is, for `inspect DIR`, whose document adds `this_machine` to the report."""
    here, error = report["this_machine"], report.get("error")
    entries = [
        ("Error", [error["message"], *error["details"], error["remedy"]] if error else []),
        ("Runtime", facts.loads_in(report)),
        ("This machine", ["can load it" if here["loads"] else f"cannot load it: {here['reason']}"]),
        ("Precision", [outcome_of(report, "precision")] if is_done(report, "precision") else []),
        ("Verified", [outcome_of(report, "verify")] if is_done(report, "verify") else []),
        *interface(report),
        *_kernels(report, None),
        *timings(report),
        *(("Warning", [warning]) for warning in facts.warnings(report)),
        *provenance.origin(report),
        ("Config", provenance.settings(report.get("config") or {})),
    ]
    return Group(headline(report), labelled(entries), *_trtexec(report))


def table(reports: Sequence[Json]) -> RenderableType:
    """One line for each of several builds."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for head in ("Config", "Result", "Precision", "Engine", "Time", "Warnings"):
        worded = head in ("Config", "Result", "Precision")
        grid.add_column(head, justify="left" if worded else "right", overflow="fold")
    for report in reports:
        verdict = judge(report)
        result = line(verdict.headline, STYLES[verdict.state])
        if error := report.get("error"):
            result += line(f": {text.clipped(error['message'], 160)}")
        rest = [facts.precision(report), facts.engine_size(report), text.duration(facts.seconds(report))]
        grid.add_row(line(report["name"]), result, *map(line, rest), line(len(facts.warnings(report)) or ""))
    return _Trimmed(grid, 0)


def difference(document: Json) -> RenderableType:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for head in ("", "What", "Old", "New", "Change"):
        grid.add_column(
            head, justify="right" if head == "Change" else "left", overflow="fold", no_wrap=not head
        )
    for topic, changes in differences.grids(document).items():
        for index, row in enumerate(changes.rows):
            grid.add_row(line("" if index else topic, "bold"), *map(line, row))
    changed: list[RenderableType] = [_Trimmed(grid), Text()] if document["changed"] else []
    return Group(line(differences.title(document), "bold"), *changed, labelled([("Note", document["notes"])]))


def interface(report: Shown, most: int | None = None) -> list[Entry]:
    """The inputs, the outputs, the profiles and the sizes that run."""
    entries: list[Entry] = [
        (label, _first(_typed(report.get(key) or ()), most))
        for label, key in (("Inputs", "inputs"), ("Outputs", "outputs"))
    ]
    by_profile: dict[str, list[str]] = {}
    for index, name, low, best, high in facts.profiles(report).rows:
        span = low if low == high else f"{low} to {high}, opt {best}"
        by_profile.setdefault(index, []).append(f"{name}  {span}")
    for index, spans in by_profile.items():
        entries.append((f"Profile {index}" if len(by_profile) > 1 else "Profile", _first(spans, most)))
    return [*entries, ("Sizes", _first(facts.valid_sizes(report), most))]


def _typed(tensors: Sequence[Any]) -> list[str]:
    return [
        f"{name}  {each}" for name, each in alike_as_one({t["name"]: text.typed(t) for t in tensors}).items()
    ]


def timings(report: Shown) -> list[Entry]:
    entries: list[Entry] = []
    for timed in facts.timings(report):
        if timed.of_engine:
            lines = [
                f"{shape}  median {median} ms, 99% {p99} ms, {rate} queries/s"
                for shape, median, _, p99, rate in timed.grid.rows
            ]
            entries.append(("Latency", lines))
        else:
            medians = "; ".join(f"{row[1]} ms at {row[0]}" for row in timed.grid.rows)
            entries.append(("CPU baseline", [f"ONNX Runtime, not the engine: {medians}"]))
    if reason := facts.no_baseline(report):
        entries.append(("CPU baseline", [f"none. {text.clipped(reason, 160)}"]))
    return entries


def _kernels(report: Shown, most: int | None) -> list[Entry]:
    summed_up = plan.line(report)
    return [("Plan", [summed_up] if summed_up else []), ("Advice", _first(plan.advice_lines(report), most))]


def _stages(report: Shown) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, justify="right", style="dim")
    grid.add_column(overflow="fold")
    for name, status, took, result in facts.stages(report).rows:
        shown = "" if status == "failed" else result
        grid.add_row(line(name), line(status, STYLES.get(status, "")), line(took), line(shown))
    return _Trimmed(grid)


def _files(report: Shown, directory: Path | None) -> list[Entry]:
    if directory is None:
        return []
    if directory.is_absolute() and directory.is_relative_to(Path.cwd()):
        directory = directory.relative_to(Path.cwd())
    files = report.get("files") or {}
    label, name = ("Engine", "model.engine") if "model.engine" in files else ("Graph", "model.onnx")
    made = [f"{directory / name} ({text.size(files[name]['bytes'])})"] if name in files else []
    return [(label, made), ("Report", [str(directory / "report.html")])]


def _trtexec(report: Shown) -> list[RenderableType]:
    if not (lines := facts.trtexec(report)):
        return []
    if len(lines[0]) > _LONGEST_COMMAND:
        return [labelled([("trtexec", ["The command is long, and is in the report."])])]
    # Continued lines, so that it can be pasted from a terminal of any width.
    words = [text.visible(shlex.quote(word)) for word in shlex.split(lines[0])]
    command = Segments([Segment("    " + " \\\n      ".join(words)), Segment.line()])
    return [Text(), line("  With trtexec, in that folder:", "bold"), command, labelled([("Note", lines[1:])])]


def _first(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most} more, in the report"]
