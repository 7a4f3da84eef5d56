"""Copy a model."""

from trtbuild.graph.exporting import to_proto
from trtbuild.graph.importing import from_proto
from trtbuild.graph.ir import Model


def clone(model: Model) -> Model:
    """Weights that are on disk stay there."""
    return from_proto(to_proto(model))
