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
import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import models

ROOT = Path(__file__).parents[1]
DECLARED = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["metadata"]["hooks"]["custom"]
REQUIRED = [
    Requirement(each)
    for group in (DECLARED["dependencies"], *DECLARED["optional-dependencies"].values())
    for each in group
]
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
        "TRTBUILD_CUDA",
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


@pytest.mark.parametrize("python", ["3.10", "3.11"])
def test_every_requirement_is_pinned_within_its_range(python):
    def applies(requirement):
        return not requirement.marker or requirement.marker.evaluate({"python_version": python})

    lines = re.findall(r"^\w.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pins = filter(applies, map(Requirement, lines))
    pinned = {canonicalize_name(pin.name): str(pin.specifier).lstrip("<=") for pin in pins}
    for requirement in filter(applies, REQUIRED):
        assert (
            requirement.name == "trtbuild"
            or pinned[canonicalize_name(requirement.name)] in requirement.specifier
        )


def test_every_library_that_is_imported_is_declared():
    declared = {re.sub(r"-cu\d+$", "", canonicalize_name(each.name)) for each in REQUIRED}
    source = "\n".join(path.read_text() for path in (ROOT / "trtbuild").rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from (?=\S+ import )|import )(\w+)", source, re.MULTILINE))
    makers = metadata.packages_distributions() | {
        "pydantic_core": ["pydantic"],
        "tensorrt_rtx": ["tensorrt-rtx"],
    }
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


def fake_distribution(packages, name, version, module):
    (packages / module).mkdir(parents=True)
    (packages / module / "__init__.py").write_text(f'__version__ = "{version}"\n')
    record = packages / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


@pytest.fixture
def environment(tmp_path):
    """An empty one, and its site-packages."""
    venv.create(home := tmp_path / "environment", symlinks=True)
    return home / "bin/python", Path(sysconfig.get_path("purelib", vars={"base": home}))


def required_by(python, **variables):
    """The names that a wheel built for `python` requires. As under pip, hatchling comes by PYTHONPATH."""
    code = "import hatchling.build as b, sys, tempfile; d = tempfile.mkdtemp(dir=sys.prefix);"
    code += "print(open(f'{d}/{b.prepare_metadata_for_build_wheel(d)}/METADATA').read())"
    said = run(python, "-c", code, cwd=ROOT, PYTHONPATH=sysconfig.get_path("purelib"), **variables)
    return set(re.findall(r"^Requires-Dist: ([\w-]+)", said, re.MULTILINE))


def test_the_requirements_follow_the_driver(environment, driver):
    python, _ = environment
    for variables, cuda in [
        (driver(13000), 13),
        (old := driver(12020), 12),
        (old | {"TRTBUILD_CUDA": "13"}, 13),
        ({"TRTBUILD_CUDA": "12"}, 12),
    ]:
        names = required_by(python, **variables)
        assert {name for name in names if "tensorrt" in name} == {
            f"tensorrt-rtx-cu{cuda}",
            f"tensorrt-cu{cuda}",
        }
        assert {"onnxruntime", "cuda-bindings"} <= names


def test_a_library_that_the_user_has_a_build_of_is_not_required(environment):
    python, packages = environment
    usual = required_by(python, TRTBUILD_CUDA="13")
    assert usual - required_by(python, TRTBUILD_CUDA="13", TRTBUILD_KEEP="onnxruntime") == {"onnxruntime"}
    fake_distribution(packages, "onnxruntime-gpu", "1.20.0", "onnxruntime")
    fake_distribution(packages, "tensorrt", "8.6.1", "tensorrt")
    fake_distribution(packages, "cuda-python", "12.6.2", "cuda/bindings")
    fake_distribution(packages, "tensorrt_rtx_cu13", "1.6", "tensorrt_rtx")  # ours, and so upgraded
    assert usual - required_by(python, TRTBUILD_CUDA="13") == {
        "onnxruntime",
        "tensorrt-cu13",
        "cuda-bindings",
    }


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.10", "3.12"])  # of JetPack 6 and 7
def test_the_dependencies_have_wheels_for_aarch64(python, tmp_path):
    (tmp_path / "wanted.txt").write_text("\n".join(DECLARED["dependencies"]))
    target = ["--python-platform", "aarch64-manylinux_2_35", "--python-version", python, "--no-build"]
    resolve = [sys.executable, "-m", "uv", "pip", "compile", "wanted.txt", "-c", ROOT / "constraints.txt"]
    resolved = run(*resolve, *target, cwd=tmp_path)
    assert {"onnx", "onnxruntime", "cuda-bindings"} <= set(re.findall(r"^([\w-]+)==", resolved, re.MULTILINE))


def test_make_lends_the_machines_tensorrt_and_nothing_else(checkout, environment):
    system, packages = environment
    fake_distribution(packages, "tensorrt", "10.3.0", "tensorrt")
    fake_distribution(packages, "onnxruntime-gpu", "1.17.0", "onnxruntime")
    venv.create(checkout / ".venv", symlinks=True)
    (checkout / ".venv/bin/pip").touch()
    run("make", "install", f"PYTHON={system}", "INSTALL=true", cwd=checkout)
    code = "import importlib.util as u, tensorrt; print(tensorrt.__version__, u.find_spec('onnxruntime'))"
    assert run(checkout / ".venv/bin/python", "-c", code, cwd=checkout).split() == ["10.3.0", "None"]
    assert not any(name.startswith("tensorrt-cu") for name in required_by(checkout / ".venv/bin/python"))


def test_make_engine_needs_a_config(checkout):
    assert "CONFIG=east.yaml" in run("make", "engine", cwd=checkout, status=2)
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(
    ("gpus", "tag", "more"),
    [
        ("GPU 0: Some card, CUDA Version: 13.1", "cuda", ""),
        ("GPU 0: Some card, CUDA Version: 12.2", "cuda-cu12", "--build-arg|CUDA=12|"),
        ("No devices were found", "slim", ""),
    ],
)
def test_docker_engine(gpus, tag, more, checkout, tmp_path):
    """Against a stand-in for docker: this checks the commands, not the images."""
    log = recorder(tmp_path / "bin/docker", 'echo "got $CONFIG, $OUT, $ARGS"')
    recorder(tmp_path / "bin/nvidia-smi", f"echo '{gpus}'")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    said = run("make", "docker-engine", "CONFIG=a b.yaml", "OUT=o", "ARGS=--fp16", cwd=checkout, PATH=path)
    build, container = log.read_text().splitlines()
    flavor = tag.partition("-")[0]
    assert build == f"build|--file|docker/{flavor}.Dockerfile|--tag|trtbuild:{tag}|{more}.|"
    assert ("--gpus|all|" in container) == (flavor == "cuda")
    assert f"--user|{os.getuid()}:{os.getgid()}|--volume|{checkout}:{checkout}|" in container
    assert container.endswith(f"--env|CONFIG|--env|OUT|--env|ARGS|trtbuild:{tag}|make|engine|")
    assert "got a b.yaml, o, --fp16" in said


@pytest.mark.parametrize("flavor", ["cuda", "slim"])
def test_the_images_copy_only_what_the_context_holds(flavor):
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(
        r"^COPY (?!--from)(.*) \S+$", (ROOT / f"docker/{flavor}.Dockerfile").read_text(), re.M
    )
    assert set(" ".join(copies).split()) == set(allowed)
    assert all((ROOT / name).exists() for name in allowed)
