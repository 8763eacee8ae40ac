"""UMAP from rows to their places on a map, and the places of new rows on it."""

from collections.abc import Callable
from functools import cache, partial
from math import ceil, log2
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Backend
from arrowgpu.backends.umap import DRAWS, Forces
from arrowgpu.cluster.self_search import SelfSearch, nearest_to
from arrowgpu.manifold import start
from arrowgpu.manifold.graph import Neighbourhood, fuzzy_graph, neighbour_lists, with_labels
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse_csr import Csr

T = TypeVar("T")

# A neighbour makes up to two edges, each an index and a weight, which the spectral start also widens.
_BYTES_PER_NEIGHBOUR = 40
# The spectral start holds several float64 copies of the places.
_BYTES_PER_COORDINATE = 80
_NEW_ROW_EPOCHS, _NEW_ROW_RATE = 100, 0.25


class Descent(NamedTuple):
    a: float
    b: float
    repulsion: float
    negative_rate: int
    learning_rate: float
    epochs: int | None

    def forces(self, pulls: int) -> Forces:
        """An edge pulls both its rows and has only one of them pushed, so a pull brings half the pushes."""
        return Forces(self.a, self.b, self.repulsion, 2 * pulls, self.negative_rate * pulls)


class Plan(NamedTuple):
    width: int
    around: Neighbourhood
    mix: float
    init: Any
    """The name of a start, or a host array of places."""
    descent: Descent


@cache
def curve_for(min_dist: float, spread: float) -> tuple[float, float]:
    """The a and b whose similarity is nearest to 1 up to `min_dist`, and a decay by `spread` from there."""
    from scipy.optimize import least_squares

    # In units of `spread`, where one guess serves every curve.
    distances = np.linspace(0, 3, 300)
    wanted = np.exp(np.minimum(min_dist / spread - distances, 0))
    a, b = least_squares(lambda p: 1 / (1 + p[0] * distances ** (2 * p[1])) - wanted, (1, 1), bounds=(0, 9)).x
    with np.errstate(over="ignore", divide="ignore"):
        return float(a / np.float64(spread) ** (2 * b)), float(b)


def default_epochs(count: int, device: str) -> int:
    """The CPU takes as many as umap-learn does. On a GPU more cost little beside the search."""
    if device == "cpu":
        return 500 if count <= 10_000 else 200
    return 1000 if count <= 100_000 else 500


def laid_out(
    rows: Vectors, plan: Plan, labels: tuple[np.ndarray, float] | None, random: np.random.Generator
) -> tuple[Array, Csr]:
    """The places of two or more rows, of which none is missing, and their graph. Both are on one device.

    `labels` is a code for each row, and their weight.
    """
    around, seed = plan.around, int(random.integers(2**32))
    per_row = around.size * _BYTES_PER_NEIGHBOUR + plan.width * _BYTES_PER_COORDINATE + 4 * DRAWS
    search = SelfSearch(rows, around.metric, np.inf, per_row, 1)
    backend = search.keeper

    def stage(work: Callable[[int], T]) -> T:
        """Each is tried again on its own if memory runs out, since the search may have taken minutes."""

        def attempt(budget: Budget) -> T:
            with backend.density.pooled():
                return work(budget.work_bytes)

        return within_memory(backend, attempt)

    graph = stage(partial(fuzzy_graph, stage(lambda _: neighbour_lists(search, around)), plan.mix))
    if labels is not None:
        graph = stage(lambda _: with_labels(graph, search.here(labels[0]), labels[1]))
    places = stage(partial(start.places, backend, rows, graph, plan.init, plan.width, seed))
    return stage(lambda _: _settled(backend, graph, places, plan.descent, seed)), graph


def _settled(backend: Backend, graph: Csr, places: Array, descent: Descent, seed: int) -> Array:
    """An edge is due to pull as often as it weighs, so each epoch a row gets the rows' mean total."""
    forces = descent.forces(max(1, round(float(graph.values.sum(dtype=np.float64)) / len(places))))
    epochs = default_epochs(len(places), backend.device) if descent.epochs is None else descent.epochs
    rates = np.linspace(descent.learning_rate, 0, epochs, endpoint=False)
    with Progress("UMAP: layout", epochs, "epoch") as task:
        return backend.umap.descend(graph, places, None, forces, rates, seed, task.advance)


def placed(
    rows: Vectors, anchors: np.ndarray, queries: Vectors, around: Neighbourhood, descent: Descent, seed: int
) -> np.ndarray:
    """Places for `queries` on the map `anchors` of `rows`, which stays as it is. No row is missing.

    A query starts at its nearest row, and stays there if it is equal to it.
    """
    epochs = _NEW_ROW_EPOCHS if descent.epochs is None else ceil(descent.epochs / 3)
    rates = np.linspace(descent.learning_rate * _NEW_ROW_RATE, 0, epochs, endpoint=False)
    forces, places = (
        descent.forces(ceil(log2(around.size))),
        np.empty((len(queries), anchors.shape[1]), np.float32),
    )

    def place(backend: Backend, part: slice, distances: Array, positions: Array) -> None:
        xp, fixed = namespace(distances), move_array(anchors, backend.device)
        weights = around.weights(backend, distances) * (distances[:, :1] > 0)
        graph = Csr(xp.arange(len(weights) + 1) * around.size, positions.ravel(), weights.ravel())
        found = backend.umap.descend(
            graph, fixed[positions[:, 0]], fixed, forces, rates, seed, lambda _: None
        )
        places[part] = move_array(found, "cpu")

    nearest_to(
        rows, queries, around.metric, around.size, "UMAP: new rows", place, 16 * anchors.shape[1] + 4 * DRAWS
    )
    return places
