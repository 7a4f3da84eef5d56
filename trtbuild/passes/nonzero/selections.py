"""What a tensor whose size depends on a mask stands for, in terms of tensors whose sizes do not."""

from dataclasses import dataclass

from trtbuild.graph import Tensor


@dataclass(frozen=True)
class Index:
    """Coordinates of the mask's true elements, laid out along `layout`: "n" is the axis that counts them,
    "c" the one that lists the mask's `axes`, and "1" an axis of size one."""

    layout: str
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Selected:
    """`dense[mask]`, which has `trailing` axes after the first. `dense` may still have to be broadcast."""

    dense: Tensor
    trailing: int


@dataclass(frozen=True)
class Sizes:
    """A shape, or one entry of it; None stands for the number of true elements."""

    entries: tuple[int | Tensor | None, ...]
    is_scalar: bool = False


@dataclass(frozen=True)
class Leading:
    """As many leading rows of `source` as the mask has true elements."""

    source: Tensor


Meaning = Index | Selected | Sizes | Leading
