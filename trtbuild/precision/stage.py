"""The `precision` stage: what can be settled without running anything, and what the report is told."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from trtbuild import child, graph, records
from trtbuild.around.ends import Back
from trtbuild.config import Config
from trtbuild.config.precision import QUANTIZED
from trtbuild.engine.build.hardware import require_gpus_for
from trtbuild.errors import ConfigError, MachineError
from trtbuild.graph import Model
from trtbuild.outcome import Outcome
from trtbuild.precision import census
from trtbuild.profiles import Profile

if TYPE_CHECKING:
    from trtbuild.engine import Backend
    from trtbuild.precision.tuning import Tuner
    from trtbuild.shapes import Accepted

_FEW_SAMPLES = 32
_TYPE_NAMES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "int8": "int8",
    "fp8": "float8_e4m3fn",
    "int8-weights": "int8",
    "int4-weights": "int4",
}


def describe(model: Model, profiles: Sequence[Profile] = ()) -> Outcome:
    return _outcome(census.describe(model, profiles), [])


def apply(
    model: Model,
    config: Config,
    profiles: Sequence[Profile],
    accepted: "Accepted",
    backend: "Backend",
    work: Path,
    back: Back | None = None,
) -> Outcome:
    """Write `config.precision` into `model`, and report the precision that is then in it.

    `back` describes the `postprocess` that will follow the model's outputs, which a metric reads through.
    """
    asked = config.precision.type
    if asked == "fp32":
        return describe(model, profiles)
    from trtbuild.precision import equalizing, feeds, opsets, pins
    from trtbuild.precision.trials import realize
    from trtbuild.precision.tuning import Tuner

    if census.has_qdq(model):
        details = census.describe(model, profiles)
        note = f"The model has Q/DQ nodes, so it is kept as it is, and not made {asked}."
        return _outcome(
            details,
            [] if details["precision"] == asked.removesuffix("-weights") else [note],
            "as the model came",
        )
    _check_possible(config, backend)
    work.mkdir(parents=True, exist_ok=True)
    with child.scope():
        base = opsets.prepared(model, asked, profiles, backend)
        pinned, warnings = pins.pinned(base, config.precision)
        runner = feeds.TrialRunner(work, config.limits.run_time)
        examples = feeds.gather(base, config, profiles, accepted, runner)
        tuner = Tuner(base, config, profiles, backend, runner, back)
        tuner.tune(examples, pinned)
    result = realize(base, tuner.plan)
    if tuner.quantizes:
        equalizing.fold_smoothing(result)
    model.graph, model.opsets = result.graph, result.opsets
    model.names |= result.names
    details = _with_decisions(census.describe(model, profiles), tuner)
    if config.precision.calibration_cache:
        details["calibration"] = {"method": "cache", "samples": 0}
    elif asked in ("int8", "fp8"):
        count = len(examples.typical)
        details["calibration"] = {"method": config.precision.calibration, "samples": count}
        if count < _FEW_SAMPLES:
            warnings.append(
                f"{asked.upper()} was calibrated on only {count} sample(s); a few hundred are usual."
            )
    return _outcome(details, [*warnings, *tuner.warnings, *_shortfall(asked, details)])


def _check_possible(config: Config, backend: "Backend") -> None:
    asked = config.precision.type
    if not backend.target.has_precision(asked):
        raise MachineError(
            f"TensorRT {'.'.join(map(str, backend.target.version[:2]))} has no {asked.upper()}.",
            "Use precision: fp16, or TensorRT 10 or later.",
        )
    require_gpus_for(asked, config.engine, backend)
    if asked in ("int8", "fp8") and config.data.path is None and not config.precision.calibration_cache:
        raise ConfigError(
            f"{asked.upper()} needs real samples to calibrate on: "
            "ranges from random data would ruin the model.",
            "Set data.path to a folder of typical inputs (.npz, .npy or images), or use precision: fp16 or "
            "int8-weights.",
            key=("precision",),
        )


def _with_decisions(details: records.Precision, tuner: "Tuner") -> records.Precision:
    from trtbuild.precision.operators import is_fp32

    nodes = list(graph.all_nodes(tuner.model.graph))
    floating = [node for node in nodes if any(map(is_fp32, node.outputs))]

    def entries(reasons: dict[str, str]) -> list[records.LeftOut]:
        pairs = dict.fromkeys((n.source_name, reasons[n.name]) for n in floating if n.name in reasons)
        return [{"node": node, "reason": reason} for node, reason in pairs]

    kept = {name: reason for name, reason in tuner.plan.kept.items() if name not in tuner.plan.quantized}
    clamped = list(dict.fromkeys(map(graph.source_name, tuner.clamped)))
    spent = round(1 - tuner.work_left / tuner.work_allowed, 3)
    details["kept_fp32"], details["clamped_masks"] = entries(kept), clamped
    details["search"] = {"work_spent": spent, "timed_out": tuner.timed_out}
    if forms := tuner.plan.quantized.values():
        products = [each.format.name for form in forms for each in form.inputs.values()]
        weights = [f"{form.weights.format.name}-weights" for form in forms if form.weights]
        details["precision"] = products[0] if products else min(weights)
    if tuner.quantizes:
        details["not_quantized"] = entries(tuner.not_quantized)
    return details


def _shortfall(asked: str, details: records.Precision) -> list[str]:
    """Nobody should find out from a benchmark that they did not get what they asked for."""
    why: Literal["not_quantized", "kept_fp32"] = "not_quantized" if asked in QUANTIZED else "kept_fp32"
    hint = f" The report's {why} says why." if details[why] else ""
    if details["precision"] != asked:
        return [f"No node could be made {asked}, so the graph is {details['precision']}.{hint}"]
    share = details["weights"].get(_TYPE_NAMES[asked], 0.0)
    if details["weights"] and share < 0.5:
        return [f"Only {share:.0%} of the weights are {asked}.{hint}"]
    return []


def _outcome(details: records.Precision, warnings: list[str], remark: str = "") -> Outcome:
    parts = [details["precision"].upper(), remark]
    if details["precision"] != "fp32" and details["weights"]:
        parts.append(f"weights {details['size_ratio']:.2f} of their FP32 size")
    if details["precision"] in QUANTIZED:
        share = details["quantized_products"] or details["quantized_share"]
        parts.append(f"{share:.0%} of the multiply-adds")
    if details["kept_fp32"]:
        parts.append(f"{len(details['kept_fp32'])} node(s) kept in FP32")
    if details.get("not_quantized"):
        parts.append(f"{len(details['not_quantized'])} layer(s) not quantized")
    return Outcome(", ".join(filter(None, parts)), details, warnings)
