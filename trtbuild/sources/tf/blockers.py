"""Say what keeps a model from converting, in the user's terms: each operator, where it is, and a way on."""

import re
from collections import defaultdict
from collections.abc import Mapping

from trtbuild.errors import ModelError, listed
from trtbuild.sources.tf import graphdef
from trtbuild.sources.tf.compat import op_def_registry
from trtbuild.sources.tf.graphdef import GraphDef

# By operator: what users call, and the nearest thing that builds.
_ADVICE = {
    r"Svd|BatchSvd": (
        "tf.linalg.svd, and so pinv, matrix_rank and the 2-norm of a matrix",
        "tf.linalg.qr, solve and lstsq build, as does a fixed number of power iterations",
    ),
    r"(Batch)?SelfAdjointEig(V2)?|Eig": (
        "tf.linalg.eigh, eig",
        "tf.linalg.cholesky and qr build, as does a fixed number of power iterations",
    ),
    r"MatrixSquareRoot|MatrixLogarithm": (
        "tf.linalg.sqrtm, logm",
        "tf.linalg.cholesky builds, as does a fixed number of Newton-Schulz steps",
    ),
    r"Tridiagonal\w+|BandedTriangularSolve": (
        "a banded solver",
        "tf.linalg.solve builds, on the full matrix",
    ),
    r"Igammac?|Digamma|Ndtri|Betainc|Zeta|Polygamma|Bessel\w+|Dawsn|Expint|Fresnel\w+|Spence": (
        "a special function of tf.math",
        "a table of its values, read with tf.gather and interpolated, builds",
    ),
    r"Unique\w*V2|ListDiff|\w+SetOperation": (
        "a set operation",
        "tf.sort, tf.math.bincount and a mask of fixed size build",
    ),
    r"CTC\w+": ("a CTC loss or decoder", "tf.nn.ctc_greedy_decoder builds"),
    r"\w*HashTable\w*|LookupTable\w+": (
        "a lookup table, as in IntegerLookup and StringLookup",
        "tf.gather from a constant builds; or look the ids up before the engine",
    ),
    r"\w*String\w*|\w*Regex\w*|Unicode\w+|Substr|SparseCross\w*|Fingerprint|ReduceJoin": (
        "text or hashing, as in TextVectorization and Hashing",
        "compute the ids before the engine, and start it there with model.inputs",
    ),
    r"(De|En)code\w+": ("a decoder or encoder of files", "an engine takes and gives decoded numbers"),
    r"Sparse\w+|Ragged\w+": (
        "a sparse or ragged tensor",
        "a padded tensor with a mask builds, as does tf.math.unsorted_segment_sum",
    ),
    r"Stateless(Random|Truncated|Multinomial|Shuffle)\w*|Random\w+|Rng\w+|TruncatedNormal": (
        "random numbers",
        "pass the noise in as an input, or call the layer with training=False",
    ),
    r"Fractional\w+Pool": (
        "tf.nn.fractional_max_pool, fractional_avg_pool",
        "tf.nn.max_pool and tf.image.resize build",
    ),
    r"ExtractGlimpse\w*": ("tf.image.extract_glimpse", "tf.image.crop_and_resize builds"),
    r"NextAfter|PopulationCount": ("the bits of a number", "tf.cast and arithmetic build"),
    r"Quantize\w+|Dequantize|Requantize": (
        "an operator on quantized types",
        "the fake_quant operators build",
    ),
    r"\w*PyFunc\w*": (
        "tf.py_function, tf.numpy_function",
        "the same step in TensorFlow's operators may build",
    ),
    r"Xla\w+": (
        "a function compiled by XLA, as jax2tf writes",
        "export the model without native serialization",
    ),
}
_MOST_CUTS = 4


def refusal(title: str, graph: GraphDef, blocked: Mapping[str, tuple[str, str]]) -> ModelError:
    """`blocked` gives, by node, its operator and the reason, which is empty where nothing translates it."""
    places = defaultdict(list)
    for name, fault in blocked.items():
        places[fault].append(name)
    details = [_line(op, reason, names) for (op, reason), names in places.items()]
    remedy = (
        "Use other operators there, translate these in model.handlers, "
        "or cut them off with model.inputs or model.outputs."
    )
    if cuts := _tensors_before(graph, set(blocked)):
        remedy += f" To end the engine before them, set model.outputs: [{', '.join(cuts)}]"
    return ModelError(title, remedy, details=details)


def has_advice(op: str) -> bool:
    return any(re.fullmatch(ops, op) for ops in _ADVICE)


def _line(op: str, reason: str, names: list[str]) -> str:
    called, instead = next((both for ops, both in _ADVICE.items() if re.fullmatch(ops, op)), ("", ""))
    if not called and op_def_registry.get(op):
        called = f"tf.raw_ops.{op}"
    what, where = f"{op} ({called})" if called else op, listed(dict.fromkeys(map(_place, names)), 3)
    fault = f"{what}, at {where}: {reason}" if reason else f"it lacks {what}, at {where}"
    return f"{fault}; instead, {instead}" if instead else fault


def _place(name: str) -> str:
    """A node's name holds the layers and scopes around it, after those of the calls that were inlined."""
    return re.sub(r"^((Stateful)?PartitionedCall(_\d+)?/)+", "", name)


def _tensors_before(graph: GraphDef, failed: set[str]) -> list[str]:
    """The computed tensors that the unconvertible part of the graph reads, if they are few."""
    nodes, read_by = graphdef.by_name(graph), graphdef.readers(graph.node)
    fed = {name for name, node in nodes.items() if node.op in graphdef.PLACEHOLDERS}
    lost = graphdef.descendants(read_by, failed & nodes.keys())
    computed = graphdef.descendants(read_by, fed) - lost - fed
    read = [r for name in nodes if name in lost for r in graphdef.data_inputs(nodes[name])]
    cuts = list(dict.fromkeys(r for r in read if graphdef.node_of(r) in computed))
    return cuts if len(cuts) <= _MOST_CUTS else []
