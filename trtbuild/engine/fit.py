"""Which runtime and which GPUs load an engine, and whether this machine is among them."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trtbuild import device, folder, records
from trtbuild.engine import cuda_builds, installed
from trtbuild.engine.build.settings import Settings
from trtbuild.errors import ConfigError
from trtbuild.target import AMPERE, TITLES, Target, is_release, version_of

if TYPE_CHECKING:
    from trtbuild.engine.backend import Backend

_CARDS = {"7.5": "RTX 20", "8.6": "RTX 30", "8.9": "RTX 40", "12.0": "RTX 50"}


def describe(backend: Backend, settings: Settings) -> records.Fit:
    any_later = settings.hardware_compatibility == "ampere_plus"
    if backend.target.builds_without_gpu:
        levels = list(settings.target_gpus or Target.usual_gpus)
        cards = ", ".join(_CARDS[level] for level in levels if level in _CARDS)
        runtime = f"Loads in {backend.title} only: not in classic TensorRT, and not in Triton."
        gpus = f"Runs on compute capability {', '.join(levels)}{f' ({cards} series)' if cards else ''}."
    else:
        assert backend.gpu
        levels = [backend.gpu.level]
        later = _later(backend.target.version[0]) if settings.version_compatible else " only"
        runtime = f"Loads in {backend.title}{later}, and in a Triton built with it; not in TensorRT-RTX."
        gpus = {
            "none": f"Runs on the GPU model that built it: {backend.gpu}.",
            "same_compute_capability": f"Runs on any GPU of compute capability {backend.gpu.level}.",
            "ampere_plus": "Runs on any GPU of compute capability 8.0 (Ampere) or later.",
        }[settings.hardware_compatibility]
        if settings.dla_core is not None:
            rest = ", and on the GPU where the DLA cannot" if settings.gpu_fallback else ""
            gpus = f"Runs on DLA core {settings.dla_core}{rest}, of the model that built it: {backend.gpu}."
    requires: records.Requirements = {
        "backend": cast(records.Builder, backend.name),
        "version": backend.release or "",
        "later_versions": settings.version_compatible,
        "capabilities": levels,
        "ampere_plus": any_later,
        "platform": None if backend.target.compiles_on_load else _platform(),
    }
    return {"runtime": runtime, "gpus": gpus, "requires": requires}


def _later(major: int) -> str:
    successor = f" or {Target.successors[major]}.x" if major in Target.successors else ""
    return f" or a later {major}.x{successor} that allows host code"


def _platform() -> str:
    return f"{platform.system()} {platform.machine()}"


def read_built(directory: Path) -> folder.Build:
    """The build in `directory`, which must have got as far as an engine."""
    if directory.is_file():
        beside = folder.holds_build(directory.parent)
        raise ConfigError(
            f"{directory} is a file, not a build's folder.",
            f"Give {directory.parent}." if beside else "Give a folder that `trtbuild build` wrote.",
        )
    build = folder.read(directory)
    if build.report.get("status") == "failed":
        raise ConfigError(
            f"{directory} holds a failed run, and no engine.", "Mend what its report names, and build again."
        )
    if build.engine is None:
        raise ConfigError(
            f"{directory} holds no engine.", f"Finish the build with: trtbuild build {directory}"
        )
    return build


def compatibility(report: records.Report) -> str | None:
    """Why this machine cannot load the engine that `report` describes, as a phrase; None if it can."""
    if (built := records.found(report, records.Engine)) is None:
        return "the build holds no engine"
    return _runtime_misfit(built["requires"]) or _gpu_misfit(built["requires"])


def _runtime_misfit(requires: records.Requirements) -> str | None:
    name, built = requires["backend"], requires["version"]
    needed = f"it needs {TITLES[name]} {built}"
    present = installed.release(name)
    if present is None:
        return f"{needed}, which is not installed"
    have, want = version_of(present), version_of(built)
    is_later = have > want and have[0] in (want[0], Target.successors.get(want[0]))
    if not is_release(present, built) and not (requires["later_versions"] and is_later):
        return f"{needed}, and this machine has {present}"
    if requires["platform"] not in (None, _platform()):
        return f"it was built for {requires['platform']}, and this machine is {_platform()}"
    misfit = cuda_builds.of_builder(name)
    return f"{misfit.fault}. {misfit.remedy.rstrip('.')}" if misfit else None


def _gpu_misfit(requires: records.Requirements) -> str | None:
    gpu = next(iter(device.gpus()), None)
    if gpu is None:
        return device.absence()
    if gpu.level in requires["capabilities"] or (requires["ampere_plus"] and gpu.capability >= AMPERE):
        return None
    levels = "8.0 or later" if requires["ampere_plus"] else ", ".join(requires["capabilities"])
    return f"it was built for compute capability {levels}, and this machine has {gpu}"
