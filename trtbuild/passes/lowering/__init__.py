"""Replace the operators and types that the backend lacks with ones that it has."""

from trtbuild.passes.context import Context

RULE_NAMES: tuple[str, ...] = ()


def lower(context: Context) -> None:
    """Replace each node that the backend refuses with an equivalent that it takes."""
