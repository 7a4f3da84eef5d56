"""A decoder's longest prompt and longest past may never occur together. Each then gets a profile."""

import bisect

from trtbuild.profiles import CORNERS, Profile
from trtbuild.shapes.caches import Caches
from trtbuild.shapes.proof.accepted import Accepted
from trtbuild.shapes.proof.search import Env
from trtbuild.shapes.symbolic.bounds import Interval


def step_and_prompt(accepted: Accepted, profile: Profile, caches: Caches) -> tuple[Profile, Profile] | None:
    """None if the profile's max runs, or if the past is not what stands in its way."""
    slots = (accepted.signature.shapes[name][cache["axis"]] for name, cache in caches.items())
    pasts = {slot for slot in slots if isinstance(slot, str)}
    if not pasts or accepted.failure(profile.at("max")) is None:
        return None
    shapes = accepted.signature.shapes.items()
    masks = {slots[-1] for name, slots in shapes if slots and "mask" in name and "encoder" not in name}
    space, wanted = accepted.space(profile), [accepted.env(profile.at(corner)) for corner in CORNERS]

    def at_least(past: int) -> dict[str, Interval]:
        """Of the mask too, which at a length of 1 would only broadcast."""
        return {
            name: (max(low, past) if name in pasts | masks else low, high)
            for name, (low, high) in space.ranges.items()
        }

    def fitted(for_the_max: dict[str, Interval]) -> list[Env] | None:
        box, found = for_the_max, []
        for target in wanted[::-1]:
            if (env := space.nearest(target, box)) is None:
                return None
            box = {name: (low, env[name]) for name, (low, _) in space.ranges.items()}
            found.append(env)
        return found[::-1]

    lengths = range(wanted[0][min(pasts)], wanted[2][min(pasts)] + 1)
    too_long = bisect.bisect(
        lengths, False, key=lambda past: space.nearest(wanted[2], at_least(past)) is None
    )
    step = fitted(at_least(lengths[max(too_long - 1, 0)]))
    prompt = fitted(space.ranges | {name: (wanted[0][name],) * 2 for name in pasts})
    if not (step and prompt) or all(size <= step[-1][name] for name, size in prompt[-1].items()):
        return None
    first, second = (
        Profile.between(*(accepted.point(env, profile) for env in each)) for each in (step, prompt)
    )
    return first, second
