import math

from hypothesis import given
from hypothesis import strategies as st

from trtbuild.precision.search import Limits, search
from trtbuild.precision.trials import NO_MARGIN, WIDE_MARGIN, Verdict


def searched(errors, weights=None, for_margin=0.5, work=math.inf):
    """Errors add up, and the tolerance is 1. Returns what was found, and how many trials that took."""
    trials = []

    def trial(spared, examples):
        trials.append(spared)
        error = sum(value for name, value in errors.items() if name not in spared)
        margin = WIDE_MARGIN if 4 * error <= 1 else NO_MARGIN if error <= 1 else 0
        return Verdict(margin, error, [] if margin else ["missed"], ["example"], work=1)

    found = search(
        weights or dict.fromkeys(errors, 0), trial, Limits(work, math.inf, for_margin, 1.0, prune=False)
    )
    return found, len(trials)


@given(st.sets(st.integers(0, 199), max_size=4))
def test_a_few_culprits_among_many_nodes_take_few_trials(culprits):
    found, trials = searched({str(index): 5.0 if index in culprits else 1e-6 for index in range(200)})
    assert set(found.spared) == set(map(str, culprits))
    assert trials <= 1 + 20 * len(culprits)


def test_the_layer_with_fewer_weights_is_spared_first():
    found, _ = searched(
        {"large": 0.2, "small": 0.2, "fine": 0.0}, {"large": 10**6, "small": 10, "fine": 10**6}
    )
    assert found.spared == ["small"]


def test_margin_is_not_bought_beyond_its_budget():
    found, _ = searched(dict.fromkeys("abcdefghij", 0.1), for_margin=0.31)
    assert len(found.spared) <= 3 and found.verdict.margin == NO_MARGIN


def test_the_tolerance_itself_may_cost_more_but_no_more_than_it_needs():
    found, _ = searched({str(index): 0.3 for index in range(20)})
    assert len(found.spared) == 17


def test_the_search_ends_by_its_work_and_not_by_the_clock():
    errors = {str(index): 5.0 if index % 9 == 0 else 1e-6 for index in range(200)}
    (found, trials), (again, _) = (searched(errors, work=12) for _ in range(2))
    assert (trials, found.out_of_work, found.timed_out) == (12, True, False)
    assert found == again
