"""The README's commands and code, run as a newcomer would; and the links of every page."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import models
from trtbuild import cli

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(language):
    (found,) = re.findall(rf"```{language}\n(.*?)```", README, re.S)
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[n,3,h,w] image) => (float[n,4,h,w] y) { c = Conv<pads=[1,1,1,1]>(image, k) y = Relu(c) }"
    models.save(tmp_path, text, k=models.random(4, 3, 3, 3)).rename("model.onnx")
    return tmp_path


def test_its_commands_run(folder, capsys):
    for line in block("console").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        target = arguments[-1] if ">" in arguments else None
        assert program == "trtbuild"
        assert cli.run(arguments[:-2] if target else arguments) == 0, line
        printed = capsys.readouterr().out
        if target:
            (folder / target).write_text(printed)
    assert (folder / "build" / "half" / "model.engine").is_file()
    assert (folder / "repository" / "model" / "config.pbtxt").is_file()


def test_its_config_builds_from_its_python(folder, capsys):
    (folder / "model.yaml").write_text(block("yaml"))
    exec(block("python"), {})
    assert capsys.readouterr().out.split() == ["build/model/model.engine", "ok", "True"]


def test_its_make_targets_exist():
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))
    assert {"engine", "test"} <= set(re.findall(r"^make ([a-z-]+)", README, re.M)) <= targets


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    names = [re.sub(r"[^\w\- ]", "", heading).strip().lower().replace(" ", "-") for heading in headings]
    return {*names, *(f"{name}-1" for name in names if names.count(name) > 1)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
