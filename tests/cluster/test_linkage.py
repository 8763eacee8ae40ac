"""The hierarchy of a spanning tree, against merging its edges one by one."""

import numpy as np
import pytest

from arrowgpu.backends.placement import move_array
from arrowgpu.cluster import linkage

SHAPES = {
    "path": lambda later, rng: later - 1,
    "star": lambda later, rng: 0 * later,
    "binary": lambda later, rng: (later - 1) // 2,
    "random": lambda later, rng: rng.integers(0, later),
    "caterpillar": lambda later, rng: np.maximum(later - 1 - (later + 1) % 2, 0),
}
ORDERS = {
    "rising": lambda later, rng: later - 1,
    "falling": lambda later, rng: later[::-1] - 1,
    "shuffled": lambda later, rng: rng.permutation(len(later)),
    "in pairs": lambda later, rng: np.argsort(later & -later, kind="stable"),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_that_of_merging_edge_by_edge(device, monkeypatch, shape, order):
    monkeypatch.setattr(linkage, "_FEWEST_ON_A_GPU", 2)
    rng = np.random.default_rng(0)
    for count in (2, 3, 4, 5, 64, 501):
        later = np.arange(1, count)
        edges = rng.permutation(count)[np.stack([SHAPES[shape](later, rng), later])][
            :, ORDERS[order](later, rng)
        ]
        # Node i is row i, and then merge i - count.
        tops, parents, sizes = np.arange(count), np.full(2 * count - 1, count - 1), []
        for merge, ends in enumerate(edges.T):
            parents[tops[ends]] = merge
            members = np.isin(tops, tops[ends])
            tops[members] = count + merge
            sizes.append(members.sum())
        found = linkage.single_linkage(*(move_array(ends.copy(), device) for ends in edges))
        assert found.first_merges.tolist() + found.parents.tolist() == parents.tolist()
        assert found.sizes.tolist() == sizes
