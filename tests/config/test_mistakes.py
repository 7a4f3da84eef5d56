"""What is wrong or ambiguous gets its file, line, key and cause."""

import subprocess
import sys

import pytest

from trtbuild import config
from trtbuild.errors import ConfigError, ModelError

PROFILE = "model: m\nprofiles:\n  - x:\n      min: {}\n      opt: {}\n      max: {}\n"


def refusal(source, overrides=()):
    with pytest.raises(ConfigError) as caught:
        config.load(source, overrides)
    return caught.value


@pytest.mark.parametrize(
    ("text", "location", "words"),
    [
        ("modle: m", "1: modle", "Did you mean 'model'?"),
        ("model: m\nverify:\n  atoll: 1", "3: verify.atoll", "Did you mean 'atol'?"),
        ("model: m\nverfy: {atol: &a 1}", "2: verfy", "Did you mean 'verify'?"),
        ("model: m\nworkspace: 4G", "2: workspace", "'engine.workspace'"),
        ("model: m\nfp16: true", "2: fp16", "'precision'"),
        ("model: m\nverify: {atol:1}", "2: verify.atol:1", "space after the colon"),
        ("model: {path: m, instance: 1}", "1: model.instance", "Unknown key"),
        ("model: m\nprofiles:\n  x: {mn: 1, opt: 1, max: 1}", "3: profiles[0].x.mn", "Did you mean 'min'?"),
        ("model: m\ndata: {std: 0.2}", "2: data.std", "1 / std"),
        ("model: m\noutput: here", "2: output", "-o"),
        ("model: m\ndata: {ranges: [0, 255]}", "2: data.ranges", "{NAME: [0, 255]}"),
        ("model: m\nbenchmark: 3s", "2: benchmark.enabled", "{duration: 3s}"),
        ("pad: true", "1", "names no model"),
        ("\nmodel: {opset: 11}", "2: model", "names no model"),
        ("model: [a, b]", "1: model.path", "Expected a path"),
        ("model: m\nprecision: fp12", "2: precision.type", "'fp16'"),
        ("model: m\npad: maybe", "2: pad", "true or false"),
        ("model: m\nlimits: 3", "2: limits", "'run_time'"),
        ("model: {path: m, opset: true}", "1: model.opset", "Expected a number"),
        ("model: {path: m, outputs: [1.10]}", "1: model.outputs[0]", "quotes"),
        ("model: m\nverify: {atol: -1}", "2: verify.atol", "at least 0"),
        ("model: m\nverify: {atol: .nan}", "2: verify.atol", "Expected a number"),
        ("model: m\nverify: {atol: 0,001}", "2: verify.atol", "'0,001'"),
        ("model: m\nconstants: {k: NaN}", "2: constants.k", "finite"),
        ("model: m\nengine: {workspace: 4096}", "2: engine.workspace", "4096MiB"),
        ("model: m\nengine: {workspace: 4 bushels}", "2: engine.workspace", "not a unit of memory"),
        ("model: m\nbenchmark: {max_latency: 5}", "2: benchmark.max_latency", "5ms"),
        ("model: m\nbenchmark: {duration: 0}", "2: benchmark.duration", "above 0"),
        (PROFILE.format("9x3", "2x3", "4x3"), "4: profiles[0].x.min", "axis 0, min (9) is above max (4)"),
        (PROFILE.format("1x3", "5x3", "4x3"), "5: profiles[0].x.opt", "opt (5) is above max (4)"),
        (PROFILE.format("1x3", "2x3", "4x3x1"), "6: profiles[0].x.max", "differ in rank"),
        (PROFILE.format("1x3", "2x3", "[-1, 3]"), "6: profiles[0].x.max", "Axis 0 is -1"),
        (PROFILE.format("-1x3", "2x3", "4x3"), "4: profiles[0].x.min", "Axis 0 is -1"),
        (PROFILE.format("Nx3", "2x3", "4x3"), "4: profiles[0].x.min", "'N'"),
        (PROFILE.format("[None, 3]", "2x3", "4x3"), "4: profiles[0].x.min", "axis that varies"),
        (PROFILE.format(1, 2, 3).replace("      ", "    "), "3: profiles[0].x", "Indent min"),
        (PROFILE.format("1", "2", "1,024"), "6: profiles[0].x.max", "'024'"),
        (PROFILE.format("1", "2.5", "4"), "5: profiles[0].x.opt", "whole number"),
        (PROFILE.format("1", "2", "9999999999"), "6: profiles[0].x.max", "too large"),
        (PROFILE.format("1", "", "4"), "3: profiles[0].x", "no opt"),
        ("model: m\nprofiles:\n  x:\n    min: 1\n    min_shape: 1", "5: profiles[0].x.min_shape", "twice"),
        ("model: m\nprofiles:\n  x: 1\n  x:0: 1", "4: profiles[0].x:0", "same input"),
        ("model: m\nprofiles: {min: 1, opt: 2, max: 3}", "2: profiles[0]", "input's name"),
        ("model: m\nprofiles: {s: {values: [[-1], [2], [3]]}}", "2: profiles[0].s.values.min", "negative"),
        ("model:\n\tpath: m", "2", "tab"),
        ("model:\n  path: m\n\topset: 11", "3", "tab"),
        ("model: m\npad: true\npad: false", "3", "Duplicate key 'pad': it is already set on line 2"),
        ("model: m\n---\nmodel: n", "2", "second document"),
        ('model: "C:\\models\\m.onnx"', "1", "backslash"),
        ("model: 'm\npad: true\n", "1", "never closed"),
        ("model: m\nprofiles: {x: [1, 3}\npad: true", "2", "bracket"),
        ("model: m\npad\nverify: false", "2", "key: value"),
        ("model: m\n  pad: true", "2", "indentation"),
        ("model:m.onnx", "1", "space after the colon"),
        ("model: *m", "1", "*m"),
        ("model: &m {path: *m}", "1", "*m"),
        ("model: {<<: 3}", "1", "merges mappings"),
        ("model: !!python/name:os.getcwd ''", "1", "not supported"),
        ("model: m\n\x08\x01", "2", "control character"),
    ],
)
def test_mistake(write, text, location, words):
    error = refusal(write(text))
    assert error.location == f"c.yaml:{location}"
    assert words in f"{error.message} {error.remedy}"
    assert not error.details


def test_other_mistakes_are_listed_too(write):
    error = refusal(write("model: m\npad: maybe\nverfy: false"))
    assert error.location == "c.yaml:3: verfy"
    assert error.details == ["Also, c.yaml:2: pad: Expected true or false, but got 'maybe'."]


def test_files_that_are_no_config(write):
    assert "no config file" in refusal("absent.yaml").message
    assert "cannot be read" in refusal(".").message
    assert "empty" in refusal(write("# nothing\n")).message
    assert "path or a mapping" in refusal(3).message
    assert "a build's report" in refusal(write('{"format": 1, "stages": {}}')).message


@pytest.mark.parametrize(
    ("key", "location"),
    [
        (("profiles", 0, "x"), "c.yaml:4: profiles[0].x"),
        (("profiles", 0, "x", "max"), "c.yaml:7: profiles[0].x.max"),
        (("model", "path"), "c.yaml:2: model.path"),
        (("verify", "atol"), "--set verify.atol=1"),
        ((), ""),
    ],
)
def test_a_later_error_is_located(write, key, location):
    text = "# note\nmodel: m\nprofiles:\n  x:0:\n    min: 1\n    opt: 1\n    max_shape: 2\n"
    loaded = config.load(write(text), ["verify.atol=1"])
    assert loaded.locate(ModelError("No.", key=key)).location == location


def doubling_aliases(form):
    lines = [f"x-{n}: &a{n} " + form.replace("*", f"*a{n - 1}") for n in range(1, 30)]
    return "\n".join(["x-0: &a0 {k: 1}", *lines, "model: m", "constants: {k: *a29}"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# padding\n" * 30_000, "256 KiB"),
        ("model: " + "[" * 100_000, "32 levels"),
        (doubling_aliases("[*, *]"), "100,000 values"),
        (doubling_aliases("{<<: [*, *]}"), "100,000 values"),
        (doubling_aliases("[[*]]"), "32 levels"),
    ],
    ids=["size", "nesting", "aliases", "merges", "nesting through aliases"],
)
def test_limits_hold_under_a_cap_on_memory_and_time(write, text, words):
    script = (
        "import resource as r\n"
        "r.setrlimit(r.RLIMIT_DATA, (200 << 20,) * 2); r.setrlimit(r.RLIMIT_CPU, (10, 10))\n"
        "from trtbuild import Error, config\n"
        f"try: config.load({write(text)!r})\n"
        "except Error as error: print(error)"
    )
    assert words in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
