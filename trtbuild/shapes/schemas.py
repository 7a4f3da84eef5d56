"""What onnx itself knows of an operator: its element types, and static shapes where we have no rule."""

import functools

import onnx
from onnx import helper, shape_inference

from trtbuild.errors import Error
from trtbuild.graph import Constant, DType, node_proto, numpy_type, onnx_type, tensor_proto
from trtbuild.ops import schema_of
from trtbuild.shapes.facts import MOST_VALUES, Fact, read
from trtbuild.shapes.site import RuleSite

_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
_FROM_NATIVE_CODE = (ValueError, LookupError, RuntimeError)  # as the bindings translate C++'s exceptions


@functools.cache
def _type_sources(op: str, domain: str, opset: int) -> tuple[DType | tuple[int, ...], ...]:
    """For each output: its only possible type, or the inputs that share its type."""
    schema = schema_of(op, opset, domain) or schema_of(op, onnx.defs.onnx_opset_version(), domain)
    sources: list[DType | tuple[int, ...]] = []
    for output in schema.outputs if schema else ():
        assert schema is not None
        if len(output.types) == 1 and (only := next(iter(output.types))).startswith("tensor("):
            sources.append(numpy_type(onnx.TensorProto.DataType.Value(only[7:-1].upper())))
        elif output.option == _VARIADIC and not output.is_homogeneous:
            sources.append(())
        else:
            sources.append(tuple(i for i, x in enumerate(schema.inputs) if x.type_str == output.type_str))
    return tuple(sources)


def is_accepted(site: RuleSite) -> bool:
    """Whether onnx knows the operator, and finds no fault with the node."""
    return bool(_ask_onnx(site))


def fill_types(site: RuleSite, facts: list[Fact]) -> None:
    node = site.node
    sources = _type_sources(node.op, node.domain, site.run.model.opsets.get(node.domain, 1))
    inferred: list[Fact] | None = None
    for index, (tensor, fact) in enumerate(zip(node.outputs, facts, strict=False)):
        if fact.dtype is not None or fact.is_sequence or not tensor.name:
            continue
        source = sources[min(index, len(sources) - 1)] if sources else ()
        if not isinstance(source, tuple):
            fact.dtype = source
        elif source:
            shared = (site.fact(i).dtype for i in source if site.has(i))
            fact.dtype = next((dtype for dtype in shared if dtype is not None), None)
        elif not node.bodies:
            inferred = inferred or inferred_by_onnx(site)
            fact.dtype = inferred[index].dtype
        if fact.dtype is None:
            fact.dtype = tensor.dtype


def inferred_by_onnx(site: RuleSite) -> list[Fact]:
    """Where onnx knows nothing either, the file's word is taken for type and rank, but not for sizes."""
    found = _ask_onnx(site)
    facts = []
    for tensor in site.node.outputs:
        described = found.get(tensor.name, onnx.TypeProto())
        fact = Fact(is_sequence=described.WhichOneof("value") not in (None, "tensor_type"))
        if described.tensor_type.elem_type in helper.get_all_tensor_dtypes():
            fact.dtype = numpy_type(described.tensor_type.elem_type)
        if described.tensor_type.HasField("shape"):
            dims = described.tensor_type.shape.dim
            fact.shape = tuple(d.dim_value if d.HasField("dim_value") else site.unknown() for d in dims)
        elif not found and tensor.shape is not None:
            fact.shape = site.unknown_shape(len(tensor.shape))
        if not found:
            fact.dtype = tensor.dtype
        facts.append(fact)
    return facts


def _ask_onnx(site: RuleSite) -> dict[str, onnx.TypeProto]:
    node, model = site.node, site.run.model
    schema = schema_of(node.op, model.opsets.get(node.domain, 1), node.domain)
    if schema is None or node.bodies:
        return {}
    types, data = {}, {}
    for tensor, fact in zip(node.inputs, site.inputs, strict=True):
        if fact is None:
            continue
        if fact.dtype is None or fact.shape is None:
            return {}  # some of onnx's rules crash the process on these
        sizes = (site.algebra.fixed(size) for size in fact.shape)
        shape = [size if size is not None and abs(size) < 1 << 63 else None for size in sizes]
        types[tensor.name] = helper.make_tensor_type_proto(onnx_type(fact.dtype), shape)
        if isinstance(tensor, Constant) and tensor.size <= MOST_VALUES and read(tensor) is not None:
            data[tensor.name] = tensor_proto(tensor)
    opsets = [helper.make_opsetid(*entry) for entry in model.opsets.items() if 0 <= entry[1] < 1 << 31]
    try:
        proto = node_proto(model, node)
    except (Error, OSError):  # an attribute's weights are missing
        return {}
    try:
        return shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, *_FROM_NATIVE_CODE):
        return {}
