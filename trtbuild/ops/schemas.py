"""What ONNX's own schemas say of an operator."""

import functools

import onnx


@functools.cache
def schema_of(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # the bindings take no opset that is wider than 32 bits
        return None


@functools.cache
def default_axis(op: str, opset: int) -> int:
    """The last axis, where the schema names none."""
    schema = schema_of(op, opset)
    stated = schema.attributes.get("axis") if schema else None
    return stated.default_value.i if stated and stated.default_value.type else -1


@functools.cache
def type_variables(op: str, opset: int, allowing: str) -> tuple[tuple[str, ...], ...]:
    """For the inputs, then the outputs: each one's type variable, or "" if that cannot be this type."""
    if (schema := schema_of(op, opset)) is None:
        return (), ()
    free = {
        each.type_param_str
        for each in schema.type_constraints
        if f"tensor({allowing})" in each.allowed_type_strs
    }
    return tuple(
        tuple(x.type_str if x.type_str in free else "" for x in side)
        for side in (schema.inputs, schema.outputs)
    )
