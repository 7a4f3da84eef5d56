"""Linear systems, running values and searches, against numpy."""

import numpy as np
import pytest

from tests.passes.lowering.support import Case
from tests.support.models import random

OWN, SQUARE = {"domain": "trtbuild"}, [(0, 1), (0, 2)]
# A zero on the diagonal needs pivoting.
MATRICES = (random(2, 4, 4) + 4 * np.eye(4, dtype=np.float32)[::-1]) * (1 - np.eye(4, dtype=np.float32))
SIDES, ROWS = random(2, 4, 3), random(3, 11)
TABLE, SOUGHT = np.sort(random(2, 7).round()), np.float32([[-9, -1, 0, 0.5, 1, 9, np.nan]] * 2)
HIDDEN = np.where(ROWS < 0, -np.inf, 100 * ROWS).astype(np.float32)
COUNTS = (ROWS * 9).astype(np.int64)


def running(x, combine, **attrs):
    return Case("Running", x, combine=combine, axis=1, free=[(0, 1)], **OWN, **attrs)


CASES = {
    "inverse": (Case("Inverse", MATRICES, domain="com.microsoft", free=[(0, 0)]), np.linalg.inv(MATRICES)),
    "free inverse": (Case("Inverse", MATRICES, domain="com.microsoft", free=SQUARE), np.linalg.inv(MATRICES)),
    "free det": (Case("Det", MATRICES, free=SQUARE), np.linalg.det(MATRICES)),
    "solve": (Case("Solve", MATRICES, SIDES, **OWN), np.linalg.solve(MATRICES, SIDES)),
    "free solve": (
        Case("Solve", MATRICES, SIDES, free=[*SQUARE, (1, 1)], **OWN),
        np.linalg.solve(MATRICES, SIDES),
    ),
    "max": (running(ROWS, "Max"), np.maximum.accumulate(ROWS, 1)),
    "min": (running(COUNTS, "Min", reverse=1), np.minimum.accumulate(COUNTS[:, ::-1], 1)[:, ::-1]),
    "product": (running(ROWS, "Mul"), np.cumprod(ROWS, 1)),
    "log-sum-exp": (running(HIDDEN, "LogAddExp"), np.logaddexp.accumulate(HIDDEN, 1)),
    "left": (Case("SearchSorted", TABLE[0], SOUGHT, free=[(0, 0)], **OWN), np.searchsorted(TABLE[0], SOUGHT)),
    "right by row": (
        Case("SearchSorted", TABLE, SOUGHT, right=1, free=[(1, 1)], **OWN),
        np.stack([np.searchsorted(row, SOUGHT[0], "right") for row in TABLE]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_lowered_once_and_builds(name, tmp_path):
    case, expected = CASES[name]
    case.lowered([expected])
    case.built(tmp_path, [expected])


def test_what_has_no_rule_is_left_alone():
    assert "no running 'Xor'" in running(ROWS, "Xor").declined()
    assert "65 rows" in Case("Solve", random(65, 65), random(65, 1), **OWN).declined()
