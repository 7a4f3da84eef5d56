"""A quick slice of `make fuzz`, and the evidence that it can find a fault."""

from functools import partial

import pytest

from fuzz import faults
from fuzz.cases import generate
from fuzz.judging import FAULTS, ends_as, judge
from fuzz.motifs import MOTIFS
from fuzz.shrinking import shrink
from trtbuild.passes import table

# For each pass, a motif that makes it fire, and the kind of case that this needs.
FIRED_BY = {
    "mixed_types": "mixed_sizes", "resize_sizes": "scales_from_sizes", "name_squeezed_axes": "squeeze_all",
    "free_batch": "baked_reshape fixed", "free_sizes": "baked_reshape fixed", "remove_identities": "choose",
    "unpad_pools": "pool", "expand_fused": "fused", "fold_constants": "constants_only",
    "fold_into_conv": "convolution", "merge_transposes": "transpose", "inline_branches": "branch",
    "lower_optionals": "optional", "lower_sequences": "sequence", "fold_known_values": "size_as_a_value",
    "remove_no_ops": "neutral", "constant_reshapes": "computed_reshape", "merge_duplicates": "repeated",
    "cancel_transposes": "between_transposes", "fold_into_gemm": "dense",
    "nonzero_to_range": "nonzero_of_ones",
    "scatter_rows": "masked_rows", "nonzero_to_where": "masked_update", "simplify_loops": "counted_loop",
    "count_loops": "while_loop", "unroll_short_loops": "counted_loop", "stack_accumulators": "growing_loop",
    "gather_counter_slices": "sliding_loop", "unroll_refused_loops": "growing_loop",
    "trim_stacked_outputs": "early_exit", "compact_nonzero": "masked_by_place",
    "bound_sizes": "selected_then_moved", "pad": "unary padded",
    "reduce_segments": "bags", "free_traced_lengths": "traced_attention",
    "dilate_convs": "space_to_batch", "unflatten_transposes": "flattened_transpose",
    "fuse_norms": "written_norm",
    "fuse_gelu": "written_gelu", "move_before_norms": "norm_then_moves",
    "merge_projections": "projected_heads",
    "share_tied_weights": "tied_table", "select_in_branches": "nested_branch",
}  # fmt: skip
TIERS = (table.CORRECTIONS, table.EXACT, table.FOR_THE_BACKEND, table.LAST, table.FOR_SPEED)
PASSES = [each.name for tier in TIERS for each in tier]


def cases_with(motif, kind="dynamic"):
    cases = (generate(seed, [MOTIFS[motif]], kind) for seed in range(1000))
    return (case for case in cases if case.source.graph.node)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_graphs_are_right_or_refused(tmp_path, first):
    outcomes = {seed: judge(generate(seed), tmp_path / "case") for seed in range(first, first + 50)}
    assert {seed: each.why for seed, each in outcomes.items() if each.verdict in FAULTS} == {}
    assert sum(each.verdict == "right" for each in outcomes.values()) >= 40


@pytest.mark.parametrize("name", [name for name in PASSES if name != "lower"])
def test_every_pass_has_a_motif(tmp_path, name):
    outcomes = (judge(case, tmp_path / "case") for case in cases_with(*FIRED_BY[name].split()))
    assert next(each for each in outcomes if name in each.fired).verdict not in FAULTS


@pytest.mark.parametrize(
    ("fault", "verdict", "motif", "op"),
    [
        ("drops_a_high_bound", "wrong", "clip", "Clip"),
        ("skips_a_rare_branch", "wrong", "branch", "If"),
        ("tanh_for_a_sine", "mismatch", "unary", "Sin"),
    ],
)
def test_a_planted_fault_is_found_and_shrunk(tmp_path, fault, verdict, motif, op):
    fails = partial(ends_as, verdict, tmp_path / "case", "verify")
    cases = (
        generate(seed, [MOTIFS[motif], MOTIFS["unary"], MOTIFS["dense"]] * 2, "dynamic")
        for seed in range(1000)
    )
    with faults.planted(fault):
        small = shrink(next(filter(fails, cases)), fails)
    assert op in [node.op_type for node in small.source.graph.node]
    assert len(small.source.graph.node) <= 5
    assert not fails(small)
