import numpy as np
import pytest

from tests.support import models
from trtbuild import Error
from trtbuild.config.precision import DataSection
from trtbuild.profiles import Point
from trtbuild.samples.seeded import random_feed


def feed_for(nodes, kind="float", name="x", ranges=None, seed=0, **weights):
    model = models.model(f"g ({kind}[4,500] {name}) => (float[a] y) {{ {nodes} }}", **weights)
    return random_feed(model, Point({name: (4, 500)}), DataSection(ranges=ranges or {}), seed)[name]


def test_ids_cover_their_table_and_stay_inside_it():
    ids = feed_for("i = Cast<to=7>(x) y = Gather(w, i)", "int32", w=models.random(20, 3))
    assert (ids.dtype, ids.min(), ids.max()) == (np.int32, 0, 19)


def test_floats_are_negative_too_unless_a_logarithm_reads_them():
    assert feed_for("y = Relu(x)").min() < 0
    assert feed_for("y = Log(x)").min() >= 0


def test_a_mask_never_hides_a_whole_row():
    mask = feed_for("y = Cast<to=1>(attention_mask)", "int64", "attention_mask")
    assert mask[:, 0].all()
    assert not mask.all()


@pytest.mark.parametrize(("kind", "span"), [("int32", (0.2, 0.7)), ("uint8", (0, 300)), ("float", (0, 1e39))])
def test_a_range_that_the_type_cannot_hold_is_refused(kind, span):
    with pytest.raises(Error, match="does not suit 'x'"):
        feed_for("y = Cast<to=1>(x)", kind, ranges={"x": span})


def test_ranges_and_seeds_are_obeyed():
    first, again, other = (feed_for("y = Relu(x)", ranges={"x:0": (10, 20)}, seed=seed) for seed in (0, 0, 1))
    assert 10 <= first.min() < first.max() <= 20
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
