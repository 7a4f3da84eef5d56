"""The same graph's shapes under other assumptions about some of its named input sizes."""

from collections.abc import Collection

from trtbuild import shapes
from trtbuild.profiles import Profile, Range
from trtbuild.rewrite.context import Context

_ANY_SIZE = (1, 1, 1 << 16)


def with_any_size(context: Context, names: Collection[str]) -> shapes.Analysis:
    """No profile bounds the named sizes, so none of them can be mistaken for a constant."""
    return shapes.infer(context.model, any_size_profiles(context, names))


def any_size_profiles(context: Context, names: Collection[str]) -> list[Profile]:
    return _respanned(context, dict.fromkeys(names, _ANY_SIZE))


def profiles_at(context: Context, names: Collection[str], size: int) -> list[Profile]:
    return _respanned(context, dict.fromkeys(names, (size, size, size)))


def with_size(context: Context, names: Collection[str], size: int) -> shapes.Analysis:
    profiles = profiles_at(context, names, size)
    declared = {tensor: tensor.shape for tensor in context.model.graph.inputs}
    try:
        for tensor, shape in declared.items():
            tensor.shape = [size if dim in names else dim for dim in shape or ()]
        return shapes.infer(context.model, profiles)
    finally:
        for tensor, shape in declared.items():
            tensor.shape = shape


def opt_sizes(context: Context) -> dict[str, int]:
    """Each named input size at the first profile's opt."""
    opt, inputs = context.profiles[0].at("opt").shapes, context.model.graph.inputs
    return {str(dim): size for x in inputs for dim, size in zip(x.shape or (), opt[x.name], strict=True)}


def mentions(dim: object, names: Collection[str]) -> bool:
    return isinstance(dim, shapes.Expr) and not dim.symbols.isdisjoint(names)


def _respanned(context: Context, spans: dict[str, tuple[int, int, int]]) -> list[Profile]:
    def respan(dims: list[int | str | None], span: Range) -> Range:
        axes = [
            spans.get(str(dim), old) for dim, *old in zip(dims, span.min, span.opt, span.max, strict=True)
        ]
        return Range(*zip(*axes, strict=True)) if axes else span

    inputs = context.model.graph.inputs
    return [
        Profile({x.name: respan(list(x.shape or ()), profile.shapes[x.name]) for x in inputs}, profile.values)
        for profile in context.profiles
    ]
