"""Nothing stale or damaged is taken for a result."""

import copy
import errno
import json
import shutil
from functools import reduce
from operator import getitem

import numpy as np
import onnx
import pytest

import trtbuild
from tests.support import models
from tests.support.builds import DATA, built, dense_config, outputs_of, span
from trtbuild import cli, progress, stored

ONE_NODE = "g (float[4] x) => (float[4] y) {{ y = {}(x) }}"


def test_fp16_keeps_its_fused_attention_after_an_fp32_build(tmp_path):
    text = "g (float[1,2,8,32] q, float[1,2,8,32] k, float[1,2,8,32] v) => (y) { y = Attention(q, k, v) }"
    for precision in ("fp32", "fp16"):
        result = built(tmp_path, text, {"precision": precision}, 23, until="precision")
    assert "Attention" in [node.op_type for node in onnx.load(result.onnx).graph.node]


def test_an_attention_that_stays_in_fp32_is_expanded(tmp_path):
    text = "g (float[1,2,8,32] x, float[8,8] b) => (y) { k = Neg(x) v = Abs(x) y = Attention(x, k, v, b) }"
    result = built(
        tmp_path, text, {"precision": {"type": "fp16", "keep_ops": ["Attention"]}}, 23, until="engine"
    )
    assert "Attention" not in [node.op_type for node in onnx.load(result.onnx).graph.node]


@pytest.mark.parametrize("stage", ["convert", "rewrite", "verify"])
def test_a_source_that_is_replaced_fails_the_build_and_poisons_nothing(tmp_path, stage):
    def replace_source(event):
        if event == progress.StageEvent(stage, "started"):
            onnx.save(models.parse(ONE_NODE.format("Neg")), tmp_path / "next.onnx")
            (tmp_path / "next.onnx").replace(tmp_path / "source.onnx")

    with progress.listening(replace_source), pytest.raises(trtbuild.Error, match="changed during the build"):
        built(tmp_path, ONE_NODE.format("Abs"))
    assert (
        outputs_of(built(tmp_path, ONE_NODE.format("Abs")), x=np.full(4, 3, np.float32))[0].tolist()
        == [3] * 4
    )


def test_strict_does_not_finish_what_was_never_verified(tmp_path):
    built(tmp_path, ONE_NODE.format("Bernoulli"))
    with pytest.raises(trtbuild.Error, match="--strict needs a verified model"):
        trtbuild.build(tmp_path / "out", strict=True)
    assert not list(tmp_path.rglob("model.engine"))


def test_strict_does_not_finish_a_build_whose_profile_was_moved(tmp_path):
    text = "g (float[n] x) => (float[m,2] y) { y = Reshape(x, s) }"
    built(tmp_path, text, {"profiles": [{"x": span("2", "4", "9")}]}, s=[-1, 2])
    with pytest.raises(trtbuild.Error, match="had to move"):
        trtbuild.build(tmp_path / "out", strict=True)


def paths(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, key)
        yield from paths(value[key], (*path, key))


def damaged(report):
    for path in paths(report):
        for wrong in ("lost", None, "text"):
            changed = copy.deepcopy(report)
            holder = reduce(getitem, path[:-1], changed)
            holder.pop(path[-1]) if wrong == "lost" else holder.__setitem__(path[-1], wrong)
            yield (path, wrong), changed


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("until", ["shapes", None])
def test_damage_to_a_report_is_named_or_harmless(tmp_path, capsys, until, every):
    report = trtbuild.build(dense_config(tmp_path), tmp_path / "whole", until=until).report
    report, bugs = json.loads(json.dumps(report)), {}
    commands = [
        ["inspect"],
        ["triton", str(tmp_path / "repository"), "--onnx"],
        ["build", "--until", "engine"],
    ]
    for what, changed in [pair for pair in damaged(report) if not stored.damage(pair[1])][::every]:
        for name, *options in commands:
            shutil.rmtree(tmp_path / "repository", ignore_errors=True)
            folder = shutil.copytree(tmp_path / "whole", tmp_path / "copy", dirs_exist_ok=True)
            (folder / "report.json").write_text(json.dumps(changed))
            cli.run([name, str(folder), *options])
            if "bug in trtbuild" in (error := capsys.readouterr().err):
                bugs[what, name] = error
    assert bugs == {}


@pytest.mark.parametrize(
    "path",
    [
        ("until",),
        ("name",),
        ("config", "precision"),
        ("config", "verify", "min_cosine"),
        ("stages", "verify", "unchecked"),
    ],
)
def test_a_lost_field_gets_no_default(tmp_path, path):
    report = trtbuild.build(dense_config(tmp_path), tmp_path / "out", until="rewrite").report
    del reduce(getitem, path[:-1], report)[path[-1]]
    (tmp_path / "out" / "report.json").write_text(json.dumps(report))
    with pytest.raises(trtbuild.Error, match=f"report.json is damaged: {'.'.join(path)} is missing"):
        trtbuild.build(tmp_path / "out")


def test_a_report_that_claims_more_stages_than_were_run_is_damaged(tmp_path):
    report = trtbuild.build(dense_config(tmp_path), tmp_path / "out", until="rewrite").report
    (tmp_path / "out" / "report.json").write_text(json.dumps(report | {"until": None}))
    with pytest.raises(trtbuild.Error, match=r"report\.json is damaged: `until`"):
        trtbuild.build(tmp_path / "out")


@pytest.mark.parametrize("stopped", ["convert", "rewrite", "precision", "verify"])
def test_a_folder_of_the_first_release_opens_and_is_finished(tmp_path, monkeypatch, stopped):
    monkeypatch.chdir(shutil.copytree(DATA / "release-0.1.0", tmp_path / "old"))
    assert trtbuild.inspect(stopped)["trtbuild"] == "0.1.0"
    result = trtbuild.build(stopped)
    assert result.engine.stat().st_size and result.accepts({"x": (1, 7)})
    assert trtbuild.inspect(stopped)["stages"]["verify"]["status"] in ("ok", "cached")


@pytest.mark.parametrize(("failing", "names"), [("shutil.copyfile", "out"), ("trtbuild.graph.save", "cache")])
def test_a_full_disk_is_named(tmp_path, monkeypatch, failing, names):
    def full(source, *_):
        raise OSError(errno.ENOSPC, "No space left on device", str(source))

    monkeypatch.setenv("TRTBUILD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(failing, full)
    with pytest.raises(trtbuild.Error, match="No space left") as raised:
        built(tmp_path, ONE_NODE.format("Abs"))
    assert raised.value.message.startswith(f"{tmp_path / names} cannot be written to")
    assert raised.value.exit_status == 3
