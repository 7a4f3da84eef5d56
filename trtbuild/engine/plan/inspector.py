"""Ask an engine for its layers. Loading it takes a GPU."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtbuild.engine.library import Library
from trtbuild.engine.plan.listing import Layer, Listing, Port, UnreadableError


def read(library: Library, plan: Path, dla_core: int | None, weight_bytes: int | None) -> Listing:
    trt = library.trt
    runtime = trt.Runtime(library.logger)
    runtime.engine_host_code_allowed = True  # a version-compatible plan needs it, and this one is our own
    if dla_core is not None:
        runtime.DLA_core = dla_core
    if (engine := runtime.deserialize_cuda_engine(plan.read_bytes())) is None:
        raise UnreadableError("the engine does not load on this GPU")
    text = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    size = "device_memory_size_v2" if hasattr(engine, "device_memory_size_v2") else "device_memory_size"
    return parse(text, getattr(engine, size), weight_bytes)


def parse(text: str, activation_bytes: int, weight_bytes: int | None) -> Listing:
    try:
        layers = [_layer(entry) for entry in json.loads(text, strict=False)["Layers"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UnreadableError("the engine inspector's answer is in a form that is not known") from None
    return Listing.of("inspector", layers, activation_bytes, weight_bytes)


def _layer(entry: Mapping[str, Any]) -> Layer:
    inputs, constants, outputs = (
        tuple(map(_port, entry.get(part, ()))) for part in ("Inputs", "Constants", "Outputs")
    )
    counted = (entry.get(part) or {} for part in ("Weights", "Bias"))
    constants += tuple(Port.of("", [each["Count"]], each["Type"]) for each in counted if each.get("Count"))
    tactic, metadata = entry.get("TacticName", ""), entry.get("Metadata", "")
    return Layer(entry["Name"], entry["LayerType"], tactic, inputs, constants, outputs, metadata)


def _port(entry: Mapping[str, Any]) -> Port:
    description = " ".join(entry.get(key, "") for key in ("Datatype", "Format", "Format/Datatype"))
    return Port.of(
        entry["Name"], map(int, entry["Dimensions"]), description, map(int, entry.get("Strides", ()))
    )
