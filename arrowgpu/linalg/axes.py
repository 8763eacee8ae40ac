"""Principal axes, from the products of the columns or, where those are too many, by passes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from arrowgpu.backends.budget import within_memory
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.selection import backend_for
from arrowgpu.linalg import krylov
from arrowgpu.linalg.krylov import Eigenpairs
from arrowgpu.linalg.moments import Moments, diagonal_moments, outer, whole_moments
from arrowgpu.linalg.passes import products_times
from arrowgpu.linalg.source import Source, solving_device
from arrowgpu.vectors.arrays import device_of, to_host

_ALWAYS_DIRECT = 256
_WIDEST_DIRECT = 4096
_FIRST_TRY = 16


class Wanted(NamedTuple):
    size: int | float | None
    """A count of axes, the share of the variance that they must explain, or None for all."""
    centred: bool = True
    direct: bool | None = None
    """Whether to multiply the columns by each other. None leaves it to their number."""
    tolerance: float = 1e-9


class Axes(NamedTuple):
    moments: Moments
    vectors: np.ndarray
    """Of length 1, each with its largest value positive."""
    squares: np.ndarray
    """The sum of the rows' squared projections on each."""
    deviations: np.ndarray
    """The same about the mean. It differs only if the axes are not centred."""
    all_deviations: float
    converged: bool


def principal_axes(
    source: Source, wanted: Wanted, random: np.random.Generator, check: Callable[[Moments], None]
) -> Axes:
    """`check` sees the moments before anything is solved, and must refuse too few rows."""
    size, most = wanted.size, min(source.count, source.width)
    first = most if size is None else min(most, _FIRST_TRY if isinstance(size, float) else size)
    if _is_direct(source, wanted, first):
        return _directly(source, wanted, check)
    _device_for_passes(source, first, most)
    moments = diagonal_moments(source)
    check(moments)
    count, most = min(first, moments.present), min(moments.present, source.width)
    while True:
        found = _by_passes(source, moments, wanted, count, random)
        axes = _axes(moments, moments.products.sum(), found, wanted)
        lacking = size * axes.all_deviations - axes.deviations.sum() if isinstance(size, float) else 0
        if lacking <= 0 or len(found.values) == most or not found.values[-1] > 0:
            return axes
        count = int(min(most, max(2 * count, count + lacking / found.values[-1])))
        if _is_direct(source, wanted, count):
            return _directly(source, wanted, check)


def _from_products(moments: Moments, wanted: Wanted) -> Axes:
    """On whichever device they are."""
    backend = backend_for(device_of(moments.products))

    def attempt(_: object) -> Axes:
        products, most = moments.products, min(moments.present, len(moments.mean))
        total = to_host(products.diagonal()).sum()
        if not wanted.centred:
            products = products + outer(moments.mean, moments.weight, products)
        values, vectors = backend.linalg.eigenpairs(products)
        return _axes(moments, total, Eigenpairs(values[:most], vectors[:most]), wanted)

    return within_memory(backend, attempt)


def _is_direct(source: Source, wanted: Wanted, count: int) -> bool:
    width = source.width
    block = krylov.block_size(count, min(source.count, width))
    if wanted.direct is not None:
        return wanted.direct
    if width <= max(_ALWAYS_DIRECT, 2 * block):
        return True
    return not source.is_sparse and width <= min(_WIDEST_DIRECT, 2 * source.count)


def _directly(source: Source, wanted: Wanted, check: Callable[[Moments], None]) -> Axes:
    moments = whole_moments(source)
    check(moments)
    return _from_products(moments, wanted)


def _device_for_passes(source: Source, count: int, most: int) -> str:
    """It refuses a basis that no memory would hold."""
    block = krylov.block_size(count, most)
    held = 6 if block == most else 2 * krylov.BLOCKS_HELD + 6
    what = f"finding {count:,} axes of {source.width:,} values"
    return solving_device(source, 8 * source.width * block * held, what)


def _by_passes(
    source: Source, moments: Moments, wanted: Wanted, count: int, random: np.random.Generator
) -> Eigenpairs:
    width, most = source.width, min(moments.present, source.width)
    block = krylov.block_size(count, most)
    if block == most and isinstance(wanted.size, float):
        count = most
    backend = backend_for(_device_for_passes(source, count, most))
    centre = moments.mean if wanted.centred else np.zeros(width)
    offset = moments.weight * float(centre @ centre) if source.is_sparse else 0.0
    times = partial(products_times, source, centre)
    with backend.activate():
        start = krylov.range_of(backend, times, (width, block), random)
        return krylov.largest_eigenpairs(backend, times, start, count, wanted.tolerance, offset)


def _axes(moments: Moments, total: float, found: Eigenpairs, wanted: Wanted) -> Axes:
    size, vectors = wanted.size, found.vectors
    squares = deviations = np.maximum(found.values, 0)
    if not wanted.centred:
        means = to_host(vectors.dot(move_array(moments.mean, device_of(vectors))))
        deviations = np.maximum(squares - moments.weight * means**2, 0)
    if isinstance(size, float):
        size = int(np.searchsorted(np.cumsum(deviations), size * total, side="right")) + 1 if total > 0 else 1
    vectors = to_host(vectors[:size])
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], axis=1)
    vectors = vectors * np.where(largest < 0, -1.0, 1.0)
    return Axes(moments, vectors, squares[:size], deviations[:size], max(float(total), 0.0), found.converged)
