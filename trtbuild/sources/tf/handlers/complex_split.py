"""Split each complex tensor of a tf2onnx graph into its real and imaginary parts."""

from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx import utils

from trtbuild.sources.tf.handlers.call import COMPLEX_FORMULAS
from trtbuild.sources.tf.handlers.deferring import Deferred, facts_of

_PART_TYPES = {TensorProto.COMPLEX64: TensorProto.FLOAT, TensorProto.COMPLEX128: TensorProto.DOUBLE}
# These move or add their complex inputs, so each part goes through a copy of the node.
_LINEAR = frozenset(
    """Identity IdentityN StopGradient Snapshot EnsureShape Reshape Transpose ExpandDims Squeeze StridedSlice
    Slice Pad PadV2 MirrorPad Concat ConcatV2 Pack Unpack Split SplitV Gather GatherV2 GatherNd Tile ReverseV2
    ReverseSequence Roll BroadcastTo Fill ZerosLike Select SelectV2 Add AddV2 AddN BiasAdd Sub Neg Sum Mean
    Cumsum ScatterNd TensorScatterUpdate TensorScatterAdd TensorScatterSub UnsortedSegmentSum SegmentSum
    MatrixBandPart MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3 TensorStridedSliceUpdate SpaceToDepth
    DepthToSpace Shape Size Rank""".split()  # noqa: SIM905
)
_INSTEAD = "write this step on tf.math.real and tf.math.imag"


def split_complex(host: Any, deferred: Deferred) -> None:
    """A complex tensor keeps its name for its real part."""
    imaginary = {
        name: utils.make_name(f"{node.name}/imaginary")
        for node in host.get_nodes()
        for name in node.output
        if host.get_dtype(name) in _PART_TYPES
    }
    for name in imaginary:
        host.set_dtype(name, _PART_TYPES[host.get_dtype(name)])
    nodes = [
        node for node in host.get_nodes() if not imaginary.keys().isdisjoint([*node.input, *node.output])
    ]
    places = {node.name: [i for i, name in enumerate(node.input) if name in imaginary] for node in nodes}
    remade = [_remade(host, node, imaginary, deferred) for node in nodes]
    for node in remade:  # only now has every part a producer
        if node is not None:
            first = len(node.input) - len(places[node.name])
            placed = {index: first + count for count, index in enumerate(places[node.name])}
            deferred.defer(node, COMPLEX_FORMULAS[node.type], facts_of(node, placed))


def _remade(host: Any, node: Any, imaginary: dict[str, str], deferred: Deferred) -> Any:
    """Give the node's imaginary results a producer, and return it if it is still to become a formula."""
    inputs, outputs = list(node.input), list(node.output)
    shapes, dtypes = node.output_shapes, node.output_dtypes

    def make(op: str, reads: list[str], results: list[str], copies: int = 1, name: str | None = None) -> Any:
        return host.make_node(
            op,
            reads,
            dict(node.attr),
            outputs=results,
            name=name or utils.make_name(node.name),
            shapes=shapes * copies,
            dtypes=dtypes * copies,
            skip_conversion=False,
        )

    if node.is_const():
        values = node.get_tensor_value(as_list=False)
        node.set_tensor_value(np.array(values.real))
        host.make_const(imaginary[outputs[0]], np.array(values.imag))
    elif node.type in COMPLEX_FORMULAS:
        host.remove_node(node.name)
        more = [imaginary[name] for name in outputs if name in imaginary]
        reads = inputs + [imaginary[name] for name in inputs if name in imaginary]
        return make(node.type, reads, outputs + more, 1 + len(more), node.name)
    else:
        twin = node
        if not imaginary.keys().isdisjoint(outputs):
            results = [imaginary.get(name) or utils.make_name(node.name) for name in outputs]
            twin = make(node.type, [imaginary.get(name, name) for name in inputs], results)
        if node.type not in _LINEAR and not node.is_graph_input():
            if twin is not node:  # so that the fault is reported once, whichever part is read
                host.replace_inputs(twin, outputs[:1])
                twin.type = "Identity"
            deferred.refuse(node, f"it has no form for complex numbers; {_INSTEAD}")
    return None
