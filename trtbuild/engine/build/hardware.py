"""The types that only some GPUs have."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtbuild.engine.build.settings import capability
from trtbuild.errors import ConfigError, MachineError
from trtbuild.target import Target

if TYPE_CHECKING:
    from trtbuild.config.engine import EngineSection
    from trtbuild.engine.backend import Backend
    from trtbuild.graph import Model

# Latest first. Classic TensorRT also has FP4 on the data-centre 10.0, which TensorRT-RTX does not build for.
_SINCE = {"fp4": "10.0", "fp8": "8.9", "int4": "8.0", "bf16": "8.0"}
_TYPES = {"fp4": "float4", "fp8": "float8", "int4": "int4", "bf16": "bfloat16"}


def rarest_type(model: Model) -> str | None:
    from trtbuild import graph

    nodes = list(graph.all_nodes(model.graph))
    names = {x.dtype.name for node in nodes for x in (*node.inputs, *node.outputs) if x.dtype is not None}
    return next(
        (kind for kind, start in _TYPES.items() if any(name.startswith(start) for name in names)), None
    )


def has(level: str, precision: str | None) -> bool:
    return capability(level) >= capability(_SINCE.get((precision or "").removesuffix("-weights"), "0.0"))


def gpus_for(config: EngineSection, backend: Backend) -> list[str]:
    """The compute capabilities that the engine is meant for; none where the GPU is not yet known."""
    if backend.target.builds_without_gpu:
        return list(config.target_gpus or Target.usual_gpus)
    oldest = ["8.0"] * (config.hardware_compatibility == "ampere_plus")
    return [*([backend.gpu.level] if backend.gpu else config.target_gpus), *oldest]


def require_gpus_for(precision: str | None, config: EngineSection, backend: Backend) -> None:
    """Unless the config names its GPUs, TensorRT-RTX builds for those that have the type."""
    lacking = [level for level in gpus_for(config, backend) if not has(level, precision)]
    if not (precision and lacking) or (backend.target.builds_without_gpu and not config.target_gpus):
        return
    possible = Target.possible_gpus if backend.target.builds_without_gpu else _SINCE.values()
    least = min((level for level in possible if has(level, precision)), key=capability)
    message = f"{precision.upper()} needs a GPU of compute capability {least} or later, and not {lacking[0]}."
    if config.hardware_compatibility == "ampere_plus" and not backend.target.builds_without_gpu:
        raise ConfigError(
            message, "Remove it, or choose another precision.", key=("engine", "hardware_compatibility")
        )
    if backend.gpu and not backend.target.builds_without_gpu:
        raise MachineError(message, "Build on such a GPU, or choose another precision.")
    remedy = "Take that one out of engine.target_gpus, or choose another precision."
    raise ConfigError(message, remedy, key=("engine", "target_gpus"))
