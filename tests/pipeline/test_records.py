"""Reports fit their schema, and a task's key covers all that it can read."""

import json
from dataclasses import dataclass
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import trtbuild
from tests.support.builds import DATA, built, dense_config, statuses
from trtbuild import cache, config, records, stored

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())


def assert_fits(folder):
    report = json.loads((folder / "report.json").read_text())
    jsonschema.validate(report, SCHEMA)
    assert stored.damage(report) is None
    return report


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_report_fits_the_schema_and_holds_nothing_else(tmp_path, precision):
    np.savez(tmp_path / "samples.npz", x=np.random.default_rng(0).random((40, 64), np.float32))
    trtbuild.build(
        dense_config(tmp_path, precision=precision, data=tmp_path / "samples.npz"), tmp_path / "out"
    )
    report = assert_fits(tmp_path / "out")
    assert set(report) <= set(records.Report.__annotations__)
    for kind in records.BY_STAGE.values():
        assert set(records.found(report, kind) or ()) <= set(kind.__annotations__)
    assert set(report["stages"]["rewrite"]["notes"]) <= set(records.Notes.__annotations__)


def test_a_failed_build_fits_the_schema(failed):
    assert_fits(failed)


@pytest.mark.parametrize("stopped", ["convert", "rewrite", "precision", "verify"])
def test_a_report_of_the_first_release_fits_the_schema(stopped):
    assert_fits(DATA / "release-0.1.0" / stopped)


def test_the_schema_asks_for_the_record_of_a_stage_that_was_done(net):
    report = json.loads(json.dumps(net.report))
    del report["stages"]["engine"]["requires"]
    with pytest.raises(jsonschema.ValidationError, match="requires"):
        jsonschema.validate(report, SCHEMA)


@dataclass
class Task:
    settings: object


def key(*keys, **settings):
    return cache.key_of(Task(config.load({"model": "m.onnx"} | settings).config.only(*keys)))


def test_a_setting_is_in_the_key_or_cannot_be_read():
    assert key("precision.type", precision="fp16") != key("precision.type")
    assert key("precision.type", precision={"keep_ops": ["Add"]}, pad=True) == key("precision.type")
    assert key("model", model="moved.onnx") == key("model")
    part = config.load({"model": "m.onnx"}).config.only("precision.type")
    for read in (lambda: part.pad, lambda: part.precision.keep_ops):
        with pytest.raises(AttributeError):
            read()


def test_what_holds_something_unkeyed_has_no_key():
    class InMemory:
        cache_key = None

    assert cache.key_of(Task([1, InMemory()])) is None


def test_skipping_a_pass_reaches_the_precision_stage(tmp_path):
    text = "g (float[4] x) => (float[4] y) { y = Relu(x) }"
    built(tmp_path, text, {"precision": "fp16"})
    again = built(tmp_path, text, {"precision": "fp16", "rewrite": {"skip": ["lower"]}})
    assert statuses(again.report)["precision"] == "ok"
