"""What PyTorch's exporter lacks or gets wrong, written in PyTorch operators that it gets right."""

from trtbuild.sources.pytorch.translations import (
    attention,
    complex_numbers,
    cumulative,
    distances,
    elementwise,
    factorizations,
    fourier,
    linear_systems,
    movement,
    pooling,
    quantization,
    recurrent,
    resizing,
    scatters,
    segments,
    sorting,
    special,
    statistics,
    warps,
    windows,
)
from trtbuild.sources.pytorch.translations.kit import Table

_FAMILIES = (
    attention, cumulative, distances, elementwise, factorizations, fourier, linear_systems, movement, pooling,
    quantization, recurrent, resizing, scatters, segments, sorting, special, statistics, warps, windows,
)  # fmt: skip
DECOMPOSITIONS: Table = {op: f for family in _FAMILIES for op, f in family.DECOMPOSITIONS.items()}
# These come first for a call that has a complex argument.
COMPLEX: Table = complex_numbers.DECOMPOSITIONS
