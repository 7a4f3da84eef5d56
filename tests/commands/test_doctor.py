import json

from trtbuild import cli, device
from trtbuild.commands import doctor
from trtbuild.engine import installed


def test_without_a_gpu_it_says_what_will_be_skipped(monkeypatch, capsys):
    monkeypatch.setattr(device, "gpus", list)
    assert cli.run(["doctor"]) == 0
    said = capsys.readouterr().out
    assert "cannot" in said.splitlines()[0] and "skipped, engine not run" in said


def test_what_is_missing_comes_with_its_remedy(monkeypatch, capsys):
    monkeypatch.setattr(installed, "release", lambda name: None)
    monkeypatch.setattr(doctor, "_version", lambda name: None if name == "torch" else "1.0")
    assert cli.run(["doctor"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "cannot build an engine" in said and "pip install tensorrt-rtx" in said and "[torch]" in said


def test_json(capsys):
    assert cli.run(["doctor", "--json"]) == 0
    findings = json.loads(capsys.readouterr().out)
    assert findings["versions"]["onnx"]
    assert bool(findings["gpus"]) != bool(findings["no_gpu"])


def test_a_cache_that_cannot_be_written_to(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRTBUILD_CACHE_DIR", str(tmp_path / "file"))
    assert cli.run(["doctor"]) == 0
    assert "nothing is cached" in " ".join(capsys.readouterr().out.split())
