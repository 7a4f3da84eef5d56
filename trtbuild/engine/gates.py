"""Gates for CI that need no GPU: the engine's size, its memory and its number of kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtbuild import records, text
from trtbuild.errors import CheckError

if TYPE_CHECKING:
    from trtbuild.config.engine import EngineSection

_REMEDIES = {
    "max_size": "A narrower precision makes the weights smaller.",
    "max_memory": "A lower profile maximum or a narrower precision needs less memory.",
    "max_kernels": "`trtbuild diff` shows which kernels an earlier build did not have.",
}


def hold_to_gates(engine: records.Engine, config: EngineSection) -> None:
    """A gate whose figure is not known fails."""
    if failed := dict(_failures(engine, config)):
        first, *others = failed.values()
        error = CheckError(
            first,
            " ".join([*(_REMEDIES[key] for key in failed), "Or change the limit."]),
            details=others,
            key=("engine", next(iter(failed))),
        )
        error.measured = dict(engine)
        raise error


def _failures(engine: records.Engine, config: EngineSection) -> Iterator[tuple[str, str]]:
    if config.max_size is not None and engine["bytes"] > config.max_size:
        yield "max_size", f"The engine takes {_above(engine['bytes'], 'max_size', config.max_size)}."
    if (plan := engine.get("plan")) is None:
        for key in ("max_memory", "max_kernels"):
            if getattr(config, key) is not None:
                yield key, f"engine.{key} cannot be checked: {engine['no_plan']}."
        return
    if config.max_memory is not None:
        if reason := plan["dropped"].get("activation_bytes") or plan["dropped"].get("weight_bytes"):
            yield "max_memory", f"engine.max_memory cannot be checked: {reason}."
        elif (needed := plan["activation_bytes"] + plan["weight_bytes"]) > config.max_memory:
            yield (
                "max_memory",
                f"Weights and activations need {_above(needed, 'max_memory', config.max_memory)}.",
            )
    if config.max_kernels is not None and plan["kernels"] > config.max_kernels:
        count = text.counted(plan["kernels"], "kernel")
        yield "max_kernels", f"The engine has {count}, and engine.max_kernels is {config.max_kernels:,}."


def _above(count: int, key: str, limit: int) -> str:
    found, allowed = text.size(count), text.size(limit)
    if found == allowed:
        found, allowed = text.counted(count, "byte"), text.counted(limit, "byte")
    return f"{found}, and engine.{key} is {allowed}"
