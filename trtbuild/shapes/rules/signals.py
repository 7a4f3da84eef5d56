"""Fourier transforms."""

from trtbuild.shapes.facts import Sizes
from trtbuild.shapes.reading import expect, position
from trtbuild.shapes.site import Rule, RuleSite, replaced
from trtbuild.shapes.symbolic.expr import Size


def _require_parts(s: RuleSite, parts: Size, *allowed: int) -> None:
    fits = s.algebra.any_of(*(s.algebra.equal(parts, count) for count in allowed))
    s.require(fits, "get the wrong number of real and imaginary parts", "{}", parts)


def dft(s: RuleSite) -> Sizes:
    shape, given = s.shape(0, least_rank=2), s.whole(s.setting("axis", 2) or [1 if s.opset < 20 else -2])
    expect(len(given) == 1)
    axis, onesided = position(given[0], len(shape)), s.integer("onesided", 0)
    real_out = onesided and s.integer("inverse", 0)
    _require_parts(s, shape[-1], *((2,) if real_out else (1, 2)))
    length = s.natural(s.number(1) if s.has(1) else 2 * (shape[axis] - 1) if real_out else shape[axis])
    if s.has(1):
        s.filled(shape[axis], length)
    if real_out:
        return (*replaced(shape, axis, length)[:-1], 1)
    return (*replaced(shape, axis, length // 2 + 1 if onesided else length)[:-1], 2)


def stft(s: RuleSite) -> Sizes:
    (batch, samples, *parts), step = s.shape(0, least_rank=2), s.natural(s.number(1))
    onesided = s.integer("onesided", 1)
    _require_parts(s, parts[0] if parts else 1, 1, 2)
    frame = s.natural(s.number(3)) if s.has(3) else s.shape(2, 1)[0]
    s.has_shape(2, (frame,), "get a window of another length than its frames")
    s.filled(frame, step, fault="get an empty frame or step")
    expect(step != 0)
    frames = (samples - frame) // step + 1
    s.at_least(frames, 1, "get a signal shorter than one frame", "{} and {}", samples, frame)
    return batch, frames, frame // 2 + 1 if onesided else frame, 2


RULES: dict[str, Rule] = {"DFT": dft, "STFT": stft}
