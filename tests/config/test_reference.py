"""The reference and the JSON Schema say what the declarations say."""

import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest

from trtbuild import config
from trtbuild.config import document, text, values
from trtbuild.graph import importing

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/config.md").read_text(encoding="utf-8")
SCHEMA = json.loads((ROOT / "docs/config.schema.json").read_text(encoding="utf-8"))
EXAMPLES = [
    *re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL),
    *(path.read_text(encoding="utf-8") for path in sorted((ROOT / "configs").glob("*.yaml"))),
    "x-a: 1\nmodel: m\nprofiles: {x: 1x3}\nverify: false\nbenchmark: false\nrewrite: {skip: fold}",
]


def schema_accepts(data):
    return jsonschema.Draft202012Validator(SCHEMA).is_valid(data)


def test_the_generated_files_are_current():
    generated = runpy.run_path(str(ROOT / "scripts/config_reference.py"))["generated_files"]()
    for path, content in generated.items():
        assert path.read_text(encoding="utf-8") == content, "run `make docs`"
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_load_and_fit_the_schema(write, example):
    assert schema_accepts(document.parse(example, "example").value)
    assert schema_accepts(config.load(write(example)).config.model_dump(mode="json"))


@pytest.mark.parametrize(
    "mistake",
    [{"verfy": False}, {"precision": "fp12"}, {"verify": {"atol": -1}}, {"profiles": [{"x": {"mn": [1]}}]}],
)
def test_the_schema_refuses_mistakes(mistake):
    assert not schema_accepts({"model": "m", **mistake})


def test_the_stated_limits_are_the_real_ones():
    assert f"| {text.LARGEST_FILE >> 10} KiB |" in PAGE
    assert f"| {document.MOST_VALUES:,} |" in PAGE
    assert f"| {document.DEEPEST_NESTING} levels |" in PAGE
    assert f"| {values.LARGEST_SIZE:,} |" in PAGE
    assert f"| {importing.MAX_NESTING} levels |" in (ROOT / "docs/errors.md").read_text(encoding="utf-8")
