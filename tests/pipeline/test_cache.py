import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import trtbuild
from tests.support import models
from tests.support.builds import DENSE, dense_config, statuses
from trtbuild import cache, files, folder, graph

CACHED = ("convert", "rewrite", "shapes", "precision", "verify", "engine")


def remade(config, out, **options):
    ended = statuses(trtbuild.build(config, out, **options).report)
    return [name for name in CACHED if ended[name] != "cached"]


def test_only_the_stages_that_a_change_reaches_run_again(tmp_path):
    config, out = dense_config(tmp_path), tmp_path / "out"
    assert remade(config, out) == list(CACHED)
    assert remade(config, tmp_path / "elsewhere") == []
    assert remade(config | {"engine": {"workspace": "1GiB"}}, out) == ["engine"]
    assert remade(config | {"verify": {"atol": 0.5}}, out) == ["verify"]
    assert remade(dense_config(tmp_path, most=9), out) == ["rewrite", "shapes", "verify", "engine"]
    assert remade(config, out, cache=False) == list(CACHED)


def test_changed_external_weights_rebuild(tmp_path):
    config = dense_config(tmp_path)
    for seed in (1, 2):
        graph.save(
            models.model(DENSE, w=models.random(64, 64, seed=seed)), Path(config["model"]), one_file_bytes=99
        )
        os.utime(config["model"] + ".data", (0, 0))
        assert remade(config, tmp_path / "out") == list(CACHED)


@pytest.mark.parametrize("victim", ["model.engine", "model.onnx", "entry.json", "layers.json"])
def test_a_damaged_entry_is_rebuilt(tmp_path, victim):
    config = dense_config(tmp_path)
    trtbuild.build(config, tmp_path / "first")
    for path in cache.root().rglob(victim):
        path.write_bytes(path.read_bytes()[:-9] + b"damaged!!")
    trtbuild.build(config, tmp_path / "second")
    for name in ("first", "second"):
        assert b"damaged!!" not in folder.read(tmp_path / name).engine.read_bytes()
    assert remade(config, tmp_path / "third") == []


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTBUILD_CACHE_SIZE", "40000")
    for seed in range(3):
        trtbuild.build(dense_config(tmp_path, seed), tmp_path / "out", until="shapes")
    assert 0 < files.size_of(cache.root()) <= 40000


def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRTBUILD_CACHE_DIR", str(tmp_path / "file" / "cache"))
    result = trtbuild.build(dense_config(tmp_path), tmp_path / "out")
    assert any("cannot be written" in warning for warning in result.report["warnings"])


def test_concurrent_runs_agree_and_a_repeat_imports_nothing_heavy(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(dense_config(tmp_path) | {"benchmark": {}}))
    script = "import sys, trtbuild; trtbuild.build('c.json', 'out'); print(*sys.modules)"
    runs = [
        subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.DEVNULL)
        for _ in "ab"
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert folder.read(tmp_path / "out").engine
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not {"onnx", "onnxruntime", "tensorflow", "tensorrt_rtx"}.intersection(imported)
