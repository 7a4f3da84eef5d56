"""Decode greedily for many steps beside the source, since an error that one step hides grows in the cache."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trtbuild import progress, records
from trtbuild.around.generation import LOGITS, Generator
from trtbuild.compare.comparison import Comparison
from trtbuild.cpu.runtime import Feed, Runner
from trtbuild.errors import CheckError
from trtbuild.graph import Array
from trtbuild.outcome import Unchecked
from trtbuild.profiles import Point
from trtbuild.samples.data.files import FOR_THE_ENCODER
from trtbuild.samples.seeded import random_feed
from trtbuild.text import counted
from trtbuild.verify.checking import Comparisons

STEPS, PROMPTS = 32, 5
_RANDOM_PROMPT = 8
_ENCODED = "encoder_hidden_states"


@dataclass(frozen=True)
class Prompt:
    label: str
    feed: Feed
    for_the_encoder: Feed


def generate(check: Comparisons, encoder: Runner | None) -> records.Generation | None:
    """Both sides are given the source's tokens, so that one near tie does not end the comparison."""
    if (generator := Generator.of(check.subject.final.model)) is None:
        return None
    # A tie between tokens may go either way; one that is not near shows in the scores.
    comparison = Comparison(replace(check.tolerance, min_top1=None))
    same = total = prompts = 0
    for prompt in itertools.islice(_prompts(check, generator), PROMPTS):
        progress.step("decoding greedily", prompts, PROMPTS)
        wanted = _from_the_source(check, generator, prompt, _room(check, generator, prompt.feed))
        feed = prompt.feed
        if encoder and prompt.for_the_encoder:
            feed = feed | {_ENCODED: encoder(prompt.for_the_encoder)["last_hidden_state"]}
        steps = generator.steps(check.as_built, feed, wanted.argmax(-1))
        got = np.stack(list(itertools.islice(steps, wanted.shape[1])), 1)
        comparison.add({LOGITS: wanted}, {LOGITS: got}, f"decoding from {prompt.label}")
        same += int(np.count_nonzero(wanted.argmax(-1) == got.argmax(-1)))
        total, prompts = total + wanted[..., 0].size, prompts + 1
    if total <= prompts:
        why = "no profile takes a prompt with no past and then single tokens; size it with `dims`"
        check.unchecked[Unchecked("decoding over many steps", why)] = None
        return None
    if failures := comparison.failures():
        raise CheckError(
            f"Over many steps the result drifts from {check.references.title}: {failures[0]}.",
            "Choose a wider precision, keep more nodes in FP32, or give typical prompts in data.path.",
        )
    return {"prompts": prompts, "tokens": total, "same": same, "with_encoder": bool(encoder)}


def sentence(record: records.Generation) -> str:
    prompts = counted(record["prompts"], "prompt")
    return f"{record['same']} of {record['tokens']} greedy tokens agree on {prompts}"


def _prompts(check: Comparisons, generator: Generator) -> Iterator[Prompt]:
    """The user's, those held out first; or else random tokens."""
    plan = check.plan
    for index in dict.fromkeys([*plan.held_out, *range(len(plan.samples or ()))]):
        assert plan.samples
        feed = plan.samples[index]
        if not generator.past({name: array.shape for name, array in feed.items()}):
            beside = plan.samples.entries[index].read().items()
            extra = {k.removeprefix(FOR_THE_ENCODER): v for k, v in beside if k.startswith(FOR_THE_ENCODER)}
            yield Prompt(plan.samples.name(index), generator.consistent(feed), extra)
    for profile in () if plan.samples else plan.profiles:
        least, most = profile.at("min"), profile.at("max")
        if generator.past(least.shapes):
            continue
        rows, length = least.shapes[generator.tokens]
        length = max(length, min(_RANDOM_PROMPT, most.shapes[generator.tokens][1]))
        point = Point(least.shapes | {generator.tokens: (rows, length)}, least.values)
        for seed in range(PROMPTS):
            feed = generator.consistent(random_feed(plan.model, point, plan.config.data, seed))
            if plan.accepted.accepts({name: array.shape for name, array in feed.items()}, least.values):
                yield Prompt(f"random prompt {seed + 1}", feed, {})


def _room(check: Comparisons, generator: Generator, prompt: Feed) -> int:
    """How many steps the profiles take."""
    length = prompt[generator.tokens].shape[1]
    for step in range(1, STEPS):
        feed = prompt | {generator.tokens: prompt[generator.tokens][:, :1]}
        for name, cache in generator.caches.items():
            shape = list(prompt[name].shape)
            shape[cache["axis"]] = length + step - 1
            feed[name] = np.broadcast_to(np.float32(0), shape)
        if not check.plan.accepted.accepts({k: v.shape for k, v in generator.consistent(feed).items()}):
            return step
    return STEPS


def _from_the_source(check: Comparisons, generator: Generator, prompt: Prompt, count: int) -> Array:
    """The scores, as [rows, steps, tokens]."""
    library = check.references.library
    if library and library.generates:
        return library.generate(prompt.feed, prompt.for_the_encoder, count)
    steps = generator.steps(lambda feed: check.answer(feed, prompt.label).outputs, prompt.feed, None)
    return np.stack(list(itertools.islice(steps, count)), 1)
