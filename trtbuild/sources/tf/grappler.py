"""TensorFlow's own graph optimizer, for inlining functions and folding constants."""

from collections.abc import Iterable

import tensorflow as tf

from trtbuild.sources.tf.compat import tf_optimizer
from trtbuild.sources.tf.graphdef import GraphDef, all_nodes

# These keep a function from being inlined, or have a loop turned into TensorFlow 1's Switch and Merge.
_HINTS = (
    "api_implements", "api_preferred_device", "_noinline", "_implements", "_XlaMustCompile",
    "_lower_using_switch_merge",
)  # fmt: skip


def inlined(graph: GraphDef, keep: Iterable[str]) -> GraphDef:
    """The graph with its function calls expanded. Loops and conditionals keep their bodies."""
    if not graph.library.function:
        return graph
    _allow_inlining(graph)
    return _optimized(graph, keep, ["function"])


def _allow_inlining(graph: GraphDef) -> None:
    for holder in (*graph.library.function, *all_nodes(graph)):
        for name in _HINTS:
            if name in holder.attr:
                del holder.attr[name]


def folded(graph: GraphDef, keep: Iterable[str]) -> GraphDef:
    # These are the steps that tf2onnx runs, and whose results its patterns expect.
    _allow_inlining(graph)
    return _optimized(graph, keep, ["constfold", "function", "dependency"])


def _optimized(graph: GraphDef, keep: Iterable[str], steps: list[str]) -> GraphDef:
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers[:] = steps
    options.min_graph_nodes = -1
    options.function_optimization = options.AGGRESSIVE
    options.experimental_disable_folding_quantization_emulation = True
    meta = tf.compat.v1.MetaGraphDef(graph_def=graph)
    meta.collection_def["train_op"].node_list.value.extend(keep)
    return tf_optimizer.OptimizeGraph(config, meta)
