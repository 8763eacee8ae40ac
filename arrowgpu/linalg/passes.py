"""Passes that multiply the centred rows by a few vectors, for columns too wide to multiply by themselves."""

from functools import reduce
from operator import add

import numpy as np

from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.linalg.source import Piece, Shard, Source, finite_float64, pieces, rows_at_once, spans
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.missing import unusable_rows
from arrowgpu.vectors.arrays import Array, device_of, namespace
from arrowgpu.vectors.row_moves import zero_rows
from arrowgpu.vectors.sparse import Sparse

# The totals, the factors, and what each product makes on its way.
_COPIES_OF_TOTALS = 5


def products_times(source: Source, centre: np.ndarray, factors: Array) -> Array:
    """`X.T @ W @ X @ factors`, on the device of `factors`. X is the rows less `centre`, and W the weights."""
    return reduce(add, source.map(shard_products, centre, factors, device_of(factors)))


def products_with_targets(source: Source, centre: np.ndarray, device: str) -> Array:
    """`X.T @ W @ Y`, where Y is the targets less the end of `centre`."""
    return reduce(add, source.map(shard_products, centre, None, device))


def shard_products(shard: Shard, centre: np.ndarray, factors: Array | None, device: str) -> Array:
    backend, width = shard.backend, shard.rows.width
    weights = shard.live_weights(unusable_rows(shard.rows, Metric.EUCLIDEAN))
    columns = len(centre) - width if factors is None else factors.shape[1]

    def one_pass(few: slice, budget: Budget) -> Array:
        shift = move_array(centre, backend.device)
        here = None if factors is None else move_array(factors[:, few], backend.device)
        totals = zero_rows(shift, (width, few.stop - few.start), np.float64)
        # A solver on this device holds up to a share of the limit as large as the working memory.
        held = _COPIES_OF_TOTALS * totals.nbytes + (budget.work_bytes if device == backend.device else 0)
        with Progress("multiplying", len(shard.rows)) as task:
            for piece in pieces(shard, weights, budget, held):
                add_piece = _add_sparse if isinstance(piece.rows, Sparse) else _add_dense
                add_piece(backend, piece, shift, here, totals, budget, task)
        return move_array(totals, device)

    def attempt(budget: Budget) -> Array:
        # Under a memory limit the factors go a few at a time, at a pass for each few.
        step = columns if factors is None else budget.work_bytes // (8 * width * _COPIES_OF_TOTALS)
        found = [one_pass(few, budget) for few in spans(columns, step)]
        return found[0] if len(found) == 1 else namespace(found[0]).concatenate(found, axis=1)

    return within_memory(backend, attempt)


def _add_dense(
    backend: Backend,
    piece: Piece,
    shift: Array,
    factors: Array,
    totals: Array,
    budget: Budget,
    task: Progress,
) -> None:
    width = len(totals)
    if factors is not None:
        piece, shift = piece._replace(targets=None), shift[:width]
    for part in spans(len(piece.rows), rows_at_once(backend, budget, len(shift), totals.shape[1])):
        shifted = backend.linalg.written_out(piece.shifted(part, shift))
        if factors is None:
            totals += shifted.T.dot(shifted[:, width:])[:width]
        else:
            totals += shifted.T.dot(shifted.dot(factors))
        task.advance(len(shifted))


def _add_sparse(
    backend: Backend,
    piece: Piece,
    shift: Array,
    factors: Array,
    totals: Array,
    budget: Budget,
    task: Progress,
) -> None:
    """The rows stay sparse: the centre is taken out of their products instead."""
    assert isinstance(piece.rows, Sparse)
    rows, operations, xp = finite_float64(piece.rows), backend.linalg, namespace(totals)
    centre = shift[: rows.dim]
    for few in spans(totals.shape[1], budget.work_bytes // (8 * len(rows))):
        if factors is None:
            assert piece.targets is not None
            images = piece.targets[:, few] - shift[rows.dim :][few]
            if piece.scales is not None:
                images = xp.where(piece.scales[:, None] > 0, images, 0.0)
        else:
            images = operations.sparse_times(rows, factors[:, few])
            images -= centre.dot(factors[:, few])
        if piece.scales is not None:
            images *= (piece.scales * piece.scales)[:, None]
        totals[:, few] += operations.transposed_times(rows, images)
        totals[:, few] -= centre[:, None] * xp.ones(len(rows)).dot(images)
    task.advance(len(rows))
