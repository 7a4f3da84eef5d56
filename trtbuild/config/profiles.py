"""The `profiles` section: the sizes that each input may take."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, model_validator
from typing_extensions import Self

from trtbuild.config.section import BadValueError, Section
from trtbuild.config.spelling import fold
from trtbuild.config.values import Integers, Sizes, named_sizes
from trtbuild.errors import Key
from trtbuild.profiles import CORNERS, Shape, spell


class _Corners(Section):
    @classmethod
    def spelt_out(cls, data: Any) -> Any:
        if isinstance(data, Section):
            return data
        if data is None:
            return {}
        if isinstance(data, Mapping):
            keys = cls.respelt(data)
            only_opt = "opt" in keys and "min" not in keys and "max" not in keys
            return dict.fromkeys(CORNERS, keys["opt"]) | keys if only_opt else keys
        if isinstance(data, list | tuple) and len(data) == 3 and all(map(_is_whole_shape, data)):
            return dict(zip(CORNERS, data, strict=True))
        return dict.fromkeys(CORNERS, data)


def _is_whole_shape(item: object) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, str) and bool(set(item) & set("x,")))


def _check_order(low: Shape, usual: Shape, high: Shape) -> None:
    corners = dict(zip(CORNERS, (low, usual, high), strict=True))
    if not len(low) == len(usual) == len(high):
        odd = "max" if len(low) == len(usual) else "min" if len(usual) == len(high) else "opt"
        ranks = ", ".join(f"{name} has {len(shape)} ({spell(shape)})" for name, shape in corners.items())
        raise BadValueError(
            f"min, opt and max differ in rank: {ranks}.", "Give each of them one size per axis.", key=(odd,)
        )
    for lower, upper in (("min", "max"), ("min", "opt"), ("opt", "max")):
        for axis, (small, large) in enumerate(zip(corners[lower], corners[upper], strict=True)):
            if small > large:
                raise BadValueError(
                    f"On axis {axis}, {lower} ({small}) is above {upper} ({large}).",
                    "Every axis needs min <= opt <= max.",
                    key=("opt" if upper == "opt" else lower,),
                )


class Span(_Corners):
    min: Integers = Field(description="The smallest contents.")
    opt: Integers = Field(description="The contents to tune for.")
    max: Integers = Field(description="The largest contents.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        _check_order(self.min, self.opt, self.max)
        # A constant -1 is fine: Reshape reads it as "the rest".
        if any(low < 0 and low != high for low, high in zip(self.min, self.max, strict=True)):
            raise BadValueError(
                "A value that varies cannot be negative.", "Give its smallest real size.", key=("min",)
            )
        return self


class InputProfile(_Corners):
    """Either all of min, opt and max, or `values`, or both."""

    min: Sizes | None = Field(None, description="The smallest shape that the engine must take.")
    opt: Sizes | None = Field(None, description="The shape to tune for.")
    max: Sizes | None = Field(None, description="The largest shape that the engine must take.")
    values: Span | None = Field(
        None, description="For an input that carries a shape: the min, opt and max of its contents."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.min is not None and self.opt is not None and self.max is not None:
            _check_order(self.min, self.opt, self.max)
            return self
        missing = [corner for corner in CORNERS if getattr(self, corner) is None]
        if len(missing) < len(CORNERS) or self.values is None:
            raise BadValueError(
                f"This input has no {' and no '.join(missing)}.",
                "Give all of min, opt and max, or one shape alone for all three.",
            )
        return self


def by_input(profile: object, key: Key) -> object:
    """A profile as a mapping from inputs' names, even if it is laid out by corner as trtexec's flags are."""
    if not isinstance(profile, Mapping):
        return profile
    if {fold(name) for name in profile} >= set(CORNERS):
        profile = _regrouped(profile, key)
    for name in profile:
        if f"{name}:0" in profile:
            raise BadValueError(
                f"'{name}' and '{name}:0' are the same input.", "Keep one of them.", key=(*key, f"{name}:0")
            )
    return profile


def _regrouped(by_corner: Mapping[str, Any], key: Key) -> dict[str, dict[str, Any]]:
    profile: dict[str, dict[str, Any]] = {}
    for corner, shapes in by_corner.items():
        if shapes is None and fold(corner) not in CORNERS:
            raise BadValueError(
                f"Nothing is under '{corner}'.",
                "Indent min, opt and max further than it.",
                key=(*key, corner),
            )
        try:
            named = named_sizes(shapes) if isinstance(shapes, str) and ":" in shapes else shapes
        except BadValueError as error:
            error.key = (*key, corner)
            raise
        if not isinstance(named, Mapping) or len(by_corner) != len(CORNERS):
            raise BadValueError(
                "A profile needs the input's name above its min, opt and max.",
                "Write it as `- NAME: {min: ..., opt: ..., max: ...}`; `trtbuild init MODEL` prints one.",
                key=key,
            )
        for name, shape in named.items():
            profile.setdefault(name, {})[corner] = shape
    return profile
