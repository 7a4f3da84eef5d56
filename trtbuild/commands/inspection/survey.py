"""The layers of a model as its file has them, with nothing rewritten."""

from contextlib import suppress
from pathlib import Path

from trtbuild import graph, shapes, text
from trtbuild.commands.inspection.opening import Shapes
from trtbuild.config import Config
from trtbuild.errors import ConfigError, ModelError, suggest
from trtbuild.graph import Graph, Model, Variable, opset
from trtbuild.outcome import Json
from trtbuild.passes import driver
from trtbuild.passes.explicit_batch import explicit_batch
from trtbuild.profiles import Profile, Range, Shape, match_name, spell
from trtbuild.report.layers import describe
from trtbuild.rewrite.context import Context, Parser

_MOST_WARNINGS = 5


def survey(onnx: Path, config: Config, parser: Parser, asked: Shapes) -> Json:
    model = graph.load(onnx, lenient=True)
    if config.model.inputs or config.model.outputs or config.constants:
        driver.as_configured(model, config, parser)
    if model.header.functions and not model.faults:
        with suppress(ModelError):  # the calls are then shown as they stand
            opset.inline_functions(model)
    name_free_axes(model, config, parser)
    _fix(model.graph.inputs, asked)
    analysis = shapes.infer(model)
    impossible = [demand for demand in analysis.demands if analysis.fixed(demand.condition) == 0]
    warnings = [
        f"The model does not run at this shape: {demand.node.label} would {demand.fault}."
        for demand in impossible[:_MOST_WARNINGS]
    ]
    return describe(model, analysis=analysis) | {"warnings": warnings}


def name_free_axes(model: Model, config: Config, parser: Parser) -> None:
    """Give the inputs' free axes the names that a build would. An input of unknown rank stays so."""
    ranked = Model(Graph(), model.opsets)
    ranked.graph.inputs = [tensor for tensor in model.graph.inputs if tensor.shape is not None]

    def corner(tensor: Variable, free: int) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) else free for dim in tensor.shape or ())

    spans = {x.name: Range(corner(x, 1), corner(x, 1), corner(x, 1 << 20)) for x in ranked.graph.inputs}
    explicit_batch(Context(ranked, config, [Profile(spans)], parser))


def check_shapes(inputs: list[Variable], asked: Shapes) -> dict[Variable, Shape]:
    """Each shape with the input that it is for, which it must fit."""
    known = {tensor.name: tensor for tensor in inputs}
    found = {}
    for name, shape in asked.items():
        if not (match := match_name(name, known)):
            raise ConfigError(f"The model has no input named '{name}'.", suggest(name, known))
        declared = known[match].shape
        if declared is not None and (
            len(declared) != len(shape)
            or any(isinstance(dim, int) and dim != size for dim, size in zip(declared, shape, strict=True))
        ):
            raise ConfigError(
                f"The shape {spell(shape)} does not fit '{match}', which is {text.dims(declared)}.",
                "Give one size for each dimension, and keep those that the model fixes.",
                key=("profiles", 0, name),
            )
        found[known[match]] = tuple(map(int, shape))
    return found


def _fix(inputs: list[Variable], asked: Shapes) -> None:
    """A size given for a named axis holds for the other inputs that share the name, too."""
    sizes: dict[int | str | None, int] = {}
    for tensor, shape in check_shapes(inputs, asked).items():
        sizes.update(zip(tensor.shape or (), shape, strict=False))
        tensor.shape = shape
    for tensor in inputs:
        if tensor.shape is not None:
            tensor.shape = [sizes.get(dim, dim) for dim in tensor.shape]
