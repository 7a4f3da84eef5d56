"""Expand an operator into the function body that the ONNX standard gives it."""

import functools

import onnx
from onnx import helper

from trtbuild.errors import ModelError
from trtbuild.graph import import_nodes, node_proto, onnx_type
from trtbuild.ops import schema_of
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import UNKNOWN, Term
from trtbuild.target import Target


def _versions(schema: onnx.defs.OpSchema) -> list[int]:
    return sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions})  # type: ignore[attr-defined]


@functools.cache
def has_body(op: str, opset: int) -> bool:
    schema = schema_of(op, opset)
    return op not in Target.needs_no_body and schema is not None and bool(_versions(schema))


def body_opset(site: Site) -> int:
    """The newest body that the model's opset can hold, or else the oldest."""
    opset = site.context.model.opset
    schema = schema_of(site.node.op, opset)
    if schema is None or not (versions := _versions(schema)):
        raise DeclinedError("ONNX gives it no function body")
    return max((version for version in versions if version <= opset), default=versions[0])


def has_newer_definition(site: Site) -> bool:
    """Opset 29 changed HammingWindow's coefficients and MeanVarianceNormalization's attributes."""
    if site.node.op == "HammingWindow":
        return site.context.model.opset >= 29
    return "epsilon" in site.attrs or ("axes" in site.attrs and not site.attrs["axes"])


def expand(site: Site) -> Results:
    """expanded into its ONNX function body"""
    model, node = site.context.model, site.node
    version = body_opset(site)
    schema = schema_of(node.op, model.opset)
    assert schema
    proto = node_proto(model, node)
    body = _body(site, schema, version, proto)
    given = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    given |= {each.name: each for each in (*body.attribute_proto, *proto.attribute)}
    bound = {name: node.inputs[index] for index, name in enumerate(body.input) if site.has(index)}
    wanted = [name if site.used(index) else None for index, name in enumerate(body.output)]
    graph = onnx.GraphProto(node=body.node, output=[onnx.ValueInfoProto(name=n) for n in wanted if n])
    _specialize(site, graph, given, set(body.input) - set(bound), version)
    faults = len(model.faults)
    try:
        made = iter(import_nodes(model, node.owner, graph, bound))
    except ModelError as error:
        raise DeclinedError(f"its function body cannot be read: {error.message}") from error
    if len(model.faults) > faults:
        del model.faults[faults:]
        raise DeclinedError("its function body does not cover this form")
    return [Term(site.builder, next(made), UNKNOWN) if name else None for name in wanted]


def _body(site: Site, schema: onnx.defs.OpSchema, version: int, proto: onnx.NodeProto) -> onnx.FunctionProto:
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [_type(site, index).SerializeToString() for index in range(len(site.node.inputs))]
        try:
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, proto.SerializeToString(), types
            )
        except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
            raise DeclinedError(f"ONNX cannot write its function body: {error}") from error
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise DeclinedError("ONNX has no function body for this form")
    return body


def _type(site: Site, index: int) -> onnx.TypeProto:
    if not site.has(index):
        return onnx.TypeProto()
    if site.dtype(index) == UNKNOWN:
        raise DeclinedError(f"the type of '{site.tensor(index).name}' is not known")
    shape = site.context.shapes.shape(site.tensor(index))
    sizes = None if shape is None else [size if isinstance(size, int) else None for size in shape]
    return helper.make_tensor_type_proto(onnx_type(site.dtype(index)), sizes)


def _specialize(
    site: Site, graph: onnx.GraphProto, given: dict[str, onnx.AttributeProto], absent: set[str], version: int
) -> None:
    """Fill in attribute references and absent inputs, and name each node after the one it replaces."""
    model = site.context.model
    for node in graph.node:
        node.name = model.fresh_name(site.node.name)
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _specialize(site, attribute.g, given, absent, version)
        if version < model.opset:
            _require_same_attributes(node, model.opset)


def _require_same_attributes(node: onnx.NodeProto, opset: int) -> None:
    schema = schema_of(node.op_type, opset)
    if schema is None or any(each.name not in schema.attributes for each in node.attribute):
        raise DeclinedError(f"its function body uses a form of {node.op_type} that opset {opset} dropped")
