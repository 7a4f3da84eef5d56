"""The summary for a terminal or a CI log. Everything is a `Text`, so that no name is read as markup."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trtbuild.outcome import Json
from trtbuild.report import facts, text
from trtbuild.report.verdict import judge

STYLES = {
    "ok": "green", "cached": "green", "passed": "green", "skipped": "yellow", "open": "yellow",
    "failed": "red",
}  # fmt: skip
_MOST_LINES = 6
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
    return indented(grid)


def indented(content: RenderableType) -> RenderableType:
    return Padding(content, (0, 0, 0, 2), expand=False)


def headline(report: Json) -> Text:
    verdict = judge(report)
    return line(f"{report['name']}: ", "bold") + line(verdict.headline, f"bold {STYLES[verdict.state]}")


def summary(report: Json, directory: Path | None) -> RenderableType:
    """A failure's cause and remedy are not here: the command prints them last, to standard error."""
    entries = [
        *interface(report, _MOST_LINES),
        ("Loads in", facts.loads_in(report)),
        *timings(report),
        *(("Warning", [warning]) for warning in _first(facts.warnings(report), _MOST_LINES)),
        *_files(report, directory),
    ]
    return Group(headline(report), _stages(report), Text(), labelled(entries))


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
    return grid


def interface(report: Json, most: int | None = None) -> list[Entry]:
    """The inputs, the outputs, the profiles and the sizes that run."""
    entries: list[Entry] = [
        (label, _first([f"{t['name']}  {text.typed(t)}" for t in report.get(key) or ()], most))
        for label, key in (("Inputs", "inputs"), ("Outputs", "outputs"))
    ]
    by_profile: dict[str, list[str]] = {}
    for index, name, low, best, high in facts.profiles(report).rows:
        span = low if low == high else f"{low} to {high}, opt {best}"
        by_profile.setdefault(index, []).append(f"{name}  {span}")
    for index, spans in by_profile.items():
        entries.append((f"Profile {index}" if len(by_profile) > 1 else "Profile", _first(spans, most)))
    return [*entries, ("Sizes", _first(facts.valid_sizes(report), most))]


def timings(report: Json) -> list[Entry]:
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
    return entries


def _stages(report: Json) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, justify="right", style="dim")
    grid.add_column(overflow="fold")
    for name, status, took, result in facts.stages(report).rows:
        shown = "" if status == "failed" else result
        grid.add_row(line(name), line(status, STYLES.get(status, "")), line(took), line(shown))
    return indented(grid)


def _files(report: Json, directory: Path | None) -> list[Entry]:
    if directory is None:
        return []
    if directory.is_absolute() and directory.is_relative_to(Path.cwd()):
        directory = directory.relative_to(Path.cwd())
    files = report.get("files") or {}
    label, name = ("Engine", "model.engine") if "model.engine" in files else ("Graph", "model.onnx")
    made = [f"{directory / name} ({text.size(files[name]['bytes'])})"] if name in files else []
    return [(label, made), ("Report", [str(directory / "report.html")])]


def _first(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most} more, in the report"]
