"""Combining the neighbours found in separate parts of a column."""

import numpy as np

from arrowgpu.backends.protocol import Neighbours


def merge(earlier: Neighbours, later: Neighbours, offset: int, k: int) -> Neighbours:
    """The k nearest of two sorted lines. `later` counts its rows from `offset`, past all of `earlier`."""
    if not isinstance(earlier.distances, np.ndarray):
        from arrowgpu.backends.cuda.topk.merge import merge_sorted

        return merge_sorted(earlier, later, offset, k)
    shifted = np.where(later.positions < 0, -1, later.positions + offset)
    distances = np.concatenate([earlier.distances, later.distances], axis=1)
    positions = np.concatenate([earlier.positions, shifted], axis=1)
    # Stable, so ties keep the earlier row; the NaN that fills short lines sorts last.
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbours(np.take_along_axis(distances, order, 1), np.take_along_axis(positions, order, 1))
