"""The builder's settings: which each backend honours, and how they are applied."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trtbuild import text
from trtbuild.errors import ConfigError, MachineError
from trtbuild.target import AMPERE, Target

if TYPE_CHECKING:
    from trtbuild.config.engine import EngineSection
    from trtbuild.engine.backend import Backend
    from trtbuild.engine.library import Library

_HARDWARE = ("engine", "hardware_compatibility")


@dataclass(frozen=True)
class Settings:
    """The `engine` section without pydantic, which the builder's child need not import."""

    workspace: int | None = None
    target_gpus: tuple[str, ...] = ()
    hardware_compatibility: str = "none"
    version_compatible: bool = False
    optimization_level: int | None = None
    tf32: bool = True
    dla_core: int | None = None
    gpu_fallback: bool = True

    def is_strongly_typed(self, target: Target) -> bool:
        return target.is_strongly_typed if self.dla_core is None else target.is_strongly_typed_on_dla

    @classmethod
    def of(cls, config: EngineSection, backend: Backend) -> Settings:
        rtx = backend.target.builds_without_gpu
        return cls(
            config.workspace,
            tuple(dict.fromkeys(config.target_gpus)) if rtx else (),
            "none" if rtx else config.hardware_compatibility,
            config.version_compatible,
            config.optimization_level,
            config.tf32,
            config.dla_core,
            config.gpu_fallback,
        )


def capability(level: str) -> tuple[int, ...]:
    return tuple(map(int, level.split(".")))


def check(config: EngineSection, backend: Backend) -> list[str]:
    """Raise for a setting that `backend` cannot honour, and return a warning for each that it ignores."""
    if config.version_compatible and not backend.target.has_version_compatibility:
        raise ConfigError(
            "TensorRT-RTX cannot build a version-compatible engine: its plans fit one exact release.",
            "Remove engine.version_compatible, or set engine.backend: tensorrt.",
            key=("engine", "version_compatible"),
        )
    if config.dla_core is not None and not backend.target.has_dla:
        raise ConfigError(
            "TensorRT-RTX cannot build for a DLA.",
            "Set engine.version to the TensorRT of the device, and stop with --until verify.",
            key=("engine", "dla_core"),
        )
    return _check_rtx(config) if backend.target.builds_without_gpu else _check_classic(config, backend)


def _check_rtx(config: EngineSection) -> list[str]:
    for index, level in enumerate(config.target_gpus):
        if level not in Target.possible_gpus:
            raise ConfigError(
                f"TensorRT-RTX cannot build for compute capability {level}.",
                f"Choose from {', '.join(Target.possible_gpus)}, or build on that GPU with engine.backend:"
                " tensorrt.",
                key=("engine", "target_gpus", index),
            )
    if config.hardware_compatibility == "none":
        return []
    return ["TensorRT-RTX ignores engine.hardware_compatibility; engine.target_gpus chooses its GPUs."]


def _check_classic(config: EngineSection, backend: Backend) -> list[str]:
    level, gpu = config.hardware_compatibility, backend.gpu
    if level == "same_compute_capability" and backend.release and not backend.target.has_same_capability_mode:
        raise ConfigError(
            f"{backend.title} does not have hardware_compatibility: {level}, which came with 10.9.",
            "Use ampere_plus, or upgrade TensorRT.",
            key=_HARDWARE,
        )
    if gpu is None:
        return []
    if level == "ampere_plus" and gpu.capability < AMPERE:
        raise MachineError(
            f"hardware_compatibility: ampere_plus needs an Ampere or later GPU to build on, not {gpu}.",
            "Build on a GPU of compute capability 8.0 or more, or remove the setting.",
        )
    for index, target in enumerate(config.target_gpus):
        if target != gpu.level and not (level == "ampere_plus" and capability(target) >= AMPERE):
            raise ConfigError(
                f"Classic TensorRT builds for this machine's {gpu}, not for compute capability {target}.",
                "Build on that GPU, set engine.hardware_compatibility: ampere_plus, or set engine.backend:"
                " tensorrt-rtx.",
                key=("engine", "target_gpus", index),
            )
    if not config.target_gpus:
        return []
    return [f"Classic TensorRT ignores engine.target_gpus, and builds for this machine's {gpu}."]


def apply(library: Library, config: Any, settings: Settings) -> None:
    """Write `settings` into TensorRT's builder config."""
    trt = library.trt
    if settings.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, min(settings.workspace, 1 << 62))
    if settings.optimization_level is not None:
        config.builder_optimization_level = settings.optimization_level
    if not settings.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if settings.version_compatible:
        config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
    if settings.hardware_compatibility != "none":
        level = getattr(trt.HardwareCompatibilityLevel, settings.hardware_compatibility.upper())
        config.hardware_compatibility_level = level
    if settings.dla_core is not None:
        _use_dla(library, config, settings.dla_core, settings.gpu_fallback)
    if settings.target_gpus:
        config.num_compute_capabilities = len(settings.target_gpus)
    for index, target in enumerate(settings.target_gpus):
        value = getattr(trt.ComputeCapability, "SM" + target.replace(".", ""), None)
        if value is None or not config.set_compute_capability(value, index):
            raise ConfigError(
                f"This release of TensorRT-RTX cannot build for compute capability {target}.",
                details=library.logged(),
                key=("engine", "target_gpus", index),
            )


def _use_dla(library: Library, config: Any, core: int, gpu_fallback: bool) -> None:
    if core >= (cores := library.builder.num_DLA_cores):
        raise MachineError(
            f"engine.dla_core is {core}, and TensorRT finds {text.counted(cores, 'DLA core')} here.",
            "Cores count from 0. Without a DLA, remove the setting, or finish the build on the device.",
        )
    flags = library.trt.BuilderFlag
    config.default_device_type, config.DLA_core = library.trt.DeviceType.DLA, core
    config.set_flag(flags.GPU_FALLBACK if gpu_fallback else flags.DIRECT_IO)  # reformatting takes the GPU
