import errno
import json
import shutil
from pathlib import Path

import pytest

import trtbuild
from tests.support.builds import dense_config, statuses
from trtbuild import files, folder


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture
def out(tmp_path):
    trtbuild.build(dense_config(tmp_path), tmp_path / "out")
    return tmp_path / "out"


def test_the_report_holds_the_hash_of_each_file(out, capfd):
    report = json.loads((out / "report.json").read_text())
    assert report["format"] == 1
    assert {path.name for path in out.iterdir()} == {*report["files"], "report.json"}
    assert {"model.onnx", "model.engine", "report.html"} <= set(report["files"])
    assert all(files.sha256(out / name) == entry["sha256"] for name, entry in report["files"].items())
    assert capfd.readouterr() == ("", "")


def test_another_builds_engine_is_noticed(out, tmp_path):
    other = trtbuild.build(dense_config(tmp_path, seed=1), tmp_path / "other")
    shutil.copy(other.engine, out)
    with pytest.raises(trtbuild.Error, match="from another build"):
        folder.read(out)


def test_a_failure_leaves_the_earlier_build_and_a_success_clears_the_failure(out, tmp_path):
    (out / "notes.txt").write_text("mine")
    before, config = contents(out), dense_config(tmp_path)
    with pytest.raises(trtbuild.Error):
        trtbuild.build(config | {"profiles": []}, out)
    assert contents(out) == before
    failed = json.loads((out / "failed" / "report.json").read_text())
    assert (failed["status"], failed["stages"]["rewrite"]["status"]) == ("failed", "failed")
    assert (out / "failed" / "report.html").is_file()
    trtbuild.build(config, out)
    assert not (out / "failed").exists()
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("problem", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_leaves_the_earlier_build(out, tmp_path, monkeypatch, problem):
    def fail(_):
        raise problem

    before = contents(out)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises((trtbuild.Error, KeyboardInterrupt)):
        trtbuild.build(dense_config(tmp_path, seed=1), out)
    assert contents(out) == before
    assert len(list(out.iterdir())) == len(before)


def test_the_source_is_never_overwritten(tmp_path):
    config = dense_config(tmp_path)
    source = Path(config["model"]).rename(tmp_path / "model.onnx")
    before = source.read_bytes()
    with pytest.raises(trtbuild.Error, match="overwrite the source"):
        trtbuild.build(config | {"model": str(source)}, tmp_path)
    assert source.read_bytes() == before


def test_a_model_that_no_build_wrote_is_not_overwritten(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(trtbuild.Error, match="did not write"):
        trtbuild.build(dense_config(tmp_path), tmp_path)
    assert (tmp_path / "model.onnx").read_text() == "mine"


def test_awkward_paths_are_usage_errors(tmp_path):
    (tmp_path / "loop.onnx").symlink_to(tmp_path / "loop.onnx")
    for config, out in [(tmp_path / "loop.onnx", "out"), (dense_config(tmp_path), "caf\udce9")]:
        with pytest.raises(trtbuild.Error) as raised:
            trtbuild.build(config, tmp_path / out)
        assert raised.value.exit_status == 2


def test_a_run_that_stops_short_goes_beside_an_engine_and_can_be_finished(out, tmp_path):
    before = contents(out)
    stopped = trtbuild.build(dense_config(tmp_path, seed=1), out, until="verify")
    assert (stopped.engine, stopped.onnx, contents(out)) == (None, out / "partial" / "model.onnx", before)
    graph = stopped.onnx.read_bytes()
    assert trtbuild.build(out).onnx.read_bytes() == graph
    assert not (out / "partial").exists()


@pytest.mark.parametrize(
    ("until", "keep_source", "verified"),
    [
        ("verify", False, "cached"),
        ("convert", False, "ok"),
        ("shapes", True, "ok"),
        ("shapes", False, "skipped"),
    ],
)
def test_a_stopped_build_finishes_on_another_machine(tmp_path, until, keep_source, verified):
    config = dense_config(tmp_path)
    trtbuild.build(config, tmp_path / "here", until=until)
    moved = (tmp_path / "here").rename(tmp_path / "there")
    if not keep_source:
        Path(config["model"]).unlink()
    result = trtbuild.build(moved, cache=False)
    ended = statuses(result.report)
    assert (ended["convert"], ended["verify"], ended["engine"]) == ("cached", verified, "ok")
    assert result.accepts({"x": (8, 64)})
    assert not result.accepts({"x": (9, 64)})


def test_a_killed_runs_scratch_is_removed_by_the_next(tmp_path):
    (abandoned := tmp_path / ".trtbuild-old").mkdir()
    (abandoned / "model.engine").touch()
    with files.scratch(tmp_path) as first:
        (first / "busy").touch()
        with files.scratch(tmp_path):
            assert first.exists()
    assert list(tmp_path.iterdir()) == []
