"""Work out a plan for one model: first by rule, then by measured range, then by search."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from trtbuild.around.ends import Back
from trtbuild.compare.comparison import Tolerance
from trtbuild.config import Config
from trtbuild.config.precision import QUANTIZED
from trtbuild.cpu import cost
from trtbuild.cpu.rounding import BF16, FP16
from trtbuild.cpu.runtime import LoadError
from trtbuild.engine import Backend
from trtbuild.errors import ModelError
from trtbuild.graph import Constant, Model, Node, clone
from trtbuild.precision import evidence, masks, narrowing, opsets, ranges, rules
from trtbuild.precision.feeds import Example, Examples, TrialRunner, steered
from trtbuild.precision.operators import is_fp32
from trtbuild.precision.plan import Plan
from trtbuild.precision.quantizing import Quantizer
from trtbuild.precision.screening import Screened, screened
from trtbuild.precision.search import Found, Limits, Trial, blame, search
from trtbuild.precision.trials import WIDE_MARGIN, Judge, Verdict, realize
from trtbuild.profiles import Profile
from trtbuild.samples.coverage import Variation
from trtbuild.samples.steering import Steering
from trtbuild.scoring.scorer import Scorer

# As `verify.cost` counts work. A quantized trial gets more, since top-1 needs many samples to show.
_SEARCH_WORK, _TRIAL_WORK, _QUANTIZED_TRIAL_WORK = 300.0, 2.0, 10.0
_EXAMPLES_FOR_RANGES = 256
_EXAMPLES_BEFORE_QUANTIZING = 16
_REFUSAL_ROUNDS = 4


class Tuner:
    """`model` is a copy in FP32. Only its masks are changed; the rest is in `plan`."""

    def __init__(
        self,
        model: Model,
        config: Config,
        profiles: Sequence[Profile],
        backend: Backend,
        trial_runner: TrialRunner,
        back: Back | None = None,
    ) -> None:
        self.back = back
        self.scorer: Scorer | None = None
        self.model, self.config, self.profiles = model, config, profiles
        self.backend, self.trial_runner = backend, trial_runner
        self.quantizes = config.precision.type in QUANTIZED
        dtype = BF16 if config.precision.type == "bf16" else FP16
        self.plan = Plan(
            dtype,
            unbuildable=backend.target.unbuildable(dtype.name),
            narrow_scales=model.opset >= opsets.FP16_SCALES and backend.target.takes_16_bit_scales,
            integer_weights=backend.target.takes_int8_weights,
            shares_pairs=backend.target.shares_qdq_pairs,
        )
        self.clamped: list[str] = []
        self.not_quantized: rules.Reasons = {}
        self.warnings: list[str] = []
        self.time_left, self.timed_out = config.precision.search_time, False
        self.work_left = self.work_allowed = _SEARCH_WORK * config.precision.search_effort

    def tune(self, examples: Examples, pins: rules.Reasons) -> None:
        self.scorer = Scorer.of(self.config, self.model, self.back, examples.sizes.samples)
        self._keep(pins)
        self._keep(rules.structural(self.model, self.plan.dtype, self.backend.target))
        judge = self._judge(examples)
        if judge and (others := steered(examples, judge.variation.constant, self.trial_runner.work)):
            judge.learn(others)
            examples = replace(examples, extreme=[*examples.extreme, *others])
        self._clamp_masks(judge)
        self._keep(ranges.unfit_constants(self.model, self.plan.dtype))
        quantizer = (
            Quantizer(self.model, self.config.precision, self.backend.target, pins)
            if self.quantizes
            else None
        )
        typical = extreme = ranges.Ranges()
        if judge:
            watched = examples.typical if self.quantizes else examples.typical[:_EXAMPLES_FOR_RANGES]
            sized = frozenset(tensor.name for tensor in (quantizer.tensors if quantizer else ()))
            typical = ranges.measure(self.model, self.trial_runner, watched, sized)
            extreme = (
                ranges.measure(self.model, self.trial_runner, examples.extreme)
                if examples.extreme
                else extreme
            )
        unfit: set[str] = set()
        for measured in (typical, extreme):
            reasons, tensors = ranges.unfit_tensors(self.model, measured, self.plan.dtype)
            self._keep(reasons)
            unfit |= tensors
        self._keep(rules.without_narrow_form(self.model, self.plan.dtype))
        if judge:
            self._keep(evidence.unseen(self.model, typical, extreme))
            self._keep(evidence.after_guesses(self.model, Steering(examples.sizes).guessed_integers))
        if self.config.precision.narrow_io:
            self._narrow_io(unfit)
        self._spare_refused()
        if judge and self.time_left:
            self._search_narrow(judge)
        if judge and quantizer:
            self._quantize(quantizer, judge, typical, examples)

    @property
    def tolerance(self) -> Tolerance:
        """For the 16-bit type, which under a quantized one must leave it nearly all of the error."""
        return (
            Tolerance.of(self.config.verify, "fp16")
            if self.quantizes
            else self._tolerance(self.config.precision.type)
        )

    def _tolerance(self, precision: str) -> Tolerance:
        usual = Tolerance.of(self.config.verify, precision)
        return usual.leaving_to_a_metric(self.config.verify, self.scorer.reads) if self.scorer else usual

    @property
    def _most_examples(self) -> int | None:
        """For the trials before the quantized ones, whose errors are far larger."""
        return _EXAMPLES_BEFORE_QUANTIZING if self.quantizes else None

    def _keep(self, reasons: rules.Reasons) -> None:
        self.plan = self.plan.keeping(reasons)

    def _judge(self, examples: Examples) -> Judge | None:
        work = (
            _QUANTIZED_TRIAL_WORK if self.quantizes else _TRIAL_WORK
        ) * self.config.precision.search_effort
        judge = Judge(self.model, self.trial_runner, Variation(examples.sizes), self.scorer)
        try:
            judge.learn([*examples.typical, *examples.spare], work)
            if judge.expected:
                return judge
            cause = "The model does not run on random data; give data.path or data.ranges."
        except LoadError as error:
            cause = error.message
        if self.quantizes:
            raise ModelError(
                f"{self.config.precision.type.upper()} must run the model on the CPU to calibrate it. "
                f"{cause}",
                "Use precision: fp16.",
            )
        self.warnings.append(f"Ranges could not be measured, so an overflow would go unseen. {cause}")
        return None

    def _clamp_masks(self, judge: Judge | None) -> None:
        """Unless the model can tell: then the mask's nodes stay in FP32 for their range."""
        if not masks.clamp(self.model, self.plan.dtype, dry_run=True):
            return
        trial = clone(self.model)
        masks.clamp(trial, self.plan.dtype)
        most = self._most_examples
        if (
            judge is None
            or judge.verdict(trial, self.tolerance, "Trying masks", most=most).margin >= WIDE_MARGIN
        ):
            self.clamped = masks.clamp(self.model, self.plan.dtype)

    def _narrow_io(self, unfit: set[str]) -> None:
        top = self.model.graph
        ends = [x.name for x in (*top.inputs, *top.outputs) if is_fp32(x) and not isinstance(x, Constant)]
        ends = [name for name in ends if not (self.back and name in self.back.heads)]
        unfit = unfit | rules.read_as_indices(self.model)
        if wide := [name for name in ends if name in unfit]:
            names = ", ".join(f"'{name}'" for name in wide)
            self.warnings.append(f"{names} stayed FP32, since {self.plan.dtype.name} cannot hold the values.")
        self.plan = replace(self.plan, narrow_io=frozenset(ends) - unfit)

    def _spare_refused(self) -> None:
        for _ in range(_REFUSAL_ROUNDS):
            refusals = opsets.refused(realize(self.model, self.plan), self.profiles, self.backend)
            narrowed = {node.name for node in narrowing.choose(self.model, self.plan)} if refusals else set()
            reasons = {
                node.name: f"TensorRT refuses it in {self.plan.dtype.name}: {reason}"
                for node, reason in refusals.items()
                if node.name in narrowed
            }
            if not reasons:
                return
            self._keep(reasons)

    def _search_narrow(self, judge: Judge) -> None:
        chosen = narrowing.choose(self.model, self.plan)
        weights = {
            n.name: _weights(n) for n, ports in chosen.items() if not narrowing.follows_inputs(n, ports)
        }

        def trial(spared: frozenset[str], examples: Sequence[Example], safe: Collection[Example]) -> Verdict:
            plan = self.plan.keeping(dict.fromkeys(spared, ""))
            if examples:
                return judge.probe(plan, self.tolerance, examples)
            title = f"Trying {self.plan.dtype.name}, sparing {len(spared)} nodes"
            return judge.verdict(realize(self.model, plan), self.tolerance, title, safe, self._most_examples)

        found = self._search(weights, trial, for_margin=0.1, for_passing=0.9, prune=True)
        self._keep({name: blame(found, name, self.plan.dtype.name) for name in found.spared})
        if not found.verdict.margin and not self.quantizes:
            self._warn_of_miss(found)

    def _quantize(self, quantizer: Quantizer, judge: Judge, seen: ranges.Ranges, examples: Examples) -> None:
        quantizer.calibrate(seen, self.trial_runner, examples.typical)
        # A cache's ranges are those of real data, which made-up samples cannot judge.
        can_judge = bool(examples.sizes.samples) or not self.config.precision.calibration_cache
        search = partial(self._search, for_margin=0.5, for_passing=1.0, prune=False)
        work = cost.multiply_adds(self.model, self.profiles[0].at("opt").shapes)
        tolerance = self._tolerance(self.config.precision.type)
        self.plan = quantizer.settle(
            self.plan, judge, tolerance, search if can_judge and self.time_left else None, work
        )
        self.not_quantized = quantizer.reasons

    def _search(
        self, weights: dict[str, int], trial: Screened, *, for_margin: float, for_passing: float, prune: bool
    ) -> Found:
        deadline = time.monotonic() + self.time_left

        def within_limits(each: Trial) -> Found:
            found = search(weights, each, Limits(self.work_left, deadline, for_margin, for_passing, prune))
            self.work_left -= found.work
            return found

        found = screened(trial, within_limits)
        self.time_left = max(deadline - time.monotonic(), 1e-3)
        if found.timed_out and not self.timed_out:
            self.timed_out = True
            self.warnings.append(
                "precision.search_time ran out before the search was done, so another machine may give "
                "another model.onnx. Raise it."
            )
        elif found.out_of_work and not found.verdict.margin:
            self.warnings.append(
                "The search for a precision used up its work. Raise precision.search_effort."
            )
        return found

    def _warn_of_miss(self, found: Found) -> None:
        cause = "" if found.timed_out or found.out_of_work else ", and sparing more nodes did not help enough"
        self.warnings.append(f"The tolerance is still missed{cause}: {found.verdict.failures[0]}.")


def _weights(node: Node) -> int:
    return sum(x.size for x in node.inputs if isinstance(x, Constant) and is_fp32(x))
