"""What the config leaves to a Hugging Face model: the profiles, and the settings of `preprocess`."""

import torch

from trtbuild.config import dims
from trtbuild.config.around import PreprocessSection
from trtbuild.config.dims import BATCH, ENCODED, PAST, SEQUENCE, Dims, Entries, Sizing
from trtbuild.outcome import Json
from trtbuild.sources.hf import interface, preprocessing
from trtbuild.sources.hf.interface import Interface
from trtbuild.sources.hf.model import interface_of
from trtbuild.sources.request import SourceSpec

_USUAL_PAST = (0, 32, 255)
_ONLY_THE_DECODER_HAS = (PAST, ENCODED, dims.TOTAL)


def complete(
    request: SourceSpec, asked: list[Dims], given: list[Entries], preprocess: PreprocessSection | None
) -> Json:
    found = interface_of(request)
    if request.part:
        asked, given = _for_the_part(found, request.part, asked, given)
    if preprocess:
        frame = next(
            (
                (each[dims.HEIGHT][1], each[dims.WIDTH][1])
                for each in asked
                if {dims.HEIGHT, dims.WIDTH} <= each.keys()
            ),
            None,
        )
        preprocess = None if request.part == "decoder" else preprocessing.filled(preprocess, found, frame)
    sizing = Sizing(found.axes, _usual_that_runs(found, asked), found.longest)
    sizing.take_frames(preprocess)
    profiles = sizing.profiles(asked, given)
    return {
        "task": found.network.task,
        "usual": sizing.usual | {name: (size,) * 3 for name, size in found.native.items()},
        "profiles": [
            {name: x.model_dump(mode="json") for name, x in entries.items()} for entries in profiles
        ],
        "preprocess": preprocess and preprocess.model_dump(mode="json"),
        "warnings": sizing.warnings,
    }


def _usual_that_runs(found: Interface, asked: list[Dims]) -> Dims:
    """A model may need a few tokens at least, and may keep some of its positions for itself."""
    usual = dict(found.usual)
    if SEQUENCE in usual and not (asked and all(SEQUENCE in each for each in asked)):
        low, opt, high = usual[SEQUENCE]
        high = next((n for n in (high, high - 2, high // 2) if found.runs({SEQUENCE: n})), high)
        low = next(
            (n for n in (low, 2, 4, 8, 16, 32, 64) if low <= n < high and found.runs({SEQUENCE: n})), low
        )
        usual[SEQUENCE] = (low, min(max(opt, low), high), high)
    return usual


def _for_the_part(
    found: Interface, part: str, asked: list[Dims], given: list[Entries]
) -> tuple[list[Dims], list[Entries]]:
    """`sequence` and the other axes of the input are the encoder's. The decoder takes what it then gives."""
    encoder = found if part == "encoder" else interface.encoder(found.network)
    of_the_encoder = [{k: v for k, v in each.items() if k not in _ONLY_THE_DECODER_HAS} for each in asked]
    own = [{name: x for name, x in each.items() if name in encoder.shapes} for each in given]
    if part == "encoder":
        return of_the_encoder, own
    sizes = []
    for each in asked or [{}]:
        whole = _usual_that_runs(encoder, [each]) | each
        past = dims.corners([min(size, (found.longest or 1 << 20) - 1) for size in _USUAL_PAST])
        kept = {name: span for name, span in each.items() if name in _ONLY_THE_DECODER_HAS}
        sizes.append({BATCH: whole[BATCH], PAST: past, ENCODED: _encoded_lengths(encoder, whole)} | kept)
    return sizes, [{name: x for name, x in each.items() if name not in encoder.shapes} for each in given]


def _encoded_lengths(encoder: Interface, sizes: Dims) -> dims.Corners:
    if interface.TOKENS in encoder.shapes:
        return sizes[SEQUENCE]
    lengths = {}
    for point in (
        points := [tuple((x, span[at]) for x, span in sizes.items() if x != BATCH) for at in range(3)]
    ):
        if point not in lengths:
            with torch.no_grad():
                lengths[point] = encoder.call(encoder.example(dict(point)))["last_hidden_state"].shape[1]
    return dims.corners([lengths[point] for point in points])
