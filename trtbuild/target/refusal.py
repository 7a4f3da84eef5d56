"""Why a backend does not take a node."""

from dataclasses import dataclass
from enum import Flag, auto


class Cause(Flag):
    """What advice and further questions go by. The reason's wording is only for people."""

    NONE = 0
    NOT_IMPLEMENTED = auto()
    NO_PLUGIN = auto()  # for an operator that the parser does not know
    NEEDS_PLUGIN = auto()
    WANTS_CONSTANT = auto()
    ABOUT_SHAPES = auto()
    UNBOUNDED = auto()
    MANY_INDICES = auto()
    LARGE_K = auto()
    NAMESAKE = auto()


@dataclass(frozen=True)
class Refusal:
    reason: str
    cause: Cause = Cause.NONE
    remedy: str = ""  # if there is one that no other can replace


NOT_IMPLEMENTED = Refusal("the operator is not implemented", Cause.NOT_IMPLEMENTED)
NO_PLUGIN = Refusal(
    "it is neither an operator that the parser knows nor a loaded plugin",
    Cause.NO_PLUGIN | Cause.NEEDS_PLUGIN,
)
DATA_DEPENDENT = Refusal(
    "the size of its output depends on the data, and TensorRT-RTX does not have this operator"
)
