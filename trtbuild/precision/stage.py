"""The `precision` stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtbuild.config import Config
from trtbuild.graph import Model
from trtbuild.outcome import Outcome
from trtbuild.precision import census
from trtbuild.profiles import Profile


def apply(
    model: Model, config: Config, profiles: Sequence[Profile], accepted: Any, backend: Any, work: Path
) -> Outcome:
    details = census.describe(model) | {"kept_fp32": []}
    return Outcome(details["precision"].upper(), details)
