import json

import pytest

from tests.support import models
from tests.support.builds import dense_config, statuses
from trtbuild import cli, device


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    config = dense_config(tmp_path)
    for name, settings in {
        "a": {},
        "b": {"precision": "fp16"},
        "bad": {"profiles": [{"nope": [1, 64]}]},
    }.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config | settings, indent=1))


def test_json_is_the_report_and_progress_goes_to_standard_error(tmp_path, capsys):
    assert cli.run(["build", "a.yaml", "--json", "--summary", "job.md"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out) == json.loads((tmp_path / "build" / "a" / "report.json").read_text())
    assert "engine: ok" in printed.err
    assert "engine not run" in (tmp_path / "job.md").read_text()


def test_a_failure_is_one_json_document_and_an_error_with_its_line(capsys):
    assert cli.run(["build", "bad.yaml", "--json"]) == 2
    printed = capsys.readouterr()
    assert json.loads(printed.out)["status"] == "failed"
    assert "bad.yaml:5: profiles[0].nope: The model has no input named 'nope'" in printed.err


def test_inspect_points_to_a_later_run_that_failed(capsys):
    assert cli.run(["build", "a.yaml", "--until", "engine", "-o", "out"]) == 0
    assert cli.run(["inspect", "out"]) == 0
    assert "later run" not in capsys.readouterr().out
    assert cli.run(["build", "bad.yaml", "-o", "out"]) == 2
    capsys.readouterr()
    assert cli.run(["inspect", "out"]) == 0
    assert "A later run did not replace this build: see out/failed" in capsys.readouterr().out


def test_values_given_as_a_shape_get_the_spelling_for_values(tmp_path, capsys):
    models.save(tmp_path, "g (float[N,4] x, int64[2] s) => (y) { y = Reshape(x, s) }")
    assert cli.run(["build", "source.onnx", "--shapes", "x:2x4,s:4x2"]) == 2
    assert "s: {values: {min: [4, 2], opt: [4, 2], max: [4, 2]}}" in capsys.readouterr().err


def test_a_model_and_trtexecs_flags_need_no_config(capsys):
    shapes = ["--minShapes=x:1x64", "--optShapes=x:2x64", "--maxShapes=x:4x64"]
    assert cli.run(["build", "source.onnx", *shapes, "--fp16", "--until", "precision", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["profiles"][0]["x"]["max"] == [4, 64]
    assert report["stages"]["precision"]["precision"] == "fp16"
    assert statuses(report)["engine"] == "skipped"


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_one_failure_does_not_stop_the_others(tmp_path, capsys, jobs):
    assert (
        cli.run(["build", "bad.yaml", "missing.yaml", "a.yaml", "b.yaml", "-o", "out", "-j", jobs, "--json"])
        == 2
    )
    builds = json.loads(capsys.readouterr().out)["builds"]
    assert [(build["name"], build["status"]) for build in builds] == [
        ("bad", "failed"),
        ("missing", "failed"),
        ("a", "ok"),
        ("b", "ok"),
    ]
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/model.engine")) == ["a", "b"]


@pytest.mark.skipif(bool(device.gpus()), reason="this machine has a GPU")
def test_without_a_gpu_the_engine_is_not_run_and_strict_fails(capsys):
    arguments = ["build", "a.yaml", "--set", "benchmark=true", "--json"]
    assert cli.run(arguments) == 0
    stage = json.loads(capsys.readouterr().out)["stages"]["benchmark"]
    assert (stage["status"], "engine not run" in stage["reason"], "runs" in stage) == ("skipped", True, False)
    assert "CPU" in stage["cpu_baseline"]["label"]
    assert cli.run([*arguments, "--strict"]) == 3
    assert "--until engine" in capsys.readouterr().err
    assert cli.run([*arguments, "--strict", "--until", "engine"]) == 0


def test_a_stopped_build_cannot_be_given_another_precision(capsys):
    assert cli.run(["build", "a.yaml", "--until", "verify"]) == 0
    assert cli.run(["build", "build/a", "--fp16"]) == 2
    assert "already past the precision stage" in capsys.readouterr().err


def test_a_summary_that_cannot_be_written_is_known_before_the_build(tmp_path, capsys, monkeypatch):
    arguments = ["build", "a.yaml", "--until", "convert"]
    assert cli.run([*arguments, "--summary", "."]) == 2
    assert not (tmp_path / "build").exists()
    assert cli.run([*arguments, "--summary", "new/job.md"]) == 0
    assert "Stopped after convert" in (tmp_path / "new" / "job.md").read_text()
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "outside/the/container")
    assert cli.run(arguments) == 0
    assert "warning: $GITHUB_STEP_SUMMARY" in capsys.readouterr().err
