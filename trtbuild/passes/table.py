"""Every pass, in the order in which they run."""

from collections.abc import Callable

from trtbuild.passes.batch import free_batch
from trtbuild.passes.cleanup.conv_affine import fold_into_conv
from trtbuild.passes.cleanup.duplicates import merge_duplicates
from trtbuild.passes.cleanup.identities import remove_identities
from trtbuild.passes.cleanup.layout_regions import cancel_transposes
from trtbuild.passes.cleanup.matmul_bias import fold_into_gemm
from trtbuild.passes.cleanup.no_ops import remove_no_ops
from trtbuild.passes.cleanup.pools import unpad_pools
from trtbuild.passes.cleanup.reshape_targets import constant_reshapes
from trtbuild.passes.cleanup.transposes import merge_transposes
from trtbuild.passes.context import Context
from trtbuild.passes.control_flow.accumulators import stack_accumulators
from trtbuild.passes.control_flow.branches import inline_branches
from trtbuild.passes.control_flow.counter_slices import gather_counter_slices
from trtbuild.passes.control_flow.early_exits import trim_stacked_outputs
from trtbuild.passes.control_flow.invariants import simplify_loops
from trtbuild.passes.control_flow.optionals import lower_optionals
from trtbuild.passes.control_flow.sequences import lower_sequences
from trtbuild.passes.control_flow.trip_counts import count_loops
from trtbuild.passes.control_flow.unrolling import unroll_refused_loops, unroll_short_loops
from trtbuild.passes.cut import cut
from trtbuild.passes.explicit_batch import explicit_batch
from trtbuild.passes.folding.constants import fold_constants
from trtbuild.passes.folding.known_values import fold_known_values
from trtbuild.passes.free_sizes import free_sizes
from trtbuild.passes.freeze import freeze
from trtbuild.passes.fused import expand_fused
from trtbuild.passes.lowering import lower
from trtbuild.passes.mixed_types import mixed_types
from trtbuild.passes.nonzero.compaction import compact_nonzero
from trtbuild.passes.nonzero.rows import scatter_rows
from trtbuild.passes.nonzero.uniform import nonzero_to_range
from trtbuild.passes.nonzero.where import nonzero_to_where
from trtbuild.passes.pad import pad
from trtbuild.passes.raise_opset import inline_functions, raise_opset
from trtbuild.passes.resize_sizes import resize_sizes
from trtbuild.passes.squeezes import name_squeezed_axes

# A pass is known by its function's name, in reports and in `rewrite.skip`.
Pass = Callable[[Context], None]

# Once each, and they cannot be skipped. The profiles are matched to the inputs between the two.
AS_CONFIGURED: tuple[Pass, ...] = (cut, freeze)
SET_UP: tuple[Pass, ...] = (explicit_batch, inline_functions, raise_opset)

# These three tiers repeat to a fixed point. A tier runs only while those above it find nothing to do.
CORRECTIONS: tuple[Pass, ...] = (mixed_types, resize_sizes, name_squeezed_axes, free_batch, free_sizes)
EXACT: tuple[Pass, ...] = (
    remove_identities,
    unpad_pools,
    expand_fused,
    fold_constants,
    fold_into_conv,
    merge_transposes,
    inline_branches,
    lower_optionals,
    lower_sequences,
    fold_known_values,
    remove_no_ops,
    constant_reshapes,
    merge_duplicates,
    cancel_transposes,
    fold_into_gemm,
    nonzero_to_range,
    scatter_rows,
    nonzero_to_where,
    simplify_loops,
    count_loops,
    unroll_short_loops,
    stack_accumulators,
    gather_counter_slices,
)
FOR_THE_BACKEND: tuple[Pass, ...] = (unroll_refused_loops, trim_stacked_outputs, compact_nonzero, lower)

# These rewrite a node from what is known of the nodes before it, and so can also be shown one node at a time
# (`Context.focus`). They then add nodes only beside it or in its subgraphs, and never rebuild the graph.
NODE_BY_NODE: frozenset[Pass] = frozenset({
    resize_sizes, remove_identities, expand_fused, fold_constants, inline_branches, lower_optionals,
    lower_sequences, fold_known_values, remove_no_ops, constant_reshapes, nonzero_to_range, simplify_loops,
    count_loops, unroll_short_loops, stack_accumulators, gather_counter_slices, unroll_refused_loops, lower,
})  # fmt: skip

# Once, on the settled graph, which is then settled again.
LAST: tuple[Pass, ...] = (pad,)
