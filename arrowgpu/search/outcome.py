"""What a search gives, and putting it together from a column's blocks."""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Matches, Neighbours
from arrowgpu.vectors.arrays import device_of, namespace, on_device_of
from arrowgpu.vectors.window import Window

HIT_BYTES = 16
RESULTS_SHARE = 1 / 12
"""The part of a budget's row bytes for a search's results. Merging holds three times as much."""
# For this few hits, two transfers are quicker than the kernels of `nonzero`.
_DECIDED_ON_HOST = 4096


class Outcome(NamedTuple):
    found: Neighbours
    eligible: int
    unusable: np.ndarray


def no_hits(queries: int, k: int, device: str) -> Neighbours:
    filled = np.full((queries, k), np.nan), np.full((queries, k), -1, np.int64)
    return Neighbours(*(move_array(column, device) for column in filled))


def flattened(found: Neighbours) -> Matches:
    distances, positions = found
    with on_device_of(positions):
        is_few, is_on_host = positions.size <= _DECIDED_ON_HOST, isinstance(positions, np.ndarray)
        if is_few and not is_on_host:
            cells = np.array(np.nonzero(move_array(positions, "cpu") >= 0))
            asked_by, ranks = move_array(cells, device_of(positions))
        elif is_on_host and not is_few and positions[:, -1].min() >= 0:
            asked_by, ranks = np.indices(positions.shape).reshape(2, -1)
        else:
            asked_by, ranks = (positions >= 0).nonzero()
        if len(ranks) == positions.size:
            return Matches(asked_by, ranks, positions.ravel(), distances.ravel())
        return Matches(asked_by, ranks, positions[asked_by, ranks], distances[asked_by, ranks])


def side_by_side(hits: Matches, queries: int, width: int) -> Neighbours:
    """The reverse of `flattened`."""
    with on_device_of(hits.positions):
        xp, shape = namespace(hits.positions), (queries, width)
        found = Neighbours(xp.full(shape, np.nan), xp.full(shape, -1, np.int64))
        if len(hits.positions):
            cells = hits.queries, hits.ranks
            found.distances[cells], found.positions[cells] = hits.distances, hits.positions
    return found


def with_block(so_far: Outcome | None, block: Outcome, start: int, k: int) -> Outcome:
    """The outcome up to the end of the block that starts at row `start`. Nothing comes before the first."""
    if so_far is None:
        return block
    return Outcome(
        merge(so_far.found, block.found, start, k),
        so_far.eligible + block.eligible,
        np.concatenate([so_far.unusable, block.unusable + start]),
    )


def finished(outcome: Outcome | None, queries: Window, device: str) -> Outcome:
    """The outcome of all blocks, if there were any, with no hits for the queries that are null."""
    if outcome is None:
        return Outcome(no_hits(len(queries), 0, device), 0, np.empty(0, np.int64))
    if (valid := queries.valid) is not None and outcome.found.positions.size:
        null = move_array(np.flatnonzero(~valid), device)
        outcome.found.distances[null], outcome.found.positions[null] = np.nan, -1
    return outcome


def merging_bytes(hits: int, budget: Budget) -> int:
    """What to reserve beside the blocks. Hits beyond their share count as the caller's result."""
    return 3 * min(hits * HIT_BYTES, int((budget.row_bytes or 0) * RESULTS_SHARE))


def merge(earlier: Neighbours, later: Neighbours, offset: int, k: int) -> Neighbours:
    """The k nearest of two sorted results. `later` counts its rows from `offset`, past all of `earlier`."""
    if not isinstance(earlier.distances, np.ndarray):
        from arrowgpu.backends.cuda.topk.results import merge_sorted

        return merge_sorted(earlier, later, offset, k)
    shifted = np.where(later.positions < 0, -1, later.positions + offset)
    distances = np.concatenate([earlier.distances, later.distances], axis=1)
    positions = np.concatenate([earlier.positions, shifted], axis=1)
    # Stable, so ties keep the earlier row; the NaN that fills short results sorts last.
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbours(np.take_along_axis(distances, order, 1), np.take_along_axis(positions, order, 1))
