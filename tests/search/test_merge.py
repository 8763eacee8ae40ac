"""Merging results is a stable sort of both."""

import numpy as np
import pytest

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.search.outcome import merge
from tests.reference import host


def lines(random, queries, width):
    distances = np.sort(random.choice([-1.0, 0.0, 1.0, 2.0, np.inf, np.nan], (queries, width)), axis=1)
    return Neighbours(distances, np.where(np.isnan(distances), -1, np.arange(width)))


@pytest.mark.parametrize(
    ("queries", "widths", "k"),
    [
        (0, (3, 3), 3),
        (5, (0, 0), 3),
        (5, (0, 4), 3),
        (5, (4, 0), 9),
        (257, (10, 10), 10),
        (3, (700, 129), 800),
    ],
)
def test_merged_results(device, queries, widths, k):
    random, offset = np.random.default_rng(0), 1 << 33
    earlier, later = (lines(random, queries, width) for width in widths)
    moved = (Neighbours(*(move_array(column, device) for column in part)) for part in (earlier, later))
    distances, positions = map(host, merge(*moved, offset, k))
    assert positions.shape == (queries, min(k, sum(widths)))
    for query in range(queries):
        hits = [(d, p) for d, p in zip(earlier[0][query], earlier[1][query], strict=True) if p >= 0]
        hits += [(d, p + offset) for d, p in zip(later[0][query], later[1][query], strict=True) if p >= 0]
        hits = sorted(hits)[:k]
        hits += [(np.nan, -1)] * (positions.shape[1] - len(hits))
        np.testing.assert_array_equal(distances[query], [d for d, _ in hits])
        assert positions[query].tolist() == [p for _, p in hits]
