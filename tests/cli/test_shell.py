"""What holds for every command: exit statuses, one JSON document, signals, pipes and a quick start."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from trtbuild import __version__, cli
from trtbuild.cli import output
from trtbuild.errors import CheckError, ConfigError, MachineError

HEAVY = {"numpy", "onnx", "onnxruntime", "tensorflow", "tensorrt", "tensorrt_rtx", "torch", "jinja2"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


def start(body, *arguments, **options):
    """The real entry point in a process of its own, with one more command, whose code is `body`."""
    script = (
        "import sys, time, typer\n"
        "from trtbuild import cli\n"
        "@cli.app.command()\n"
        "def probe(as_json: bool = typer.Option(False, '--json')):\n"
        f"    with cli.output.guarded(as_json): {body}\n"
        "cli.main()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, "probe", *arguments], **pipes | options)


def status_after(problem, first=lambda: None):
    output.begin_command()
    with pytest.raises(typer.Exit) as stop, output.guarded(as_json=True):
        first()
        raise problem
    return stop.value.exit_code


def test_help_and_version(capsys):
    assert cli.run(["--version"]) == 0
    assert capsys.readouterr().out == f"trtbuild {__version__}\n"
    assert cli.run([]) == 2
    overview = capsys.readouterr().out
    for command in cli.COMMANDS:
        assert f"\n  {command} " in overview
        assert cli.run([command, "--help"]) == 0
        assert f"Usage: trtbuild {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["biuld", "c.yaml"], "build"),
        (["build"], "Missing argument"),
        (["build", "c.yaml", "--untill", "verify"], "--until"),
        (["build", "c.yaml", "--until", "lunch"], "lunch"),
        (["build", "absent.yaml"], "absent.yaml"),
        (["inspect", "a", "b"], "extra argument"),
        (["build", "--onnx=m.onnx"], "trtbuild build model.onnx"),
        (["build", "m.onnx", "--int8"], "--set precision=int8"),
    ],
)
def test_bad_usage_gives_one_json_document(arguments, words, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli.run([*arguments, "--json"]) == 2
    printed = capsys.readouterr()
    document = json.loads(printed.out)
    assert (document["status"], document["error"]["exit_status"]) == ("failed", 2)
    assert words in printed.err


@pytest.mark.parametrize(
    ("problem", "status", "words"),
    [
        (CheckError("Too far.", "Loosen it."), 1, "error: Too far.\nLoosen it.\n"),
        (ConfigError("Name \x1b[2J\u202e[bold]x."), 2, "Name [2J[bold]x."),
        (MachineError("No GPU."), 3, "No GPU."),
        (OSError(errno.ENOSPC, "No space left on device", "out"), 3, "out: No space left"),
        (OSError(errno.ENOTDIR, "Not a directory", "out"), 2, "Check the path"),
        (MemoryError(), 3, "out of memory"),
        (ModuleNotFoundError("No module named 'onnx'", name="onnx"), 3, "cannot be imported"),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (ZeroDivisionError("oops"), 1, "bug in trtbuild"),
    ],
)
def test_failures(problem, status, words, capsys, monkeypatch):
    monkeypatch.delenv("TRTBUILD_DEBUG", raising=False)
    assert status_after(problem) == status
    printed = capsys.readouterr()
    assert json.loads(printed.out)["error"]["exit_status"] == status
    assert words in printed.err
    assert "Traceback" not in printed.err


def test_the_traceback_on_request(capsys, monkeypatch):
    monkeypatch.setenv("TRTBUILD_DEBUG", "1")
    status_after(ZeroDivisionError())
    assert "Traceback" in capsys.readouterr().err


def test_a_failed_build_prints_its_report(capsys):
    error = CheckError("Too far.")
    error.report = {"format": 1, "name": "east"}
    status_after(error)
    assert json.loads(capsys.readouterr().out) == error.report


def test_never_a_second_document(capsys):
    assert status_after(CheckError("Late."), first=lambda: output.print_json({"first": True})) == 1
    assert json.loads(capsys.readouterr().out) == {"first": True}


@posix_only
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signals_unwind(number, status):
    body = "print('ready', file=sys.stderr, flush=True); time.sleep(60)"
    # A job that a shell runs in the background inherits an ignored SIGINT.
    with start(body, "--json", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        assert process.stderr.readline() == "ready\n"
        process.send_signal(number)
        out, err = process.communicate(timeout=30)
    assert (process.returncode, err) == (status, "error: Interrupted.\n")
    assert json.loads(out)["status"] == "failed"


@posix_only
@pytest.mark.parametrize(
    "body", ["print('x')", "cli.output.print_json([1])", "cli.output.stdout().print('x')"]
)
def test_a_closed_pipe_is_quiet(body):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with start(body, stdout=write_end) as process:
        os.close(write_end)
        assert (process.stderr.read(), process.wait()) == ("", output.CLOSED_PIPE)


def test_any_name_prints_in_an_ascii_terminal():
    with start(
        "cli.output.stdout().print('caf\\xe9')", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    ) as process:
        assert process.communicate() == ("caf\\xe9\n", "")


@pytest.mark.parametrize(
    ("arguments", "status", "unneeded"),
    [(["--help"], 0, {"rich", "ruamel"}), (["build", "c.yaml"], 2, set())],
)
def test_help_and_config_errors_import_nothing_heavy(arguments, status, unneeded, tmp_path):
    (tmp_path / "c.yaml").write_text("model: m.onnx\nprofiles: {x: {min: 9, opt: 1, max: 1}}")
    command = [sys.executable, "-X", "importtime", "-m", "trtbuild", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "typer" in imported
    assert not imported & (HEAVY | unneeded)


@pytest.mark.parametrize("module", ["typer", "pydantic", "numpy"])
def test_ctrl_c_during_an_import_ends_quietly(tmp_path, module):
    """The import turns it into another error, as extension modules do."""
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for a background job
class Interrupting:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError(name=name) from None
sys.meta_path.insert(0, Interrupting())
from trtbuild.__main__ import main
main()"""
    model = Path(__file__).parents[1] / "data" / "corpus" / "maxpool-dilated.onnx"
    command = [sys.executable, "-c", script, "build", model, "-o", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (130, "error: Interrupted.")
    assert "Traceback" not in done.stderr
