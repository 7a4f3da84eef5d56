"""Installing trtbuild, and the Makefile and images that do it for a user."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
import tomllib
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import models

ROOT = Path(__file__).parents[1]
RELU = "g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }"
pytestmark = pytest.mark.skipif(
    not (shutil.which("make") and shutil.which("git") and os.name == "posix"), reason="needs make and git"
)


def run(*command, cwd, status=0, **variables):
    inherited = (
        "MAKE",
        "MFLAGS",
        "GIT_",
        "PYTHONPATH",
        "CONFIG",
        "CONSTRAINTS",
        "VENV",
        "OUT",
        "ARGS",
        "EXTRAS",
        "TRTBUILD_PREINSTALLED",
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith(inherited)} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def checkout(tmp_path):
    """A copy of the project, so that no test can touch its .venv."""
    copy = tmp_path / "a checkout"
    for folder in ("trtbuild", "scripts", "examples", "configs"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "constraints.txt", "README.md", "Makefile", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def recorder(path, then=""):
    """A program that adds its arguments to a log, one call a line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    log = path.with_suffix(".log")
    path.write_text(f"#!/bin/sh\n(printf '%s|' \"$@\"; echo) >>'{log}'\n{then}\n")
    path.chmod(0o755)
    return log


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installs_outside_the_checkout_and_builds_an_engine(origin, checkout, tmp_path):
    """The dependencies are borrowed from this environment; .ci/run installs them afresh."""
    pytest.importorskip("hatchling")
    home = tmp_path / "elsewhere"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [home / "bin/python", "-m", "pip", "--quiet", "--no-cache-dir"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        run(*pip, "wheel", *offline, checkout, cwd=home)
        (source,) = home.glob("trtbuild-*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        for verb in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run(*git, *verb, cwd=checkout)
        source = f"git+{checkout.as_uri()}"
    run(*pip, "install", *offline, "--ignore-installed", source, cwd=home)
    shutil.rmtree(checkout)

    def files(package):
        return {p.relative_to(package) for p in package.rglob("*.*") if "__pycache__" not in p.parts}

    assert files(packages / "trtbuild") == files(ROOT / "trtbuild")
    assert str(packages) in run(home / "bin/python", "-c", "import trtbuild; print(trtbuild)", cwd=home)
    model = models.save(home, RELU)
    run(home / "bin/trtbuild", "build", model, "--shapes=x:2x4", "--until=engine", "-o", "out", cwd=home)
    assert json.loads((home / "out/report.json").read_text())["stages"]["engine"]["status"] == "ok"
    assert (home / "out/model.engine").stat().st_size > 0


def test_every_requirement_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pinned = {canonicalize_name(name): version for name, version in pins}
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            assert pinned[canonicalize_name(requirement.name)] in requirement.specifier


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = (project["dependencies"], *project["optional-dependencies"].values())
    declared = {canonicalize_name(Requirement(each).name) for group in groups for each in group}
    source = "\n".join(path.read_text() for path in (ROOT / "trtbuild").rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from (?=\S+ import )|import )(\w+)", source, re.MULTILINE))
    makers = metadata.packages_distributions() | {"pydantic_core": ["pydantic"]}  # which pins it
    for module in imported - {"trtbuild", *sys.stdlib_module_names}:
        assert declared.intersection(map(canonicalize_name, makers.get(module, [module]))), module


def test_make_engine_in_the_container_installs_nothing(checkout):
    models.save(checkout / "configs", RELU)
    (checkout / "configs/my model.yaml").write_text("model: source.onnx\nprofiles: {x: 2x4}")
    make = ["make", "engine", f"PYTHON={sys.executable}", "CONFIG=my model.yaml", "OUT=it's out"]
    run(*make, "ARGS=--until engine --set 'verify=false'", cwd=checkout, TRTBUILD_PREINSTALLED="1")
    stages = json.loads((checkout / "it's out/report.json").read_text())["stages"]
    assert (stages["verify"]["status"], stages["engine"]["status"]) == ("skipped", "ok")
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(
    ("arguments", "installs", "generates"),
    [
        (["CONFIG=east.yaml"], [".", ".[tf]"], True),
        (["CONFIG=mnist.yaml"], [".", ".[tf]"], True),
        (["CONFIG=east.yaml", "ARGS=--set model.path=source.onnx"], ["."], False),
        (["CONFIG=source.onnx", "EXTRAS=tensorrt"], [".", ".[tensorrt]"], False),
    ],
)
def test_make_engine_installs_what_the_model_needs_once(arguments, installs, generates, checkout):
    models.save(checkout, RELU)
    only_the_choice_is_real = f'case $1 in scripts/*) exec "{sys.executable}" "$@";; esac'
    log = recorder(checkout / ".venv/bin/python", only_the_choice_is_real)
    (checkout / ".venv/bin/pip").touch()
    for _ in range(2):
        run("make", "engine", *arguments, cwd=checkout)
    assert re.findall(r"--constraint\|constraints.txt\|--editable\|(.*)\|", log.read_text()) == installs
    assert log.read_text().count("-m|trtbuild|build|") == 2
    assert ("examples/generate.py" in log.read_text()) == generates


def test_make_engine_needs_a_config(checkout):
    assert "CONFIG=east.yaml" in run("make", "engine", cwd=checkout, status=2)
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(
    ("gpus", "flavor"), [("GPU 0: Some card", "cuda"), ("No devices were found", "slim")]
)
def test_docker_engine(gpus, flavor, checkout, tmp_path):
    """Against a stand-in for docker: this checks the commands, not the images."""
    log = recorder(tmp_path / "bin/docker", 'echo "got $CONFIG, $OUT, $ARGS"')
    recorder(tmp_path / "bin/nvidia-smi", f"echo '{gpus}'")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    said = run("make", "docker-engine", "CONFIG=a b.yaml", "OUT=o", "ARGS=--fp16", cwd=checkout, PATH=path)
    build, container = log.read_text().splitlines()
    assert build == f"build|--file|docker/{flavor}.Dockerfile|--tag|trtbuild:{flavor}|.|"
    assert ("--gpus|all|" in container) == (flavor == "cuda")
    assert f"--user|{os.getuid()}:{os.getgid()}|--volume|{checkout}:{checkout}|" in container
    assert container.endswith(f"--env|CONFIG|--env|OUT|--env|ARGS|trtbuild:{flavor}|make|engine|")
    assert "got a b.yaml, o, --fp16" in said


@pytest.mark.parametrize("flavor", ["cuda", "slim"])
def test_the_images_copy_only_what_the_context_holds(flavor):
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(
        r"^COPY (?!--from)(.*) \S+$", (ROOT / f"docker/{flavor}.Dockerfile").read_text(), re.M
    )
    assert set(" ".join(copies).split()) == set(allowed)
    assert all((ROOT / name).exists() for name in allowed)
