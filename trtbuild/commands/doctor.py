"""What this machine has, and so what a build here will do and skip: `trtbuild doctor`."""

import platform
from dataclasses import asdict

from rich.console import Group, RenderableType

from trtbuild import cache, child, device, engine, text
from trtbuild.config.engine import EngineSection
from trtbuild.engine import cuda_builds, installed
from trtbuild.engine.cuda_builds import Misfit
from trtbuild.engine.library import Library
from trtbuild.errors import Error, missing_extra
from trtbuild.outcome import Json
from trtbuild.report.terminal import STYLES, labelled, line
from trtbuild.target import TITLES
from trtbuild.version import __version__, installed_version

# Each feature, the modules that it needs, and the extra that installs them.
_FEATURES = {
    "ONNX": (("onnx", "onnx_graphsurgeon", "onnxruntime", "polygraphy"), ""),
    "TensorFlow": (("tensorflow", "tf2onnx"), "tf"),
    "Keras": (("tensorflow", "tf2onnx", "keras", "tf_keras"), "tf"),
    "PyTorch": (("torch", "onnxscript"), "torch"),
}
_CUDA = ("cuda-bindings", "pycuda")
_NO_CACHE = " cannot be written to, so nothing is cached. Set TRTBUILD_CACHE_DIR."
_START_SECONDS = 120
_BUILDS = ("", "-cpu", "-gpu")  # one module may come from any of these distributions


def examine() -> Json:
    """Reads package metadata and asks the driver. Only the builder is started, in a child."""
    names = [*dict.fromkeys(name for needs, _ in _FEATURES.values() for name in needs), *_CUDA]
    versions = {name: _version(name) for name in names} | {name: installed.release(name) for name in TITLES}
    gpus = [{"name": gpu.name, "capability": gpu.level, "memory": gpu.memory} for gpu in device.gpus()]
    builder, driver = _builder(), device.driver_release()
    misfits = [*map(cuda_builds.of_builder, TITLES), cuda_builds.of_bindings(), _overwritten_runtime()]
    return {
        "trtbuild": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "gpus": gpus,
        "no_gpu": device.absence() or None,
        "driver_cuda": driver and f"{driver[0]}.{driver[1]}",
        "versions": versions,
        "built_for_cuda": {name: cuda_builds.cuda_of(name) for name in TITLES},
        "misfits": [asdict(misfit) for misfit in misfits if misfit],
        "cache": str(cache.root()),
        "cache_usable": cache.usable() is not None,
        "engine": builder,
        "benchmark": _benchmark(builder, versions),
    }


def summary(findings: Json) -> RenderableType:
    versions, builder, benchmark = findings["versions"], findings["engine"], findings["benchmark"]
    if not builder["ready"]:
        state, headline = "failed", "This machine can prepare and verify a graph, but cannot build an engine"
    elif not benchmark["ready"]:
        state, headline = "open", "This machine can build and verify, but cannot run an engine"
    else:
        state, headline = "passed", "This machine can build, run and time an engine"
    gpus = [
        f"{g['name']}, compute capability {g['capability']}, {text.size(g['memory'])}"
        for g in findings["gpus"]
    ]
    entries = [
        ("Engine", [builder["detail"]]),
        ("Benchmark", [benchmark["detail"]]),
        ("GPU", gpus or [f"none: {findings['no_gpu']}"]),
        ("Driver", [f"for CUDA {findings['driver_cuda']}"] if findings["driver_cuda"] else []),
        ("Builders", [", ".join(_builder_release(name, findings) for name in TITLES)]),
        ("CUDA access", [", ".join(f"{name} {versions[name] or 'not installed'}" for name in _CUDA)]),
        *((title, [_feature(needs, extra, versions)]) for title, (needs, extra) in _FEATURES.items()),
        ("Cache", [findings["cache"] + ("" if findings["cache_usable"] else _NO_CACHE)]),
        ("trtbuild", ["{trtbuild} on Python {python}, {platform}".format(**findings)]),
    ]
    entries += [
        ("Warning", [f"{each['fault'][0].upper()}{each['fault'][1:]}.", each["remedy"]])
        for each in findings["misfits"]
    ]
    return Group(line(headline, f"bold {STYLES[state]}"), labelled(entries))


def _builder_release(name: str, findings: Json) -> str:
    cuda = findings["built_for_cuda"][name]
    return f"{TITLES[name]} {findings['versions'][name] or 'not installed'}" + (
        f" for CUDA {cuda}" if cuda else ""
    )


def _overwritten_runtime() -> Misfit | None:
    if not (installed_version("onnxruntime") and (release := installed_version("onnxruntime-gpu"))):
        return None
    return Misfit(
        "onnxruntime and onnxruntime-gpu are both installed, and one has overwritten the other's files",
        f"Run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu=={release}",
    )


def _version(name: str) -> str | None:
    return installed_version(*(name + build for build in _BUILDS))


def _builder() -> Json:
    try:
        backend = engine.select(EngineSection(), must_build=True)
        with child.scope():
            backend.worker.call(_start, timeout=_START_SECONDS)
    except Error as error:
        return {"ready": False, "detail": " ".join([error.message, *error.details, error.remedy]).strip()}
    serves = (
        "for RTX cards, not for data-centre cards or Triton"
        if not backend.target.loads_in_triton
        else f"for {backend.gpu}"
    )
    return {"ready": True, "backend": backend.name, "detail": f"built by {backend.title}, {serves}"}


def _start(library: Library) -> None:
    """Installed is not enough: a builder whose libraries are missing fails only when it starts."""
    library.new_network()


def _benchmark(builder: Json, versions: Json) -> Json:
    if not device.gpus():
        detail = "skipped, engine not run: there is no GPU. ONNX Runtime gives a CPU baseline instead"
    elif not any(versions[name] for name in _CUDA):
        detail = "cannot run an engine: install cuda-bindings or pycuda"
    elif not builder["ready"]:
        detail = "no engine to run"
    elif misfit := cuda_builds.of_builder(builder["backend"]):
        detail = f"skipped, engine not run: {misfit.fault}"
    else:
        return {"ready": True, "detail": f"checks and times the engine on {device.gpus()[0].name}"}
    return {"ready": False, "detail": detail}


def _feature(needs: tuple[str, ...], extra: str, versions: Json) -> str:
    if missing := [name for name in needs if not versions[name]]:
        remedy = missing_extra("", extra).remedy if extra else "Install trtbuild again."
        return f"not installed: {', '.join(missing)}. {remedy}"
    return ", ".join(f"{name} {versions[name]}" for name in needs)
