from dataclasses import dataclass
from pathlib import Path

from trtbuild.engine.backend import Backend
from trtbuild.engine.build.building import BuildOrder
from trtbuild.graph import Model


@dataclass(frozen=True)
class FailedBuild:
    model: Model
    request: BuildOrder
    backend: Backend
    work: Path
    bisect_time: float

    @property
    def log(self) -> list[Path]:
        return [path for path in [self.work / "engine.log"] if path.is_file()]
