"""The verdict, the terminal's summary and the Markdown."""

import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from tests.support.reports import ODD_NAME
from trtbuild import text
from trtbuild.outcome import STAGES
from trtbuild.report import html, markdown, terminal
from trtbuild.report.verdict import judge

GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def printed(renderable, width=200):
    console = Console(file=io.StringIO(), width=width)
    console.print(renderable)
    return console.file.getvalue()


def renderings(report):
    return [printed(terminal.summary(report, None)), markdown.render(report), html.render(report)]


def test_an_engine_that_never_ran_does_not_read_as_passed(report):
    verdict = judge(report)
    assert (verdict.state, verdict.headline) == ("open", "Engine built, graph verified, engine not run")
    for rendering in renderings(report):
        assert "engine not run" in rendering
        assert "ONNX Runtime, not the engine" in rendering


def test_only_a_run_on_a_gpu_passes(timed):
    assert judge(timed).state == "passed"
    for rendering in renderings(timed):
        assert "engine checked on Test GPU" in rendering
        assert "1.25" in rendering
        assert "not run" not in rendering.replace("does not run", "")


def test_what_was_skipped_or_unproved_keeps_the_verdict_open(timed):
    timed["stages"]["shapes"]["proved"] = False
    assert (judge(timed).state, "sizes not proved" in judge(timed).headline) == ("open", True)
    timed["stages"]["shapes"]["proved"] = True
    timed["stages"]["verify"] = {"status": "skipped", "reason": "no reference"}
    assert (judge(timed).state, "graph not verified" in judge(timed).headline) == ("open", True)


@pytest.mark.parametrize("name", STAGES)
def test_a_failure_at_any_stage_is_rendered_from_the_least_that_a_report_holds(name, failure):
    reached = STAGES.index(name)
    stages = {each: {"status": "ok" if at < reached else "skipped"} for at, each in enumerate(STAGES)}
    least = {key: failure[key] for key in ("format", "name", "status", "error", "warnings")}
    least["stages"] = stages | {name: {"status": "failed"}}
    for rendering in renderings(least):
        assert f"Failed at {name}" in rendering


def test_a_stopped_build_says_that_there_is_no_engine(report):
    report["status"] = "partial"
    for name in ("verify", "engine", "benchmark"):
        report["stages"][name] = {"status": "skipped", "reason": "stopped"}
    assert judge(report).headline == "Stopped after precision: graph not verified, no engine yet"


def test_the_summary_starts_with_the_verdict_and_ends_with_the_files(net, monkeypatch):
    monkeypatch.chdir(net.engine.parents[1])
    lines = printed(terminal.summary(net.report, net.engine.parent)).splitlines()
    assert lines[0].startswith("net: Engine built")
    assert [line.split()[0] for line in lines[1:8]] == list(STAGES)
    assert "out/model.engine" in lines[-2] and lines[-1].endswith(" out/report.html")
    assert any("multiple of 4" in line for line in lines)
    assert all(line == line.rstrip() for line in lines)


def test_a_narrow_terminal_loses_no_text(oddly_named):
    def characters(width):
        return sorted("".join(printed(terminal.summary(oddly_named.report, None), width).split()))

    assert characters(50) == characters(400)


def test_the_table_has_a_line_for_each_build(report, failure):
    _, good, bad = printed(terminal.table([report, failure]), 400).splitlines()
    assert "engine not run" in good and "fp32" in good
    assert "Failed at shapes" in bad and "does not run" in bad


def test_the_markdown_of_a_failure_gives_cause_and_remedy(failure):
    page = GFM.render(markdown.render(failure))
    assert "does not run" in page and "Use the nearest size that runs" in page


def test_names_stay_text_in_the_terminal(oddly_named):
    shown = printed(terminal.summary(oddly_named.report, None), 1000)
    assert text.visible(ODD_NAME) in shown
    assert not {"\x1b", "\u202e"} & set(shown)


@given(
    st.sampled_from([ODD_NAME, "a_b_c", "_a_", "a__b__", "> a", "1. a", "---", "![a](b)", "a\\|b"])
    | st.text("\\`*_[]()<>|~&#!$@:-+=1. a\n", min_size=1)
)
def test_names_stay_text_in_markdown(net, name):
    def parsed(spelt):
        tensor = {"name": spelt, "dtype": "float32", "shape": [1]}
        report = net.report | {"name": spelt, "outputs": [tensor], "warnings": [spelt]}
        tokens = GFM.parse(markdown.render(report))
        inline = [child for token in tokens for child in token.children or ()]
        marks = [token.type for token in (*tokens, *inline) if token.type not in ("text", "code_inline")]
        return marks, "".join(child.content for child in inline)

    marks, words = parsed(name)
    assert marks == parsed("plain")[0]
    assert words.count(text.visible(name).strip()) >= 3


def test_a_cosine_below_one_never_reads_as_one():
    assert (text.share(0.9999999), text.share(1.0), text.share(None)) == ("0.999999", "1.000000", "-")


def test_the_renderers_import_nothing_heavy():
    code = (
        "import sys; from trtbuild.report import html, markdown, terminal;"
        "print(sorted({'numpy', 'onnx', 'pydantic'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_missing_cpu_baseline_says_why(report):
    report["stages"]["benchmark"]["cpu_baseline"] |= {"runs": [], "reason": "It has no BF16 Conv."}
    assert "CPU baseline  none. It has no BF16 Conv." in printed(terminal.summary(report, None))
