"""Every pass, in the order in which they run."""

from trtbuild.passes.batch import free_batch
from trtbuild.passes.bounding import bound_sizes
from trtbuild.passes.cleanup.conv_affine import fold_into_conv
from trtbuild.passes.cleanup.duplicates import merge_duplicates
from trtbuild.passes.cleanup.identities import remove_identities
from trtbuild.passes.cleanup.layout_regions import cancel_transposes
from trtbuild.passes.cleanup.matmul_bias import fold_into_gemm
from trtbuild.passes.cleanup.no_ops import remove_no_ops
from trtbuild.passes.cleanup.pools import unpad_pools
from trtbuild.passes.cleanup.reshape_targets import constant_reshapes
from trtbuild.passes.cleanup.transposes import merge_transposes
from trtbuild.passes.control_flow.accumulators import stack_accumulators
from trtbuild.passes.control_flow.branches import inline_branches
from trtbuild.passes.control_flow.counter_slices import gather_counter_slices
from trtbuild.passes.control_flow.early_exits import trim_stacked_outputs
from trtbuild.passes.control_flow.invariants import simplify_loops
from trtbuild.passes.control_flow.nested_branches import select_in_branches
from trtbuild.passes.control_flow.optionals import lower_optionals
from trtbuild.passes.control_flow.segments import reduce_segments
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
from trtbuild.passes.fusing.dilations import dilate_convs
from trtbuild.passes.fusing.flat_transposes import unflatten_transposes
from trtbuild.passes.fusing.gelu import fuse_gelu
from trtbuild.passes.fusing.late_norms import move_before_norms
from trtbuild.passes.fusing.norms import fuse_norms
from trtbuild.passes.fusing.projections import merge_projections
from trtbuild.passes.fusing.tied_weights import share_tied_weights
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
from trtbuild.passes.traced_lengths import free_traced_lengths
from trtbuild.rewrite.context import Pass

# Once each, and they cannot be skipped. The profiles are matched to the inputs between the two.
AS_CONFIGURED = (Pass("cut", cut), Pass("freeze", freeze))
SET_UP = (
    Pass("explicit_batch", explicit_batch),
    Pass("inline_functions", inline_functions),
    Pass("raise_opset", raise_opset),
)

# These three tiers repeat to a fixed point. A tier runs only while those above it find nothing to do.
CORRECTIONS = (
    Pass("mixed_types", mixed_types),
    Pass("resize_sizes", resize_sizes, node_by_node=True),
    Pass("name_squeezed_axes", name_squeezed_axes),
    Pass("free_traced_lengths", free_traced_lengths),
    Pass("free_batch", free_batch),
    Pass("free_sizes", free_sizes),
)
EXACT = (
    Pass("remove_identities", remove_identities, node_by_node=True),
    Pass("unpad_pools", unpad_pools),
    Pass("expand_fused", expand_fused, node_by_node=True),
    Pass("fold_constants", fold_constants, node_by_node=True),
    Pass("fold_into_conv", fold_into_conv),
    Pass("merge_transposes", merge_transposes),
    Pass("inline_branches", inline_branches, node_by_node=True),
    Pass("lower_optionals", lower_optionals, node_by_node=True),
    Pass("lower_sequences", lower_sequences, node_by_node=True),
    Pass("fold_known_values", fold_known_values, node_by_node=True),
    Pass("remove_no_ops", remove_no_ops, node_by_node=True),
    Pass("constant_reshapes", constant_reshapes, node_by_node=True),
    Pass("merge_duplicates", merge_duplicates),
    Pass("cancel_transposes", cancel_transposes),
    Pass("fold_into_gemm", fold_into_gemm),
    Pass("nonzero_to_range", nonzero_to_range, node_by_node=True),
    Pass("scatter_rows", scatter_rows),
    Pass("nonzero_to_where", nonzero_to_where),
    Pass("simplify_loops", simplify_loops, node_by_node=True),
    Pass("count_loops", count_loops, node_by_node=True),
    Pass("reduce_segments", reduce_segments, node_by_node=True),
    Pass("unroll_short_loops", unroll_short_loops, node_by_node=True),
    Pass("stack_accumulators", stack_accumulators, node_by_node=True),
    Pass("gather_counter_slices", gather_counter_slices, node_by_node=True),
)
BOUND_SIZES = Pass("bound_sizes", bound_sizes)
COMPACT_NONZERO = Pass("compact_nonzero", compact_nonzero)
LOWER = Pass("lower", lower, node_by_node=True)
FOR_THE_BACKEND = (
    Pass("unroll_refused_loops", unroll_refused_loops, node_by_node=True),
    Pass("select_in_branches", select_in_branches),
    Pass("trim_stacked_outputs", trim_stacked_outputs),
    BOUND_SIZES,
    COMPACT_NONZERO,
    LOWER,
)

# Once, on the settled graph, which is then settled again.
LAST = (Pass("pad", pad),)

# A fourth tier for the last settling, so that no other pass needs to know the forms that these leave.
FOR_SPEED = (
    Pass("dilate_convs", dilate_convs),
    Pass("unflatten_transposes", unflatten_transposes),
    Pass("fuse_norms", fuse_norms),
    Pass("fuse_gelu", fuse_gelu),
    Pass("move_before_norms", move_before_norms),
    Pass("merge_projections", merge_projections),
    Pass("share_tied_weights", share_tied_weights),
)
