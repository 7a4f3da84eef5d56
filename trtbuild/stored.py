"""Check a stored `report.json`, so that damage is named before anything acts on it."""

from pydantic import TypeAdapter, ValidationError

from trtbuild import config, records
from trtbuild.errors import ConfigError
from trtbuild.outcome import STAGES
from trtbuild.profiles import CORNERS, Profile
from trtbuild.records import Report

_FIRST_RELEASE = "0.1.0"
_LATER_CONFIG_KEYS = {
    "model.handlers", "precision.search_effort", "engine.version", "engine.dla_core", "engine.gpu_fallback",
    "engine.list_kernels", "engine.max_size", "engine.max_memory", "engine.max_kernels",
    "bounds", "preprocess", "postprocess", "data.labels", "verify.metric", "verify.max_drop",
    "precision.calibration_cache", "dims", "model.task", "model.part",
}  # fmt: skip
# What a stage that was done adds to the report's top level.
_ADDS = {"convert": ("source", "backend"), "rewrite": ("inputs", "outputs", "profiles")}


def damage(report: Report) -> str | None:
    """What is wrong with the report, if anything is."""
    if fault := _misfit(Report, report):
        return fault
    stages = report["stages"]
    done = [name for name in STAGES if records.is_done(report, name)]
    missing = [f"stages.{name}" for name in STAGES if name not in stages]
    missing += [key for name in done for key in _ADDS.get(name, ()) if key not in report]
    if report["trtbuild"] != _FIRST_RELEASE and "unchecked" not in stages.get("verify", ()):
        missing.append("stages.verify.unchecked")
    if missing:
        return f"{missing[0]} is missing"
    misfits = (_misfit(records.BY_STAGE[name], stages[name], ("stages", name)) for name in done)
    return next(filter(None, misfits), None) or _config_fault(report) or _contradiction(report, done)


def _misfit(record: type, value: object, path: tuple[str, ...] = ()) -> str | None:
    try:
        TypeAdapter(record).validate_python(value, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, (*path, *first["loc"])))
        return f"{key} is {'missing' if first['type'] == 'missing' else 'not as it was written'}"
    return None


def _config_fault(report: Report) -> str | None:
    stored = report["config"]
    try:
        model = stored.get("model")
        in_memory = isinstance(model, dict) and "path" in model and model["path"] is None
        whole = config.load(stored | {"model": stored["model"] | {"path": "model"}} if in_memory else stored)
    except ConfigError as error:
        return f"its config is not valid. {error.message}"
    for name, section in whole.config.model_dump(mode="json").items():
        if name in _LATER_CONFIG_KEYS and name not in stored:
            continue
        if name not in stored or type(stored[name]) is not type(section):
            return f"config.{name} is missing"
        for key in section if isinstance(section, dict) and name != "constants" else ():
            if key not in stored[name] and f"{name}.{key}" not in _LATER_CONFIG_KEYS:
                return f"config.{name}.{key} is missing"
    return None


def _contradiction(report: Report, done: list[str]) -> str | None:
    if report["status"] == "failed":
        return None
    reached = STAGES[: STAGES.index(report["until"] or STAGES[-1]) + 1]
    for name in STAGES:
        may_be_skipped = name in ("verify", "benchmark")
        if (name in done) != (name in reached) and not (may_be_skipped and name in reached):
            return f"`until` does not fit stages.{name}.status"
    if "model.onnx" not in report["files"] or ("engine" in done) != ("model.engine" in report["files"]):
        return "`files` does not list what the stages made"
    if "engine" in done and not records.of(report, records.Engine)["requires"]["version"][:1].isdigit():
        return "stages.engine.requires.version is not a release"
    return _profile_fault(report, done) if "rewrite" in done else None


def _profile_fault(report: Report, done: list[str]) -> str | None:
    ranks = {tensor["name"]: len(tensor["shape"] or ()) for tensor in report["inputs"]}
    proof = records.of(report, records.Shapes)["accepted"] if "shapes" in done else None
    notes = records.of(report, records.Rewrite)["notes"]
    filled: list[object] = [report["outputs"], report["profiles"]]
    filled += [each["profiles"] for each in (proof, notes.get("pad")) if each]
    if not all(filled) or ("batch" in notes and not notes["batch"]["names"]):
        return "a list of outputs, profiles or axes is empty"
    found = [
        {name: len(span.at(corner)) for name, span in Profile.from_json(profile).shapes.items()}
        for profile in (*report["profiles"], *(proof["profiles"] if proof else ()))
        for corner in CORNERS
    ]
    found += [{name: len(entry["shape"]) for name, entry in proof["inputs"].items()}] if proof else []
    return "`inputs` and the profiles do not agree" if any(each != ranks for each in found) else None
