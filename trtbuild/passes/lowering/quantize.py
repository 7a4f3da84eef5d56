"""QuantizeLinear and DequantizeLinear in forms that TensorRT lacks: all but symmetric signed ones."""

import numpy as np

from trtbuild.graph import Constant, DType, Node, numpy_type
from trtbuild.rewrite.context import DeclinedError
from trtbuild.rewrite.site import Results, Site
from trtbuild.rewrite.terms import FLOAT, UNKNOWN, Term, extremes

INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_SCALE, _ZERO = 1, 2
_MIDDLE = 128


def as_float(site: Site, index: int) -> Term:
    tensor = site.tensor(index)
    if isinstance(tensor, Constant) and tensor.dtype.name in ("int4", "uint4", "int2", "uint2"):
        return site.term(tensor.values.astype(INT8), INT8).to(FLOAT)
    return site.input(index).to(FLOAT)


def is_zero(site: Site, index: int) -> bool:
    return not site.has(index) or ((zero := site.known(index)) is not None and not zero.astype(FLOAT).any())


def rounded(steps: Term, zero: Term | float, dtype: DType) -> Term:
    """Round to the nearest even step, move by the zero point, and saturate."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        raise DeclinedError("its result is not known to be an integer of 8 or 16 bits")
    return (steps.op("Round") + zero).clip(*extremes(dtype)).to(dtype)


def _stored_type(site: Site) -> DType:
    if site.has(_ZERO):
        return site.dtype(_ZERO)
    if site.node.op == "DequantizeLinear":
        return site.dtype()
    return numpy_type(site.attrs["output_dtype"]) if site.attrs.get("output_dtype") else UINT8


def _has_whole_blocks(site: Site) -> bool:
    """TensorRT ignores `block_size`, and divides the axis evenly among the scales."""
    if not (block := site.attrs.get("block_size")):
        return True
    shape = site.context.shapes.shape(site.tensor(0))
    length = None if shape is None else shape[site.axis(site.attrs.get("axis", 1))]
    return length is not None and bool(length % block == 0)


def _has_native_parameters(site: Site) -> bool:
    dtype, scale = _stored_type(site), site.known(_SCALE)
    signed = dtype == INT8 or dtype.name.startswith(("int4", "float"))
    if not site.target.has_blocks_and_int4:  # of the floats, TensorRT 9 has the 8-bit one
        has_type = dtype == INT8 or (site.target.takes_16_bit_scales and dtype.name.startswith("float8"))
        signed = has_type and not site.attrs.get("block_size")
    return (
        signed
        and _has_whole_blocks(site)
        and is_zero(site, _ZERO)
        and (scale is None or bool((scale.astype(FLOAT) > 0).all()))
    )


def _neighbour(site: Site, node: Node | None, op: str) -> Site | None:
    return Site(site.context, node) if node is not None and node.op == op and node.outputs else None


def _is_native_pair(site: Site) -> bool:
    """Whether a QuantizeLinear and all its readers are in the one form that selects INT8 kernels."""
    readers = [_neighbour(site, node, "DequantizeLinear") for node in site.node.outputs[0].consumers]
    return all(each is not None and _has_native_parameters(each) for each in (site, *readers))


def is_not_native(site: Site) -> bool:
    """The parser takes some of these, but reads uint8 as int8, or leaves the builder to fail."""
    if _stored_type(site).kind not in "iu":
        return not _has_native_parameters(site)
    if site.node.op == "QuantizeLinear":
        return not _is_native_pair(site) and not _becomes_int8(site)
    source = site.tensor(0)
    if maker := _neighbour(site, source.producer, "QuantizeLinear"):
        return not _is_native_pair(maker)
    is_given = isinstance(source, Constant) or source in site.context.model.graph.inputs
    return not (is_given and _has_native_parameters(site))


def lacks_default_axis(site: Site) -> bool:
    """ONNX's default axis is 1, and TensorRT's parser takes 0."""
    return "axis" not in site.attrs and site.rank(_SCALE) == 1 and site.fixed(0, _SCALE) != 1


def name_axis(site: Site) -> Results:
    """its default axis is written out, since TensorRT assumes another"""
    return site.again(site.inputs(), axis=1)


def cast_result(site: Site) -> Results:
    """TensorRT 10 may give the scale's type, whatever `output_dtype` says"""
    wanted, (x, _, *zero) = numpy_type(site.attrs["output_dtype"]), site.inputs()
    (y,) = site.again([x, site.input(_SCALE).to(FLOAT), *zero], output_dtype=None)
    return Term(site.builder, y.tensor, FLOAT).to(wanted)


def is_abridged_for_old_parser(site: Site) -> bool:
    if site.target.reads_opset_18 or _stored_type(site) != INT8 or site.attrs.get("block_size"):
        return False
    floats = (site.dtype(_SCALE), site.dtype() if site.node.op == "QuantizeLinear" else FLOAT)
    is_narrow = any(dtype.name in ("float16", "bfloat16") for dtype in floats)
    return is_narrow or not site.has(_ZERO) or bool(site.attrs.get("output_dtype"))


def in_full(site: Site) -> Results:
    """it is given float32 and a zero point, which this TensorRT needs"""
    scale = site.input(_SCALE).to(FLOAT)
    if (shape := site.context.shapes.static(site.tensor(_SCALE))) is None:
        raise DeclinedError("its scale has no fixed size")
    zero = site.optional(_ZERO) if site.has(_ZERO) else site.term(np.zeros(shape), INT8)
    if site.node.op == "QuantizeLinear":
        return site.again([site.input().to(FLOAT), scale, zero], output_dtype=None)
    wanted = numpy_type(site.attrs["output_dtype"]) if site.attrs.get("output_dtype") else site.dtype(_SCALE)
    (y,) = site.again([site.input(), scale, zero], output_dtype=None)
    return Term(site.builder, y.tensor, FLOAT).to(wanted)


def _is_centred(site: Site | None) -> bool:
    zero = None if site is None else site.known(_ZERO)
    return zero is not None and zero.dtype == UINT8 and bool((zero == _MIDDLE).all())


def _becomes_int8(site: Site) -> bool:
    readers = [_neighbour(site, node, "DequantizeLinear") for node in site.node.outputs[0].consumers]
    return _is_centred(site) and any(map(_is_centred, readers))


def is_centred_uint8(site: Site) -> bool:
    source = site.tensor(0)
    maker = _neighbour(site, source.producer, "QuantizeLinear")
    return _is_centred(site) and (isinstance(source, Constant) or _is_centred(maker))


def centred_to_int8(site: Site) -> Results:
    """uint8 around 128 is int8 around 0, which TensorRT has kernels for"""
    source = site.tensor(0)
    if isinstance(source, Constant):
        signed = site.term((source.values ^ np.uint8(_MIDDLE)).view(INT8), INT8)
    else:
        maker = _neighbour(site, source.producer, "QuantizeLinear")
        assert maker
        attrs = maker.attrs | {"output_dtype": None}
        zero = np.zeros(maker.constant(_ZERO).shape, INT8)
        signed = Term(
            site.builder, site.builder.op("QuantizeLinear", *maker.node.inputs[:2], zero, **attrs), INT8
        )
    return site.again([signed, site.input(_SCALE), signed.like(np.zeros(site.constant(_ZERO).shape))])


def _spread(site: Site, index: int) -> Term:
    """A scale or zero point, shaped to broadcast against the data."""
    parameter, rank = as_float(site, index), site.rank(index)
    if rank == 0 or (rank == 1 and site.fixed(0, index) == 1):
        return parameter.squeeze(*range(rank))
    axis = site.axis(site.attrs.get("axis", 1))
    if block := site.attrs.get("block_size"):
        return parameter.take(site.arange(site.size(axis)) // block, axis)
    return parameter.trailing(site.rank() - 1 - axis)


def in_arithmetic(site: Site) -> Results:
    """written as float arithmetic, which rounds and saturates as the integers would"""
    zero = 0 if is_zero(site, _ZERO) else _spread(site, _ZERO)
    if site.node.op == "QuantizeLinear":
        return rounded(site.input().to(FLOAT) / _spread(site, _SCALE), zero, _stored_type(site))
    dtype = numpy_type(site.attrs["output_dtype"]) if site.attrs.get("output_dtype") else site.dtype(_SCALE)
    if dtype == UNKNOWN:
        raise DeclinedError("the type of its scale is not known")
    return ((as_float(site, 0) - zero) * _spread(site, _SCALE)).to(dtype)


def dynamic_steps(x: Term) -> tuple[Term, Term, Term]:
    """DynamicQuantizeLinear's steps before rounding, its scale, and its zero point, all in float32."""
    low, high = x.op("ReduceMin", keepdims=0).at_most(0), x.op("ReduceMax", keepdims=0).at_least(0)
    scale = ((high - low) / 255).where(high > low, 1)
    return x / scale, scale, (0 - low / scale).op("Round").clip(0, 255)


def dynamic_quantize(site: Site) -> Results:
    """written as float arithmetic, which rounds and saturates as the integers would"""
    steps, scale, zero = dynamic_steps(site.input().to(FLOAT))
    return [rounded(steps, zero, UINT8), scale, zero.to(UINT8)]
