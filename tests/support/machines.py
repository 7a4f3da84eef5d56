"""Fixtures for machines with a GPU: simulated ones, and the real one for tests marked `gpu`.

Only the outermost edge is replaced: the driver's library, the CUDA bindings and the TensorRT module. The
builder's child runs in this process, where the doubles are.
"""

import importlib.util
import pickle
import shutil
import subprocess
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

import trtbuild
from tests.support.models import save
from tests.support.simulated import bindings, runtime
from tests.support.simulated.gpu import DriverLibrary, Gpu
from trtbuild import device, engine
from trtbuild.config.engine import EngineSection
from trtbuild.device import survey
from trtbuild.engine import library, worker

SIMULATED = [
    ("8.6", "pycuda"),
    ("10.16", "cuda-bindings"),
    ("11.4", "pycuda"),
    ("rtx-1.7", "cuda-bindings"),
]
QUICK = {"duration": "20ms", "warm_up": "5ms"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not device.gpus():
        pytest.skip(f"needs a GPU: {device.absence()}")


def _install(monkeypatch, name, origin=None, module=None, **members):
    module = module or ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None, origin=origin), __path__=[])
    monkeypatch.setitem(sys.modules, name, module)


def _start_here(self, work, *arguments):
    def result(timeout=None, log=None):
        copied = pickle.loads(pickle.dumps(arguments))
        return pickle.loads(pickle.dumps(worker._with_library(self, work, copied)))

    return SimpleNamespace(result=result)


def _forget():
    survey._survey.cache_clear()
    library._library.cache_clear()


@pytest.fixture
def see_gpus(monkeypatch):
    """Call it with the GPUs that the driver is to report; with None, there is no driver."""

    def see(gpus, init_status=0):
        def load():
            if gpus is None:
                raise OSError("no such library")
            return DriverLibrary(gpus, init_status)

        here = SimpleNamespace(Role=survey.child.Role, call=lambda role, work, _: work(), release=id)
        monkeypatch.setattr(survey, "child", here)
        monkeypatch.setattr(survey, "driver_library", load)
        survey._survey.cache_clear()

    yield see
    survey._survey.cache_clear()


@pytest.fixture
def simulate(monkeypatch, tmp_path_factory, see_gpus):
    """Call it to become a machine with that TensorRT and those bindings. A leak fails the test."""
    from cuda.bindings import driver as real_driver

    made = []
    find_spec = importlib.util.find_spec

    def become(release="10.16", cuda="cuda-bindings", **facts):
        gpu = Gpu(**facts)
        made.append(gpu)
        trt = runtime.module(release, gpu)
        source = tmp_path_factory.mktemp("site") / "__init__.py"
        source.write_text(f'__version__ = "{trt.__version__}"\n')
        _install(monkeypatch, trt.__name__, str(source), trt)
        _install(monkeypatch, "cuda.bindings", driver=bindings.cuda_bindings(gpu, real_driver))
        _install(monkeypatch, "pycuda", driver=bindings.pycuda_driver(gpu))
        monkeypatch.setitem(sys.modules, "pycuda.driver", sys.modules["pycuda"].driver)
        if cuda == "pycuda":
            monkeypatch.setitem(sys.modules, "cuda.bindings", None)
        absent = {"tensorrt", "tensorrt_rtx"} - {trt.__name__}
        monkeypatch.setattr(
            importlib.util,
            "find_spec",
            lambda name, *rest: None if name in absent else find_spec(name, *rest),
        )
        monkeypatch.setattr(worker.Worker, "start", _start_here)
        monkeypatch.setattr(worker.Worker, "warm_up", lambda self: None)
        see_gpus([gpu])
        _forget()
        return SimpleNamespace(gpu=gpu, trt=trt, cuda=cuda, is_rtx=release.startswith("rtx"))

    yield become
    _forget()
    assert not any(gpu.leaks() for gpu in made), [gpu.leaks() for gpu in made]


@pytest.fixture(
    params=[*SIMULATED, pytest.param(None, marks=pytest.mark.gpu)], ids=lambda p: "+".join(p or ["gpu"])
)
def machine(request):
    """Each simulated machine in turn, and then this one, on which `gpu` and `trt` are None."""
    if request.param:
        return request.getfixturevalue("simulate")(*request.param)
    try:
        backend = engine.select(EngineSection(), must_build=True)
    except trtbuild.Error as error:
        pytest.skip(f"needs a TensorRT that builds for this GPU: {error.message}")
    return SimpleNamespace(gpu=None, trt=None, is_rtx=backend.target.builds_without_gpu)


@pytest.fixture
def driver(tmp_path):
    """Call it with a CUDA release, as in 12020, for the environment of a process that finds such a driver."""

    def compiled(version):
        if not (sys.platform == "linux" and shutil.which("cc")):
            pytest.skip("needs a C compiler, on Linux")
        library = tmp_path / f"driver-{version}/libcuda.so.1"
        library.parent.mkdir()
        source = Path(__file__).parent / "simulated/libcuda.c"
        flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-DVERSION={version}"]
        subprocess.run(["cc", *flags, "-o", library, source, "-ldl"], check=True)
        return {"LD_LIBRARY_PATH": str(library.parent)}

    return compiled


@pytest.fixture
def built(tmp_path_factory):
    """Call it with a graph in ONNX's text syntax and config keys, for the result of a whole build."""

    def build(text, *, weights=None, **config):
        folder = tmp_path_factory.mktemp("built")
        source = save(folder, text, **(weights or {}))
        defaults = {"model": str(source), "benchmark": False}
        return trtbuild.build(defaults | config, out=folder / "out", cache=False)

    return build
