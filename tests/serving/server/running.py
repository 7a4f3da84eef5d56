"""Install NVIDIA's tritonserver under build/, and run it on the loopback address."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
PYTHON = "{}.{}".format(*sys.version_info)
HOME = HERE.parents[2] / "build" / f"triton-{PYTHON}"
SERVER = HOME / f"lib/python{PYTHON}/site-packages/pytriton/tritonserver"
_START_SECONDS = 60


class RefusedError(Exception):
    pass


def install():
    wanted, installed = HERE / "requirements.txt", HOME / "requirements.txt"
    HOME.parent.mkdir(exist_ok=True)
    with FileLock(f"{HOME}.lock"):
        if installed.is_file() and installed.read_text() == wanted.read_text():
            return
        subprocess.run([sys.executable, "-m", "venv", "--clear", HOME], check=True)
        pip = [HOME / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "-r", wanted], check=True, env=_without("PIP_CONSTRAINT", "PYTHONPATH"))
        stub = SERVER / "python_backend_stubs" / PYTHON / "triton_python_backend_stub"
        Path(shutil.copy(stub, SERVER / "backends/python")).chmod(0o755)
        shutil.copyfile(wanted, installed)


def _without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}


class Server:
    def __init__(self, folder, client):
        self.repository, self.plans, self.log = folder / "repository", folder / "plans", folder / "log"
        self._client = client

    def ask(self, method, *arguments):
        """Call a method of tritonclient's HTTP client, or `infer` of client.py."""
        pickle.dump((method, arguments), self._client.stdin, protocol=4)
        self._client.stdin.flush()
        reply, error = pickle.load(self._client.stdout)
        if error:
            raise RefusedError(error)
        return reply

    def wait_until(self, method, *arguments):
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with suppress(RefusedError):
                if self.ask(method, *arguments):
                    return
            time.sleep(0.1)
        raise TimeoutError(self.log.read_text(errors="replace")[-4000:])


@contextmanager
def _process(command, **options):
    """With whatever it starts in turn."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()  # the server then frees its shared memory
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serve(folder, *options):
    for name in ("repository", "plans", "backends/onnxruntime", "backends/tensorrt"):
        (folder / name).mkdir(parents=True)
    # Where a backend's folder has no library, Triton runs its model.py. So no config names the stand-in.
    for name in ("onnxruntime", "tensorrt"):
        shutil.copyfile(HERE / "backend.py", folder / "backends" / name / "model.py")
    (folder / "backends/python").symlink_to(SERVER / "backends/python")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        SERVER / "bin/tritonserver",
        f"--model-repository={folder / 'repository'}",
        f"--backend-directory={folder / 'backends'}",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
        *(f"--allow-{service}=false" for service in ("grpc", "metrics", "sagemaker", "vertex-ai")),
        *options,
    ]
    environment = _without("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE") | {
        "CUDA_VISIBLE_DEVICES": "",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "PATH": f"{HOME / 'bin'}:{os.defpath}",  # the Python backend takes the packages of this python3
        "STAND_IN_PLANS": str(folder / "plans"),
    }
    client = [HOME / "bin/python", "-I", HERE / "client.py", f"127.0.0.1:{port}"]
    with (
        (folder / "log").open("wb") as log,
        _process(command, env=environment, stdout=log, stderr=log),
        _process(client, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        server = Server(folder, process)
        server.wait_until("is_server_ready")
        yield server
