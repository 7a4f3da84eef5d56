"""`trtbuild init`: a short config whose sizes are known to run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trtbuild import child, graph
from trtbuild.commands.inspection.opening import Opened, Shapes, opened
from trtbuild.commands.inspection.survey import check_shapes, name_free_axes
from trtbuild.commands.starter import first_sizes, short_form, writing
from trtbuild.commands.starter.settling import check, settle
from trtbuild.errors import ConfigError
from trtbuild.passes import driver


@dataclass(frozen=True)
class Starter:
    text: str
    warnings: list[str]


def starter(
    path: Path, usual: Shapes | None = None, overrides: Sequence[str] = (), home: Path | None = None
) -> Starter:
    """`usual` gives inputs their opt shape. Each of `overrides` is a `KEY=VALUE` that the config keeps.

    The model's path is written relative to `home`, the config's folder, or else in full.
    """
    with child.scope():
        if not usual and (text := short_form.for_hugging_face(path, overrides, home)):
            return Starter(text, [])
        try:
            return _from_source(path, usual or {}, overrides, home, traced=False)
        except ConfigError as error:
            # A converter fixes whatever sizes it is given, so it gets them only if it cannot do without.
            if not usual or error.key[:1] != ("profiles",):
                raise
            return _from_source(path, usual, overrides, home, traced=True)


def _from_source(
    path: Path, usual: Shapes, overrides: Sequence[str], home: Path | None, traced: bool
) -> Starter:
    with opened(path, usual if traced else None, overrides) as source:
        source.backend.warm_up()
        model = graph.load(source.onnx)
        driver.as_configured(model, source.config, source.backend)
        switches = first_sizes.training_switches(model)
        if not switches or switches.keys() <= source.loaded.config.constants.keys():
            return _from_model(source, model, home, usual, traced)
        frozen = json.dumps(source.loaded.config.constants | switches)
    return _from_source(path, usual, [*overrides, f"constants={frozen}"], home, traced)


def _from_model(
    source: Opened, model: graph.Model, home: Path | None, usual: Shapes, traced: bool
) -> Starter:
    given = check_shapes(model.graph.inputs, usual)
    # A static input needs no entry, unless its shape comes from the command line.
    listed = [x.name for x in model.graph.inputs if x.shape is None or (traced and x in given)]
    for tensor, shape in given.items():
        tensor.shape = [None] * len(shape) if tensor.shape is None else tensor.shape
    warnings = [*source.converted.warnings]
    for name in first_sizes.guess_ranks(model):
        warnings.append(
            f"The model does not give the rank of '{name}', so it is a guess. Set it with --shape."
        )
    declared = graph.clone(model)  # with the names by which a build will know the axes
    if not usual and (sizes := short_form.for_a_decoder(declared)):
        checked = [check(source, profile) for profile in short_form.profiles_of(declared, sizes)]
        if not any(each.trouble for each in checked):
            return Starter(
                writing.config(source.loaded.config, home, model, checked[0], [], warnings, sizes), warnings
            )
    name_free_axes(model, source.config, source.backend)
    limits = source.converted.details.get("limits") or {}
    wished = first_sizes.wished_profile(model, {x.name: shape for x, shape in given.items()}, limits)
    settled = settle(source, wished)
    if settled.trouble:
        warnings.append(f"As it stands this config is not expected to build: {settled.trouble}")
    listed = [
        x.name
        for x in model.graph.inputs
        if x.name in (*listed, *wished.profile.values)
        or not all(isinstance(dim, int) for dim in x.shape or ())
    ]
    sizes = short_form.shortened(declared, settled.profile) if len(listed) > 1 and not traced else None
    return Starter(
        writing.config(source.loaded.config, home, model, settled, listed, warnings, sizes), warnings
    )
