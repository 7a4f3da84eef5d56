"""What torch.export assumed of the input sizes. Its ONNX exporter drops that, and keeps one branch."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch

from trtbuild.shapes.guards import Guards
from trtbuild.shapes.symbolic.evaluation import parse

_INFIX = {
    "Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%",
    "IntTrueDiv": "/", "FloatTrueDiv": "/", "And": "and", "Or": "or",
    "Equality": "==", "Unequality": "!=", "GreaterThan": ">=",
}  # fmt: skip
_TEMPLATES = {
    "LessThan": "({1} >= {0})", "StrictLessThan": "({1} >= {0} + 1)", "StrictGreaterThan": "({0} >= {1} + 1)",
    "Not": "({0} == 0)", "ToFloat": "(1.0 * {0})", "CeilDiv": "(-(-{0} // {1}))", "Identity": "{0}",
}  # fmt: skip
_CALLS = {
    "Max": "max", "Min": "min", "FloorToInt": "floor", "TruncToInt": "floor", "CeilToInt": "ceil",
    "RoundToInt": "round", "OpaqueUnaryFn_sqrt": "sqrt",
}  # fmt: skip


def guards_of(program: Any, names: list[str], *, enforced: bool) -> Guards:
    """`enforced`: the reference is a program that refuses a size of 1. Otherwise only the export did."""
    nodes = {node.name: node for node in program.graph.nodes}
    given = [nodes[name].meta.get("val") for name in program.graph_signature.user_inputs if name in nodes]
    shapes = [value.shape for value in given if isinstance(value, torch.Tensor)]
    sizes = [size for shape in shapes for size in shape if isinstance(size, torch.SymInt)]
    if not sizes:
        return Guards()
    axes = {x: [_expression(size) for size in shape] for x, shape in zip(names, shapes, strict=True)}
    guards, derived, solved = _named(axes)
    environment = sizes[0].node.shape_env
    recorded = [guard.expr for guard in environment.guards]
    recorded += [each.expr for group in environment.deferred_runtime_asserts.values() for each in group]
    for whole in dict.fromkeys([*derived, *_ranges(program), *recorded]):
        for condition in sympy.And.make_args(environment.replace(whole)):
            if condition is sympy.true or any(map(environment.is_unbacked_symint, condition.free_symbols)):
                continue  # the latter is about the data
            try:
                parse(text := _text(condition, solved))
            except ValueError:
                guards.complete = False
                continue
            (guards.soft if not enforced and _only_says_above_one(condition) else guards.firm).append(text)
    return guards


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) and size.node.expr.free_symbols else None


def _named(axes: dict[str, list[Any]]) -> tuple[Guards, list[Any], dict[Any, str]]:
    """An axis such as `8*s0` gets a name, a condition, and from it a value for `s0` if no axis is `s0`."""
    guards = Guards()
    derived: list[Any] = []
    solved: dict[Any, str] = {}
    plain = {size for sizes in axes.values() for size in sizes if size is not None and size.is_Symbol}
    for tensor, sizes in axes.items():
        guards.axes[tensor] = []
        for size in sizes:
            own = size
            if size is not None and not size.is_Symbol:
                own = sympy.Symbol(f"derived{len(derived)}", integer=True)
                derived.append(sympy.Eq(own, size))
                times, root, plus = linear_parts(size)
                if root.is_Symbol and root not in plain:
                    solved.setdefault(root, f"(({own} - {plus}) // {times})")
            guards.axes[tensor].append(None if own is None else str(own))
    return guards, derived, solved


def linear_parts(size: Any) -> tuple[Any, Any, Any]:
    """`size` as `times*root + plus`."""
    plus, rest = size.as_coeff_Add()
    times, root = rest.as_coeff_Mul()
    return times, root, plus


def allowed_range(bounds: Any) -> tuple[int, int | None]:
    """PyTorch says 2 where it allows 1 as well."""
    low = int(bounds.lower) if bounds.lower.is_Integer and bounds.lower > 2 else 1
    return low, int(bounds.upper) if bounds.upper.is_Integer else None


def _ranges(program: Any) -> Iterator[Any]:
    for size, bounds in program.range_constraints.items():
        low, high = allowed_range(bounds)
        if low > 1:
            yield sympy.Ge(size, low, evaluate=False)
        if high is not None:
            yield sympy.Le(size, high, evaluate=False)


def _only_says_above_one(condition: Any) -> bool:
    if not condition.is_Relational:
        return False
    condition = condition.reversed if condition.lhs.is_Number else condition
    remainder = type(condition.lhs).__name__ in ("Mod", "PythonMod")
    return not remainder and (condition.rel_op, condition.rhs) in {
        ("!=", 0), ("!=", 1), (">", 0), (">", 1), (">=", 1), (">=", 2),
    }  # fmt: skip


def _text(tree: Any, solved: dict[Any, str]) -> str:
    """In the notation of `shapes`. Raises ValueError for what has no spelling there."""
    kind = type(tree).__name__
    if tree.is_Symbol:
        return solved.get(tree, tree.name)
    if tree.is_Number:
        return f"({int(tree) if tree.is_Integer else float(tree)!r})"
    if tree.is_Relational and not (tree.lhs.is_integer and tree.rhs.is_integer):
        raise ValueError(tree)
    parts = [_text(part, solved) for part in tree.args]
    if kind in ("Pow", "PowByNatural") and tree.args[1].is_Integer and 0 < tree.args[1] < 8:
        kind, parts = "Mul", parts[:1] * int(tree.args[1])
    if kind in _INFIX:
        return f"({f' {_INFIX[kind]} '.join(parts)})"
    if kind in _TEMPLATES:
        return _TEMPLATES[kind].format(*parts)
    if kind in _CALLS:
        return f"{_CALLS[kind]}({', '.join(parts)})"
    raise ValueError(tree)
