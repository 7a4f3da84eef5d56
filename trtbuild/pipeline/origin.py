"""The ONNX graph that rewriting starts from."""

from dataclasses import dataclass
from pathlib import Path

from trtbuild import graph
from trtbuild.config import Config
from trtbuild.pipeline.run import Run, graph_path


@dataclass(frozen=True)
class Origin:
    path: Path
    config: Config  # without what a converter has already applied

    @classmethod
    def of(cls, run: Run) -> "Origin":
        if run.source and run.source.is_onnx and run.source.path:
            return cls(run.source.path, run.config)
        fresh_onnx = run.report["source"]["kind"] == "onnx" and run.report.get("resumed_after") == "convert"
        return cls(graph_path(run.converted), run.config if fresh_onnx else after_converting(run.config))

    def load(self) -> graph.Model:
        return graph.load(self.path)


def after_converting(config: Config) -> Config:
    uncut = config.model.model_copy(update={"inputs": None, "outputs": None})
    return config.model_copy(update={"model": uncut, "constants": {}})
