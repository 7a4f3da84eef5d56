"""Bring the whole model down to the last opset that a release's parser reads rightly.

This comes last. By then the rules have replaced what that opset cannot say, and the rest is spelling.
"""

import onnx
from onnx import helper

from trtbuild.graph import Node, Tensor, type_name
from trtbuild.ops import REDUCTIONS, schema_of
from trtbuild.rewrite.context import Context, DeclinedError
from trtbuild.rewrite.site import Site
from trtbuild.rewrite.terms import INT32, INT64, UNKNOWN
from trtbuild.target import gaps

OPSET = 17
_IR_VERSION = 8  # the one that came with that opset
# These matter only for types that the older opset lacks, or within a rounding error.
_WITHOUT_EFFECT = ("saturate", "round_mode", "stash_type", "precision")
_NEWER_VALUES = {
    ("Pad", "mode"): ("wrap",),
    ("Resize", "coordinate_transformation_mode"): ("half_pixel_symmetric",),
    ("ScatterElements", "reduction"): ("max", "min", "mean"),
    ("ScatterND", "reduction"): ("max", "min", "mean"),
}
_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}
_Spelling = tuple[list[Tensor], dict[str, object]]


def lower_opset(context: Context) -> None:
    """All or nothing, since a model has one opset."""
    model = context.model
    if context.target.reads_opset_18 or model.opset <= OPSET:
        return
    nodes = [node for node in context.nodes() if _has_changed(node, model.opset)]
    spellings = {}
    for node in nodes:
        try:
            spellings[node] = _respelt(Site(context, node))
        except DeclinedError as reason:
            context.declined(node, f"the opset stays {model.opset}, since {node.op} {reason}")
    if len(spellings) < len(nodes):
        return
    for node, (inputs, attrs) in spellings.items():
        if _has_narrow_indices(site := Site(context, node)):
            inputs[1] = site.input(1).to(INT64).tensor
        node.inputs.clear()
        node.inputs.extend(inputs)
        node.attrs = attrs
    context.changed([], f"opset {model.opset} is lowered to {OPSET}, since this TensorRT misreads later ones")
    model.opsets[""] = OPSET
    model.header.ir_version = min(model.header.ir_version, _IR_VERSION)


def _has_changed(node: Node, opset: int) -> bool:
    """An operator without a schema is a plugin's."""
    schema = None if node.domain else schema_of(node.op, opset)
    return schema is not None and schema.since_version > OPSET


def _respelt(site: Site) -> _Spelling:
    node = site.node
    old, new = schema_of(node.op, OPSET), schema_of(node.op, site.context.model.opset)
    if old is None or new is None or new.since_version > site.target.audited_opset:
        raise DeclinedError(f"has no equal in opset {OPSET}")
    inputs, attrs = list(node.inputs), dict(node.attrs)
    if node.op in REDUCTIONS and site.has(1):
        if (axes := site.known(1)) is None:
            raise DeclinedError("has axes that are not a constant")
        inputs, attrs = inputs[:1], attrs | {"axes": axes.reshape(-1).tolist()}
    elif node.op == "GridSample" and attrs.get("mode") in ("linear", "cubic"):
        attrs["mode"] = "bi" + attrs["mode"]
    while inputs and not inputs[-1].name:
        inputs.pop()
    if len(inputs) > old.max_input or _is_newer_form(site):
        raise DeclinedError(f"has a form that opset {OPSET} lacks")
    for name, value in list(attrs.items()):
        if name not in old.attributes and _is_idle(site, name, new):
            del attrs[name]
        elif name not in old.attributes or value in _NEWER_VALUES.get((node.op, name), ()):
            raise DeclinedError(f"has {name}={value}, which opset {OPSET} lacks")
    _check_types(site, old)
    return inputs, attrs


def _is_newer_form(site: Site) -> bool:
    match site.node.op:
        case "Gemm":
            return site.form.rank() not in (2, None)
        case "GridSample":
            return site.form.rank() not in (4, None)
        case "Mod":
            return site.form.is_of("fV") and not site.attrs.get("fmod")
        case "DFT":  # its default axis changed
            return True
    return site.node.op in REDUCTIONS and bool(gaps.empty_axes.test(site.form))


def _is_idle(site: Site, name: str, schema: onnx.defs.OpSchema) -> bool:
    """Whether the node means the same without this attribute."""
    value = site.attrs[name]
    if name == "num_outputs":
        return not gaps.uneven_split.test(site.form)
    if name == "dilations":
        return set(value) <= {1}
    if name in _WITHOUT_EFFECT or name == "noop_with_empty_axes":
        return True
    default = schema.attributes[name].default_value if name in schema.attributes else None
    if default is None or not default.type:
        return False
    stated = helper.get_attribute_value(default)
    return bool(value == (stated.decode() if isinstance(stated, bytes) else stated))


def _has_narrow_indices(site: Site) -> bool:
    return site.node.is_op("GatherND", "ScatterND") and site.dtype(1) == INT32


def _check_types(site: Site, schema: onnx.defs.OpSchema) -> None:
    for tensors, formals in ((site.node.inputs, schema.inputs), (site.node.outputs, schema.outputs)):
        for tensor, formal in zip(tensors, formals, strict=False):
            dtype = site.context.shapes.dtype(tensor) if tensor.name else None
            if dtype is None or dtype == UNKNOWN or (formal.name == "indices" and _has_narrow_indices(site)):
                continue
            name = type_name(dtype)
            if f"tensor({_ONNX_TYPE_NAMES.get(name, name)})" not in formal.types:
                raise DeclinedError(f"takes no {name} in opset {OPSET}")
