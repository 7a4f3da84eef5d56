"""`trtbuild.inspect`: the layers of a model in any form, or the record of a build."""

import os
from collections.abc import Sequence
from pathlib import Path

from trtbuild import engine, folder, records
from trtbuild.commands.inspection.opening import Given, Shapes, opened, read_shapes
from trtbuild.errors import ConfigError
from trtbuild.outcome import Json


def inspect(path: Given, shapes: Shapes | None = None, overrides: Sequence[str] = ()) -> Json:
    """What `trtbuild inspect --json` prints.

    `path` is a model, a config (a file or a mapping) or a build's folder. `shapes` fixes inputs by name,
    and each of `overrides` is a `KEY=VALUE` of the config, such as `model.outputs=[logits]`.
    """
    shapes = {} if shapes is None else read_shapes(shapes)
    if isinstance(path, str | os.PathLike) and folder.holds_build(Path(path)):
        if shapes or overrides:
            raise ConfigError(
                f"{path} is a build, whose shapes and settings are settled.",
                f"For its layers at some shape, inspect {Path(path) / 'model.onnx'}.",
            )
        report = folder.read(Path(path)).report
        why_not = engine.compatibility(report)
        return records.plain(report) | {"this_machine": {"loads": why_not is None, "reason": why_not}}
    with opened(path, shapes, overrides) as model:
        from trtbuild.commands.inspection.survey import survey

        layers = survey(model.onnx, model.config, model.backend, shapes)
        layers["warnings"][:0] = model.converted.warnings
        return {
            "source": {"path": model.source.path and str(model.source.path), "kind": model.source.kind}
        } | layers
