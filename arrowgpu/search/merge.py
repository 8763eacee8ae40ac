"""Combining the neighbours found in separate parts of a column."""

from arrowgpu.backends.protocol import Neighbours
from arrowgpu.vectors.arrays import namespace


def merge(earlier: Neighbours, later: Neighbours, offset: int, k: int) -> Neighbours:
    """The k nearest of both. `later` numbers its rows from `offset`, past every row of `earlier`."""
    xp = namespace(earlier.distances)
    shifted = xp.where(later.positions < 0, -1, later.positions + offset)
    distances = xp.concatenate([earlier.distances, later.distances], axis=1)
    positions = xp.concatenate([earlier.positions, shifted], axis=1)
    if not distances.size:
        return Neighbours(distances[:, :k], positions[:, :k])
    # Stable, so ties keep the earlier row; the NaN that fills short lines sorts last.
    order = xp.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbours(xp.take_along_axis(distances, order, 1), xp.take_along_axis(positions, order, 1))
