"""Solvers that know a symmetric, positive matrix only by its products with vectors. Each costs a pass."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, namespace, to_host

Times = Callable[[Array], Array]
"""The matrix times each column of the argument."""

BLOCKS_HELD = 6
_BLOCKS_KEPT = 2
_SPARE_VECTORS = 8
_MOST_PASSES = 1000
# Rounding leaves residuals of this size, relative to the matrix.
_NOISE = 1e-13


class Eigenpairs(NamedTuple):
    values: np.ndarray
    vectors: Array
    converged: bool = True


def block_size(wanted: int, most_rank: int) -> int:
    """How many vectors each pass takes. All of the matrix's range at once, if a basis would be as large."""
    block = wanted + _SPARE_VECTORS
    return most_rank if most_rank <= BLOCKS_HELD * block else block


def range_of(backend: Backend, times: Times, shape: tuple[int, int], random: np.random.Generator) -> Array:
    """Orthonormal columns that lean to the largest eigenvectors, and span them all if there are enough."""
    images = times(move_array(random.uniform(-1, 1, shape), backend.device))
    return namespace(images).linalg.qr(images)[0]


def largest_eigenpairs(
    backend: Backend, times: Times, start: Array, wanted: int, tolerance: float, offset: float
) -> Eigenpairs:
    """Block Lanczos from the orthonormal columns `start`, keeping its basis orthogonal and restarting it.

    It ends when each residual is within `tolerance` of its eigenvalue, or is rounding. `offset` is the size
    of whatever `times` subtracts from its products, which adds to that rounding.
    """
    xp, block = namespace(start), start.shape[1]
    basis, images = xp.ascontiguousarray(start.T), xp.ascontiguousarray(times(start).T)
    small, size = basis.dot(images.T), block
    with Progress("PCA", unit="pass") as task:
        for _ in range(_MOST_PASSES):
            values, mixes = backend.linalg.eigenpairs((small + small.T) / 2)
            vectors = mixes[:block].dot(basis[:size])
            residuals = mixes[:block].dot(images[:size])
            residuals -= move_array(values[:block, None].copy(), backend.device) * vectors
            # Relative to the largest eigenvalue, so that their squares stay in range.
            largest = max(values[0], np.finfo(float).tiny)
            residuals /= largest
            lengths = np.sqrt(to_host((residuals * residuals).sum(axis=1)))
            is_open = lengths > tolerance * values[:block] / largest + _NOISE * np.sqrt(1 + offset / largest)
            if not is_open[:wanted].any():
                return Eigenpairs(values[:wanted], vectors[:wanted])
            if len(basis) == block:
                basis, images = (_with_room(held, BLOCKS_HELD * block) for held in (basis, images))
            if size + block > len(basis):
                size, kept = _BLOCKS_KEPT * block, mixes[: _BLOCKS_KEPT * block]
                basis[:size], images[:size] = (kept.dot(held[: len(mixes)]) for held in (basis, images))
                small = kept.dot(small).dot(kept.T)
            residuals *= move_array(np.where(is_open, 1 / lengths, 0)[:, None], backend.device)
            fresh = _orthonormal(backend, residuals, basis[:size])
            if not len(fresh):
                return Eigenpairs(values[:wanted], vectors[:wanted])
            added, size = slice(size, size + len(fresh)), size + len(fresh)
            basis[added], images[added] = fresh, times(xp.ascontiguousarray(fresh.T)).T
            small = _with_border(small, images[added].dot(basis[:size].T))
            task.advance()
    return Eigenpairs(values[:wanted], vectors[:wanted], converged=False)


def _with_room(vectors: Array, count: int) -> Array:
    larger = namespace(vectors).empty((count, vectors.shape[1]))
    larger[: len(vectors)] = vectors
    return larger


def _with_border(small: Array, border: Array) -> Array:
    old, size = len(small), border.shape[1]
    larger = namespace(small).empty((size, size))
    larger[:old, :old], larger[old:], larger[:old, old:] = small, border, border[:, :old].T
    return larger


def _orthonormal(backend: Backend, vectors: Array, basis: Array) -> Array:
    """What residuals of length 1 or 0 add to the basis, to which they are orthogonal but for rounding.

    Making them orthogonal to each other magnifies that rounding, so it goes on until a round changes little.
    """
    for is_first in (True, False, False, False):
        if not is_first:
            vectors -= vectors.dot(basis.T).dot(basis)
        squares, mixes = backend.linalg.eigenpairs(vectors.dot(vectors.T))
        count = int((squares > 1e-12).sum())
        if not count:
            return vectors[:0]
        vectors = (mixes[:count] / move_array(np.sqrt(squares[:count, None]), backend.device)).dot(vectors)
        if not is_first and squares[count - 1] > 0.5:
            break
    return vectors


class Solution(NamedTuple):
    columns: Array
    passes: int
    converged: bool


def conjugate_gradients(
    times: Times, right: Array, diagonal: Array | float, tolerance: float, most_passes: int
) -> Solution:
    """Solve for each column of `right`, until each residual is within `tolerance` of it.

    `diagonal` is the matrix's own, or 1; it evens out the scales of the unknowns.
    """
    xp = namespace(right)
    solution, residual = xp.zeros_like(right), right.copy()
    direction = residual / diagonal
    energy = (residual * direction).sum(axis=0)
    goal = tolerance**2 * energy
    with Progress("ridge", unit="pass") as task:
        for passes in range(most_passes):
            is_open = energy > goal
            if not is_open.any():
                return Solution(solution, passes, True)
            image = times(direction)
            curvature = (direction * image).sum(axis=0)
            is_open &= curvature > 0
            step = xp.where(is_open, energy / curvature, 0.0)
            solution += step * direction
            residual -= step * image
            evened = residual / diagonal
            before, energy = energy, xp.where(is_open, (residual * evened).sum(axis=0), 0.0)
            direction = evened + xp.where(is_open, energy / before, 0.0) * direction
            task.advance()
    return Solution(solution, most_passes, not (energy > goal).any())
