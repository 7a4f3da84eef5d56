import copy
import json
import shutil

import pytest

import trtbuild
from tests.support.builds import DATA, dense_config
from trtbuild import cli


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    for name, settings in {"old": {}, "new": {"precision": "fp16", "seed": 1, "most": 16}}.items():
        trtbuild.build(dense_config(folder, **settings), folder / name, cache=False)
    return folder


def diff(capsys, *arguments):
    assert cli.run(["diff", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def changes(capsys, old, new):
    document = json.loads(diff(capsys, old, new, "--json"))
    return {
        topic: {c["what"]: (c["old"], c["new"]) for c in found}
        for topic, found in document["changes"].items()
    }


def test_each_topic_shows_what_changed(built, capsys):
    found = changes(capsys, built / "old", built / "new")
    assert list(found["source"]) == ["sha256"]
    assert found["config"] == {"precision.type": ("fp32", "fp16")}
    assert found["sizes"]["profile 0, x"] == ("1x64 to 8x64, opt 2x64", "1x64 to 16x64, opt 2x64")
    assert found["accuracy"]["y: max_abs"][1] > found["accuracy"]["y: max_abs"][0]
    assert found["kernels"]["matmul kernels in float32"] == (1, None)
    assert found["memory"]["weight_bytes"][1] < found["memory"]["weight_bytes"][0]
    assert found["interface"] == found["latency"] == {}


def test_the_terminal_and_markdown_say_the_same(built, capsys):
    plain, marked = (diff(capsys, built / "old", built / "new", *form) for form in ([], ["--markdown"]))
    assert "| precision.type | fp32 | fp16 |" in marked
    assert all(
        "precision.type" in each and "neither engine has been timed" in each for each in (plain, marked)
    )
    assert "nothing changed" in diff(capsys, built / "old", built / "old" / "report.json")


def test_a_build_of_the_first_release_has_no_plan_and_default_settings(built, capsys):
    old = DATA / "release-0.1.0" / "verify"
    assert not any(key.startswith("engine.max") for key in changes(capsys, old, built / "old")["config"])
    assert "the old build does not list them" in diff(capsys, old, built / "old")


def test_latency_is_compared_only_on_the_same_gpu(tmp_path, built, capsys):
    report = json.loads((built / "old" / "report.json").read_text())

    def timed(name, median, device):
        times = {
            f"{phase}_ms": {"median": median} for phase in ("latency", "enqueue", "h2d", "compute", "d2h")
        }
        run = {"shapes": {"x": [2, 64]}, "profile": 0, "corners": ["opt"], "queries": 9, "throughput": 1.0}
        run |= times | {"variation": 0.0, "histogram": {}, "cuda_graph": False}
        made = copy.deepcopy(report)
        made["stages"]["benchmark"] |= {"status": "ok", "device": device, "capability": "8.9", "cuda": "13.0"}
        made["stages"]["benchmark"] |= {
            "transfers": True,
            "memory_bytes": {},
            "runs": [run],
            "check": {"passed": None},
        }
        (tmp_path / name).mkdir()
        (tmp_path / name / "report.json").write_text(json.dumps(made))
        return tmp_path / name

    first, second, elsewhere = (
        timed("a", 2.0, "Test GPU"),
        timed("b", 3.0, "Test GPU"),
        timed("c", 1.0, "Other"),
    )
    assert changes(capsys, first, second)["latency"] == {"median ms at 2x64": (2.0, 3.0)}
    assert "+50.0%" in diff(capsys, first, second)
    assert changes(capsys, first, elsewhere)["latency"] == {}


def test_what_is_no_build_is_named(tmp_path, built, capsys):
    assert cli.run(["diff", str(built / "old"), str(tmp_path / "nowhere")]) == 2
    assert "nowhere holds no finished build" in capsys.readouterr().err
    damaged = shutil.copytree(built / "new", tmp_path / "damaged") / "report.json"
    damaged.write_text(damaged.read_text().replace('"kernels"', '"other"'))
    assert cli.run(["diff", str(built / "old"), str(damaged.parent)]) == 1
    assert "stages.engine.plan.kernels is missing" in capsys.readouterr().err
