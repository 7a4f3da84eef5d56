"""The images, built and run by buildah. No registry is asked: a Debian made here stands in for every base."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import models

ROOT = Path(__file__).parents[1]
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# Both tools mount and signal as root. In namespaces of their own, neither can reach the rest of the machine.
CONTAINED = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "setsid", "--wait"]
pytestmark = [pytest.mark.slow, pytest.mark.image]


def run(*command):
    env = os.environ | {"BUILDAH_ISOLATION": "chroot"}
    arguments = [*CONTAINED, *map(str, command)]
    done = subprocess.run(arguments, env=env, capture_output=True, text=True, start_new_session=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """With a store of its own, which holds the stand-in under each name that the Dockerfiles ask for."""
    if not (shutil.which("buildah") and shutil.which("mmdebstrap") and os.geteuid() == 0):
        pytest.fail("This needs root, and Debian's buildah and mmdebstrap.", pytrace=False)
    home = tmp_path_factory.mktemp("images")

    def call(*arguments):
        store = ["--storage-driver", "vfs", "--root", home / "store", "--runroot", home / "run"]
        return run("buildah", *store, *arguments)

    packages = "--include=ca-certificates,python3,python3-venv"
    run("mmdebstrap", "--variant=minbase", "--skip=chroot/mount", packages, "bookworm", home / "debian.tar")
    base = call("from", "scratch")
    call("add", base, home / "debian.tar", "/")
    call("copy", base, CERTIFICATES, "/etc/host-certificates.crt")  # a mirror may have its own authority
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
    call("config", "--env", "PIP_CERT=/etc/host-certificates.crt", "--env", path, base)
    call("commit", "--rm", base, "stand-in")
    call("tag", "stand-in", *(f"stand-in:cuda-{kind}-ubuntu24.04" for kind in ("devel", "runtime")))
    yield call
    call("rm", "--all")
    call("rmi", "--all", "--force")
    shutil.rmtree(home)


@pytest.mark.parametrize(
    ("flavor", "cuda", "bases"),
    [
        ("slim", 13, ["BASE=localhost/stand-in"]),
        ("cuda", 12, ["BASE_12=localhost/stand-in:cuda", "BASE_13=localhost/stand-in:cuda"]),
    ],
    ids=["slim", "cuda-12"],
)
def test_an_image_builds_an_engine_for_any_user(buildah, tmp_path, flavor, cuda, bases):
    arguments = [f"--build-arg={each}" for each in (*bases, f"CUDA={cuda}", "EXTRAS=")]
    recipe = ROOT / f"docker/{flavor}.Dockerfile"
    buildah("build", "--pull-never", "--file", recipe, "--tag", flavor, *arguments, ROOT)
    container = buildah("from", "--pull-never", f"localhost/{flavor}")
    tmp_path.chmod(0o777)
    models.save(tmp_path, "g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }")

    def inside(*command):
        return buildah(
            "run", "--user", "4321:4321", "--volume", f"{tmp_path}:/work", container, "--", *command
        )

    build = ["trtbuild", "build", "source.onnx", "--shapes=x:2x4", "-o", "out", "--json"]
    stages = json.loads(inside(*build))["stages"]
    assert (stages["verify"]["status"], stages["engine"]["status"]) == ("ok", "ok")
    assert (tmp_path / "out/model.engine").stat().st_uid == 4321
    findings = json.loads(inside("trtbuild", "doctor", "--json"))
    assert findings["built_for_cuda"]["tensorrt-rtx"] == cuda
    assert findings["versions"]["cuda-bindings"].startswith(f"{cuda}.")
    assert inside("git", "lfs", "version").startswith("git-lfs/")
    if flavor == "cuda":
        assert inside("printenv", "NVIDIA_REQUIRE_CUDA") == f"cuda>={cuda}.0"
