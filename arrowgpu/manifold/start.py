"""Where the rows stand before UMAP's descent: on their principal axes, or on the graph's eigenvectors."""

from math import acosh, ceil
from typing import Any

import numpy as np

from arrowgpu.backends.linalg import ShiftedRows
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.linalg.axes import Wanted, principal_axes
from arrowgpu.linalg.projection import Affine, project
from arrowgpu.linalg.source import OneShard, Shard
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sorting import sort
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr, packed

_SIDE = 10.0
# Beside coordinates of variance 1: the noise that parts equal rows, and the trace of the principal axes
# that keeps the shape of a group which the eigenvectors shrink to a point.
_JITTER, _TRACE = 1e-3, 0.01
_AXES_TOLERANCE = 1e-3
_MOST_PRODUCTS, _MOST_DEGREE = 300, 50
# In a round no eigenvector gains more than this on those that are damped.
_GAIN = 100.0
_SETTLED = 1e-3
_RUN = 256
# The fourth moment of a vector of variance 1 that lies on a twentieth of the rows.
_MOST_KURTOSIS = 20.0


def places(
    backend: Backend, rows: Vectors, graph: Csr, init: Any, width: int, seed: int, work_bytes: int
) -> Array:
    """`init` is the name of a start, or a host array of places."""
    random, device = np.random.default_rng(seed), backend.device
    if not isinstance(init, str):
        return _in_a_box(move_array(init, device))
    if init == "random":
        return _in_a_box(_noise(len(rows), width, random, device))
    guess = _principal_coordinates(rows, width, random, device)
    return _in_a_box(guess if init == "pca" else _spectral_coordinates(backend, graph, guess, work_bytes))


def _principal_coordinates(rows: Vectors, width: int, random: np.random.Generator, device: str) -> Array:
    """Of variance 1, with a little noise. They are noise alone where the rows have too few axes."""
    wanted = Wanted(min(width, rows.width, len(rows)), tolerance=_AXES_TOLERANCE)
    axes = principal_axes(OneShard(Shard(rows)), wanted, random, lambda _: None)
    spreads = np.sqrt(axes.deviations / len(rows))
    found = np.flatnonzero(spreads > 1e-7 * spreads.max())
    places = _noise(len(rows), width, random, device)
    if len(found):
        affine = Affine(axes.moments.mean, axes.vectors[found].T / spreads[found])
        places[:, : len(found)] *= _JITTER
        places[:, : len(found)] += move_array(project(rows, affine, np.dtype(np.float64))[0], device)
    return places


def _noise(count: int, width: int, random: np.random.Generator, device: str) -> Array:
    """Uniform, with a variance of 1."""
    return (move_array(random.random((count, width), np.float32), device).astype(np.float64) - 0.5) * 12**0.5


def _in_a_box(places: Array) -> Array:
    """As float32, with each coordinate stretched to run from 0 to 10."""
    xp = namespace(places)
    columns = xp.ascontiguousarray(places.T)
    columns = columns - columns.min(axis=1, keepdims=True)
    spans = columns.max(axis=1, keepdims=True)
    return xp.ascontiguousarray((columns / xp.where(spans > 0, spans, 1) * _SIDE).T, np.float32)


def _spectral_coordinates(backend: Backend, graph: Csr, guess: Array, work_bytes: int) -> Array:
    """The leading eigenvectors of a random walk on the graph, by Chebyshev's subspace iteration from `guess`.

    In a large graph the very first eigenvectors each pick out some small clump and say nothing of the rest.
    So the iteration also ends when its vectors start to gather on few rows. Groups that no edge joins need
    no case of their own: each draws together where `guess` has it.
    """
    count, width = guess.shape
    if count <= width + 1 or not len(graph.values):
        return guess
    with Progress("UMAP: spectral start", _MOST_PRODUCTS, "pass") as task:
        walk = _Walk(backend, graph, work_bytes, task)
        vectors, before = walk.orthonormal(guess), np.inf
        if vectors is None:
            return guess
        kurtosis = walk.kurtosis(vectors)
        while walk.products < _MOST_PRODUCTS:
            images = walk.step(vectors)
            quotients = walk.moments(namespace(images).hstack([vectors, images]))[:width, width:].diagonal()
            roughness = float((1 - quotients).sum())
            if before - roughness < _SETTLED * roughness or roughness < 1e-9:
                break
            smoother = walk.orthonormal(walk.filtered(vectors, images, float(quotients.min())))
            if smoother is None:
                break
            kurtosis, earlier = walk.kurtosis(smoother), kurtosis
            if kurtosis > max(earlier, _MOST_KURTOSIS):
                break
            vectors, before = smoother, roughness
    return vectors + _TRACE * guess


class _Walk:
    """Averaging over each row's neighbours. In moments, a row counts by the weight of its edges."""

    def __init__(self, backend: Backend, graph: Csr, work_bytes: int, task: Progress) -> None:
        self._backend, self._work_bytes, self._task, self.products = backend, work_bytes, task, 0
        xp, count = namespace(graph.values), len(graph.offsets) - 1
        # One thread adds up a row, and a row with many copies has as many edges. So the sums go by runs.
        marks = xp.arange(0, len(graph.values), _RUN, dtype=graph.offsets.dtype)
        cuts = sort(xp.concatenate([graph.offsets, marks]))
        first_runs = xp.searchsorted(cuts, graph.offsets, side="left")
        first_runs[-1] = runs = len(cuts) - 1
        self._runs = Sparse(Csr(cuts, graph.indices, graph.values.astype(np.float64)), count)
        self._rows = Sparse(packed(Csr(first_runs, xp.arange(runs), xp.ones(runs)), runs), runs)
        degrees = self._sums(xp.ones((count, 1)))
        self._shares = xp.where(degrees > 0, 1 / degrees, 0.0)
        self._scales = xp.sqrt(degrees / degrees.sum()).ravel()

    def step(self, vectors: Array) -> Array:
        self.products += 1
        self._task.advance()
        return self._sums(vectors) * self._shares

    def _sums(self, vectors: Array) -> Array:
        times = self._backend.linalg.sparse_times
        return times(self._rows, times(self._runs, vectors))

    def filtered(self, vectors: Array, images: Array, least: float) -> Array:
        """A Chebyshev polynomial of the walk. It damps the eigenvalues twice as far below 1 as `least` is."""
        cut = min(max(2 * least - 1, 0.0), 1 - 1e-9)
        centre, radius = (cut - 1) / 2, (cut + 1) / 2
        degree = min(_MOST_DEGREE, ceil(acosh(_GAIN) / acosh((1 - centre) / radius)))
        earlier, later = vectors, (images - centre * vectors) / radius
        for _ in range(degree - 1):
            earlier, later = later, (self.step(later) - centre * later) * (2 / radius) - earlier
        return later

    def moments(self, vectors: Array) -> np.ndarray:
        """The mean product of each two vectors, and in one more row the mean of each."""
        rows = ShiftedRows(vectors, namespace(vectors).zeros(vectors.shape[1]), self._scales)
        return to_host(self._backend.linalg.products(rows, self._work_bytes))

    def kurtosis(self, vectors: Array) -> float:
        return float(self.moments(vectors * vectors).diagonal().max())

    def orthonormal(self, vectors: Array) -> Array | None:
        """Of mean 0 and variance 1, each less its part in those before it. None if they are dependent."""
        moments, device = self.moments(vectors), self._backend.device
        try:
            lower = np.linalg.cholesky(moments[:-1] - np.outer(moments[-1], moments[-1]))
        except np.linalg.LinAlgError:
            return None
        if not lower.diagonal().min() > 1e-6 * lower.diagonal().max():
            return None
        factors = np.ascontiguousarray(np.linalg.inv(lower).T)
        return (vectors - move_array(moments[-1].copy(), device)).dot(move_array(factors, device))
