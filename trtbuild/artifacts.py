"""Graphs as the stages hand them on: files with known hashes, which are read only if they must be."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from trtbuild.cache import Artifact
from trtbuild.folder import ONNX, WEIGHTS
from trtbuild.profiles import Profile

if TYPE_CHECKING:
    from trtbuild.config import Config
    from trtbuild.graph import Model
    from trtbuild.shapes import Analysis


@dataclass
class InMemory:
    """What a stage has at hand, to spare later ones loading and analysing the graph again."""

    model: Model | None = None
    analysis: Analysis | None = None


@dataclass(frozen=True)
class StoredGraph:
    files: dict[str, Artifact]
    profiles: list[Profile] = field(default_factory=list)
    held: InMemory = field(default_factory=InMemory)

    @classmethod
    def among(cls, files: dict[str, Artifact]) -> StoredGraph:
        return cls({name: files[name] for name in (ONNX, WEIGHTS) if name in files})

    @property
    def hashes(self) -> dict[str, str]:
        return {name: file.sha256 for name, file in self.files.items()}

    @property
    def cache_key(self) -> object:
        return [self.hashes, self.profiles]

    @property
    def size(self) -> int:
        return sum(file.location.stat().st_size for file in self.files.values())

    @property
    def path(self) -> Path:
        """The ONNX file, once it and its weights are checked."""
        return {name: file.path for name, file in self.files.items()}[ONNX]

    def load(self) -> Model:
        """A copy that the caller may change."""
        from trtbuild import graph

        return graph.load(self.path)

    @property
    def model(self) -> Model:
        if self.held.model is None:
            self.held.model = self.load()
        return self.held.model

    @property
    def analysis(self) -> Analysis:
        from trtbuild import shapes

        if self.held.analysis is None:
            self.held.analysis = shapes.infer(self.model, self.profiles)
        return self.held.analysis


@dataclass(frozen=True)
class Origin:
    """What rewriting starts from: a graph, and what is left to do of the config."""

    graph: StoredGraph
    config: Config
