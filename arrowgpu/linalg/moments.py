"""The mean and centred products of a shard's columns, and of several together."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.placement import move, move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.errors import InvalidValueError
from arrowgpu.linalg.source import (
    Piece,
    Shard,
    Source,
    finite_float64,
    pieces,
    rows_at_once,
    solving_device,
    spans,
)
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.search.missing import unusable_rows
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import densified
from arrowgpu.vectors.sparse import Sparse

_ROWS_SAMPLED = 15
_ROWS_HELD = 10
# The products, their shares, and the eigenvectors with their workspace.
_COPIES_OF_PRODUCTS = 6
_NONE = np.empty(0, np.int64)


class Moments(NamedTuple):
    """What some consecutive rows add up to. Targets count as further columns."""

    seen: int
    """The rows, missing ones included."""
    present: int
    """The rows that are not missing and have some weight."""
    weight: float
    mean: np.ndarray
    products: Array
    """The weighted products of deviations from the mean, for each two columns; or only the diagonal."""
    unusable: np.ndarray
    """The positions of rows that were left out because they hold NaN or inf."""


def whole_moments(source: Source) -> Moments:
    """With the products of each two columns, on a device that has room to solve with them."""
    what = f"the products of {source.width:,} columns with each other"
    device = solving_device(source, _COPIES_OF_PRODUCTS * 8 * source.width**2, what)
    return merged(source.map(accumulate, device))


def diagonal_moments(source: Source) -> Moments:
    """With only each column's squares, on the host."""
    return merged(source.map(accumulate, "cpu", True))


def merged(parts: Sequence[Moments]) -> Moments:
    """The moments of all the rows. No sum is ever taken about the origin, so nothing cancels."""
    return reduce(_pair, parts)


def _pair(first: Moments, second: Moments) -> Moments:
    seen, count, weight = (
        first.seen + second.seen,
        first.present + second.present,
        first.weight + second.weight,
    )
    unusable = np.concatenate([first.unusable, second.unusable + first.seen])
    if not first.present or not second.present:
        return (first if first.present else second)._replace(seen=seen, unusable=unusable)
    step, share = second.mean - first.mean, second.weight / weight
    with on_device_of(first.products):
        products = first.products + second.products + outer(step, first.weight * share, first.products)
    return Moments(seen, count, weight, first.mean + share * step, products, unusable)


def outer(vector: np.ndarray, factor: float, like: Array) -> Array:
    """`factor` times the products of the host `vector`'s values, in the form and on the device of `like`."""
    scaled = move_array(vector * np.sqrt(factor), device_of(like))
    return scaled * scaled if like.ndim == 1 else scaled[:, None] * scaled


def accumulate(shard: Shard, device: str = "cpu", diagonal: bool = False) -> Moments:
    """One pass over a shard. The products come back on `device`.

    Rows are shifted by a typical one before they are multiplied, and the small rest of the mean is taken out
    afterwards. A NaN or an inf shows in the sums; only then are the rows searched for it.
    """
    backend = shard.backend
    # The sums would not show a NaN in a row of no weight, nor one among the entries of sparse rows.
    shows_in_sums = isinstance(shard.rows, Dense) and (shard.weights is None or shard.weights.all())
    moments = _accumulated(backend, shard, _NONE, device, diagonal) if shows_in_sums else None
    if moments is None:
        moments = _accumulated(backend, shard, unusable_rows(shard.rows, Metric.EUCLIDEAN), device, diagonal)
    if moments is None:
        raise InvalidValueError(
            "the values are so large that their squares overflow float64; scale them down"
        )
    return moments


def _accumulated(
    backend: Backend, shard: Shard, unusable: np.ndarray, device: str, diagonal: bool
) -> Moments | None:
    """None if a sum is not finite."""
    seen, weights = len(shard.rows), shard.live_weights(unusable)
    count, weight = (
        (seen, float(seen)) if weights is None else (int(np.count_nonzero(weights)), weights.sum())
    )
    if not count:
        return Moments(seen, 0, 0.0, np.zeros(shard.columns), np.zeros(0), unusable)

    def attempt(budget: Budget) -> Moments | None:
        if diagonal and isinstance(shard.rows, Sparse):
            blocks = pieces(shard, weights, budget, 8 * _ROWS_HELD * shard.columns)
            whole = merged([_of_sparse(backend, piece, weights) for piece in blocks])
            return whole._replace(unusable=unusable) if np.isfinite(whole.products).all() else None
        shift = _typical_row(shard, weights)
        totals = _shifted_totals(backend, shard, weights, move_array(shift, backend.device), budget, diagonal)
        if totals is None:
            return None
        rest, products = to_host(totals[-1]) / weight, totals[0] if diagonal else totals[:-1]
        products -= outer(rest, weight, products)
        return Moments(seen, count, weight, shift + rest, move_array(products, device), unusable)

    return within_memory(backend, attempt)


def _typical_row(shard: Shard, weights: np.ndarray | None) -> np.ndarray:
    """Each column's median in an even sample: near the mean, and exactly the value of a constant column."""
    shares = (np.arange(_ROWS_SAMPLED) + 0.5) / _ROWS_SAMPLED
    if weights is None:
        positions = (shares * len(shard.rows)).astype(np.int64)
    else:
        # The heaviest row of each run in which another share of the weight is reached.
        run = max(1, len(weights) // 1024)
        reached = np.cumsum(np.add.reduceat(weights, np.arange(0, len(weights), run)))
        starts = np.searchsorted(reached, shares * reached[-1]) * run
        positions = np.array([start + weights[start : start + run].argmax() for start in starts])
    rows = shard.rows.take(positions)
    sample = move(densified(rows), "cpu").matrix.astype(np.float64)
    if shard.targets is not None:
        sample = np.hstack([sample, to_host(Dense(shard.targets).take(positions).values)])
    return np.sort(sample, axis=0)[_ROWS_SAMPLED // 2].copy()


def _shifted_totals(
    backend: Backend, shard: Shard, weights: np.ndarray | None, shift: Array, budget: Budget, diagonal: bool
) -> Array | None:
    """The products, or a row of squares, and then a row of sums."""
    operations, columns, xp, totals = backend.linalg, shard.columns, namespace(shift), None
    step = max(columns, operations.PRODUCTS_AT_ONCE / columns**2)
    if diagonal or isinstance(shard.rows, Sparse):
        step = rows_at_once(backend, budget, 2 * columns, 0)
    held = 8 * columns * (_ROWS_HELD if diagonal else _ROWS_HELD + 3 * columns)
    with Progress("summing", len(shard.rows)) as task:
        for piece in pieces(shard, weights, budget, held):
            for part in spans(len(piece.rows), step):
                rows = piece.shifted(part, shift)
                if diagonal:
                    shifted = operations.written_out(rows)
                    sums = shifted.sum(axis=0) if rows.scales is None else rows.scales.dot(shifted)
                    shifted *= shifted
                    found = xp.stack([shifted.sum(axis=0), sums])
                else:
                    found = operations.products(rows, budget.work_bytes // 2)
                totals = found if totals is None else xp.add(totals, found, out=totals)
                if not np.isfinite(to_host(totals[0] if diagonal else totals.diagonal()).sum()):
                    return None
                task.advance(len(rows.matrix))
    return totals


def _of_sparse(backend: Backend, piece: Piece, weights: np.ndarray | None) -> Moments:
    """The diagonal moments of a block, from its entries alone."""
    assert isinstance(piece.rows, Sparse)
    rows, operations = finite_float64(piece.rows), backend.linalg
    csr, seen = rows.csr, len(rows)
    xp = namespace(csr.values)
    own = np.ones(seen) if weights is None else weights[piece.start : piece.start + seen]
    count, weight, each = int(np.count_nonzero(own)), float(own.sum()), move_array(own[:, None], rows.device)
    if not count:
        return Moments(seen, 0, 0.0, _NONE, _NONE, _NONE)

    def column_sums(values: Array) -> Array:
        return operations.transposed_times(Sparse(csr._replace(values=values), rows.dim), each)[:, 0]

    mean = operations.transposed_times(rows, each)[:, 0] / weight
    weight_of_zeros = xp.maximum(weight - column_sums(xp.ones(len(csr.values))), 0)
    squares = column_sums((csr.values - mean[csr.indices]) ** 2) + weight_of_zeros * mean**2
    if piece.targets is not None:
        targets = xp.where(each > 0, piece.targets, 0.0)
        centre = (each * targets).sum(axis=0) / weight
        mean = xp.concatenate([mean, centre])
        squares = xp.concatenate([squares, (each * (targets - centre) ** 2).sum(axis=0)])
    return Moments(seen, count, weight, to_host(mean), to_host(squares), _NONE)
