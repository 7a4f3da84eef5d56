"""The trtexec command that builds what the `engine` stage would, for a device that has nothing else."""

import math
import shlex
from collections.abc import Sequence

from trtbuild import graph, records
from trtbuild.config.engine import EngineSection
from trtbuild.engine.backend import Backend
from trtbuild.engine.build.settings import Settings
from trtbuild.errors import listed
from trtbuild.folder import ENGINE, ONNX
from trtbuild.graph import Model
from trtbuild.ops import QDQ
from trtbuild.profiles import CORNERS, Profile
from trtbuild.shapes import Analysis
from trtbuild.target import Target

_HARDWARE = {"ampere_plus": "ampere+", "same_compute_capability": "sameComputeCapability"}


def equivalent(
    model: Model, analysis: Analysis, profiles: Sequence[Profile], config: EngineSection, backend: Backend
) -> records.Trtexec:
    settings, target = Settings.of(config, backend), backend.target
    notes: list[str] = []
    words = ["trtexec", f"--onnx={ONNX}", f"--saveEngine={ENGINE}"]
    words += ["--stronglyTyped"] if settings.is_strongly_typed(target) else _types(model, analysis, notes)
    words += [] if target.is_strongly_typed else ["--nativeInstanceNorm"]
    words += _shapes(model, profiles, target, notes) + _settings(settings)
    words += [f"--staticPlugins={path}" for path in config.plugins]
    if config.plugins:
        embed = " and --setPluginsToSerialize" * settings.version_compatible
        notes.append(f"A plugin library that exports getCreators takes --dynamicPlugins{embed} instead.")
    if backend.release is None:
        notes.append("The graph was prepared for TensorRT 10. For another release, set engine.version.")
    return {"command": shlex.join([*words, "--skipInference"]), "notes": notes}


def _settings(settings: Settings) -> list[str]:
    on_dla, level = settings.dla_core is not None, settings.optimization_level
    # With no unit, which is the one spelling that every release takes for MiB.
    mebibytes = math.ceil((settings.workspace or 0) / (1 << 20))
    hardware = _HARDWARE.get(settings.hardware_compatibility)
    flags = {
        f"--memPoolSize=workspace:{mebibytes}": settings.workspace is not None,
        f"--builderOptimizationLevel={level}": level is not None,
        "--noTF32": not settings.tf32,
        "--versionCompatible": settings.version_compatible,
        f"--hardwareCompatibilityLevel={hardware}": hardware,
        f"--useDLACore={settings.dla_core}": on_dla,
        "--allowGPUFallback": on_dla and settings.gpu_fallback,
    }
    return [flag for flag, is_set in flags.items() if is_set]


def _shapes(model: Model, profiles: Sequence[Profile], target: Target, notes: list[str]) -> list[str]:
    """trtexec refuses the shapes of a static model, and takes the values of an input that carries a shape."""
    free = [x.name for x in model.graph.inputs if not all(isinstance(dim, int) for dim in x.shape or ())]
    names = _spelt([*free, *profiles[0].values], "give the range of", notes)
    if not names:
        return []
    if len(profiles) > 1 and not target.trtexec_takes_profiles:
        notes.append("The trtexec of this release takes one profile, so the command has only the first.")
        profiles = profiles[:1]
    words = []
    for index, profile in enumerate(profiles):
        words += [f"--profile={index}"] * (len(profiles) > 1)
        spans = profile.shapes | profile.values
        for corner in CORNERS:
            sizes = {word: "x".join(map(str, spans[name].at(corner))) for name, word in names.items()}
            words.append(f"--{corner}Shapes=" + ",".join(f"{word}:{size}" for word, size in sizes.items()))
    return words


def _types(model: Model, analysis: Analysis, notes: list[str]) -> list[str]:
    """For a weakly typed network: allow the types that the graph uses, and hold the rest to FP32."""
    nodes = list(graph.all_nodes(model.graph))
    words = ["--int8"] * any(node.is_op(*QDQ) for node in nodes)
    if narrow := [x.name for x in model.graph.inputs if x.dtype == "int8"]:
        notes.append(f"trtexec may make {listed(narrow)} float, unless --inputIOFormats lists every input.")
    types = {node: {analysis.dtype(t) for t in (*node.inputs, *node.outputs) if t.name} for node in nodes}
    floats = {node: {str(kind) for kind in kinds} & {"float16", "float32"} for node, kinds in types.items()}
    if not any("float16" in kinds for kinds in floats.values()):
        return words
    wide = [
        n.name
        for n in nodes
        if floats[n] == {"float32"} and analysis.dtype(n.outputs[0]) == "float32" and not n.is_op(*QDQ)
    ]
    if not (names := _spelt(wide, "keep in FP32", notes)):
        return [*words, "--fp16"]
    notes.append(
        "--layerPrecisions reaches only the layer that bears a node's name. Where the parser makes several"
        " of a node in FP32, the others may run in FP16: check the engine's outputs."
    )
    layers = ",".join(f"{word}:fp32" for word in names.values())
    return [*words, "--fp16", "--precisionConstraints=prefer", f"--layerPrecisions={layers}"]


def _spelt(names: Sequence[str], task: str, notes: list[str]) -> dict[str, str]:
    """Each name as trtexec reads it. Its lists have no way to escape a comma or a quote."""
    if lost := [name for name in names if {",", "'"} & set(name)]:
        notes.append(f"trtexec cannot {task} {listed(lost)}, for the comma or quote in the name.")
    return {name: f"'{name}'" if ":" in name else name for name in names if name not in lost}
