"""Least squares with a penalty on the coefficients, from the products of the columns or by passes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.budget import within_memory
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.selection import backend_for
from arrowgpu.linalg import krylov
from arrowgpu.linalg.moments import Moments, diagonal_moments, outer, whole_moments
from arrowgpu.linalg.passes import products_times, products_with_targets
from arrowgpu.linalg.source import Source, solving_device
from arrowgpu.vectors.arrays import Array, device_of, namespace, to_host

_WIDEST_DIRECT = {"dense": 8192, "sparse": 512}
_MOST_BASIS_VALUES = 1 << 25
_VECTORS_PER_TARGET = 10
# With ones on the diagonal, a smaller squared pivot means that a column is a mix of others but for rounding.
_LEAST_PIVOT = 1e-12


class Problem(NamedTuple):
    penalties: np.ndarray
    """One for all the targets, or one for each."""
    has_intercept: bool = True
    direct: bool | None = None
    """Whether to multiply the columns by each other. None leaves it to their number."""
    tolerance: float = 1e-10
    most_passes: int = 10_000


class Fit(NamedTuple):
    coefficients: np.ndarray
    """A row for each target."""
    intercepts: np.ndarray
    passes: int = 1
    converged: bool = True


def ridge(source: Source, problem: Problem, check: Callable[[Moments], None]) -> Fit:
    """`check` sees the moments before anything is solved, and must refuse too few rows."""
    width, direct = source.width, problem.direct
    # The coefficients lie in the span of the rows, so with few rows the problem is a small one there.
    has_few_rows = direct is None and 4 * source.count < width and source.count * width <= _MOST_BASIS_VALUES
    if direct is None:
        direct = not has_few_rows and width <= _WIDEST_DIRECT["sparse" if source.is_sparse else "dense"]
    if direct:
        moments = whole_moments(source)
        check(moments)
        return _from_products(moments, width, problem)
    what = f"finding coefficients for {width:,} columns"
    solving_device(source, 8 * width * _VECTORS_PER_TARGET, what)
    moments = diagonal_moments(source)
    check(moments)
    vectors = 4 * moments.present if has_few_rows else _VECTORS_PER_TARGET * (len(moments.mean) - width)
    backend = backend_for(solving_device(source, 8 * width * vectors, what))
    with backend.activate():
        return (_in_span_of_rows if has_few_rows else _by_passes)(backend, source, moments, problem)


def _from_products(moments: Moments, width: int, problem: Problem) -> Fit:
    """On whichever device they are. Columns past `width` are the targets."""
    backend = backend_for(device_of(moments.products))

    def attempt(_: object) -> Array:
        products = moments.products
        if not problem.has_intercept:
            products = products + outer(moments.mean, moments.weight, products)
        return _solve(backend, products[:width, :width], products[:width, width:], problem.penalties)

    return _fit(within_memory(backend, attempt), _centre(moments, problem))


def _in_span_of_rows(backend: Backend, source: Source, moments: Moments, problem: Problem) -> Fit:
    centre = _centre(moments, problem)
    times = partial(products_times, source, centre)
    basis = krylov.range_of(backend, times, (source.width, moments.present), np.random.default_rng(0))
    small, right = (
        basis.T.dot(times(basis)),
        basis.T.dot(products_with_targets(source, centre, backend.device)),
    )
    return _fit(basis.dot(_by_eigenpairs(backend, (small + small.T) / 2, right, problem.penalties)), centre)


def _by_passes(backend: Backend, source: Source, moments: Moments, problem: Problem) -> Fit:
    width, centre = source.width, _centre(moments, problem)
    penalties = move_array(problem.penalties, backend.device)
    diagonal: Array = 1.0
    # Without a penalty, evening out the columns would lead to a solution other than the shortest.
    if problem.penalties.all() and moments.present >= width:
        squares = moments.products + moments.weight * (moments.mean - centre) ** 2
        diagonal = move_array(np.maximum(squares[:width, None], 0) + problem.penalties, backend.device)
    found = krylov.conjugate_gradients(
        lambda factors: products_times(source, centre, factors) + penalties * factors,
        products_with_targets(source, centre, backend.device),
        diagonal,
        problem.tolerance,
        problem.most_passes,
    )
    return _fit(found.columns, centre)._replace(passes=max(1, found.passes), converged=found.converged)


def _solve(backend: Backend, products: Array, right: Array, penalties: np.ndarray) -> Array:
    """Cholesky's method is indifferent to the columns' scales. Eigenvectors serve where it cannot."""
    xp, squares, solution = namespace(products), np.maximum(to_host(products.diagonal()), 0), []
    same_for_all = (penalties == penalties[0]).all()
    for at, penalty in enumerate(penalties[:1] if same_for_all else penalties):
        own = right if same_for_all else right[:, at : at + 1]
        # A constant column, unpenalised, gets a 1 on the diagonal and so a coefficient of 0.
        scales = move_array(
            np.where(squares + penalty > 0, squares + penalty, 1)[:, None] ** -0.5, backend.device
        )
        evened = products * scales * scales.T
        xp.fill_diagonal(evened, 1)
        found = backend.linalg.solve_definite(evened, own * scales, _LEAST_PIVOT)
        if found is None:
            return _by_eigenpairs(backend, products, right, penalties)
        solution.append(found * scales)
    return xp.concatenate(solution, axis=1)


def _by_eigenpairs(backend: Backend, products: Array, right: Array, penalties: np.ndarray) -> Array:
    """The shortest solution: directions in which the rows vary only by rounding are left out."""
    values, vectors = backend.linalg.eigenpairs(products)
    matters = values > values[0] * max(len(values), 16) * np.finfo(float).eps
    gains = np.where(matters[:, None], 1 / (values[:, None] + penalties), 0)
    return vectors.T.dot(move_array(gains, backend.device) * vectors.dot(right))


def _centre(moments: Moments, problem: Problem) -> np.ndarray:
    return moments.mean if problem.has_intercept else np.zeros_like(moments.mean)


def _fit(columns: Array, centre: np.ndarray) -> Fit:
    coefficients, width = np.ascontiguousarray(to_host(columns).T), len(columns)
    return Fit(coefficients, centre[width:] - coefficients @ centre[:width])
