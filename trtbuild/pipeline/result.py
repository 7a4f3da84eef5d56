"""What `trtbuild.build` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtbuild.errors import ConfigError
from trtbuild.outcome import Json


@dataclass(frozen=True)
class Result:
    """`engine` is None if the run stopped before building one. `report` is what `report.json` holds.

    For a model in parts these are the decoder's, and `parts` has the result of each.
    """

    engine: Path | None
    onnx: Path
    report: Json = field(repr=False)
    parts: Mapping[str, "Result"] = field(default_factory=dict, repr=False)

    def accepts(
        self, shapes: Mapping[str, Sequence[int]], values: Mapping[str, Sequence[int]] | None = None
    ) -> bool:
        """Whether inputs of these shapes run. `values` gives the contents of inputs that carry a shape."""
        from trtbuild.shapes import Accepted

        if not isinstance(shapes, Mapping):
            raise ConfigError(
                "accepts takes a mapping from input names to shapes.", "Write accepts({name: shape})."
            )
        proof = self.report["stages"]["shapes"].get("accepted")
        if proof is None:
            raise ConfigError(
                "This build stopped before the shapes stage.", "Build with until='shapes' or later."
            )
        return Accepted.from_json(proof).accepts(shapes, values)
