"""Hits as the sparse matrices and ragged arrays of scikit-learn's neighbour estimators."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class Edges(NamedTuple):
    """Host arrays with one item a hit, ordered by query and then by distance."""

    queries: np.ndarray
    positions: np.ndarray
    distances: np.ndarray

    def offsets(self, count: int) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(np.bincount(self.queries, minlength=count))])


def both_ways(edges: Edges, count: int) -> Edges:
    """Each edge and its reverse, once each. SciPy's `maximum` would drop those of length 0."""
    low, high = np.minimum(edges.queries, edges.positions), np.maximum(edges.queries, edges.positions)
    first = np.unique(low.astype(np.int64) * count + high, return_index=True)[1]
    low, high, distances = low[first], high[first], edges.distances[first]
    apart = low != high
    # An earlier row comes first among those of a query, and the stable sort keeps it so among equals.
    queries, positions = np.concatenate([high[apart], low]), np.concatenate([low[apart], high])
    distances = np.concatenate([distances[apart], distances])
    order = np.lexsort((distances, queries))
    return Edges(queries[order], positions[order], distances[order])


def graph_of(edges: Edges, shape: tuple[int, int], weighted: bool) -> Any:
    """Each row nearest first and with its zeros stored, as estimators with a precomputed metric expect."""
    values = edges.distances if weighted else np.ones(len(edges.distances))
    return scipy.sparse.csr_matrix((values, edges.positions, edges.offsets(shape[0])), shape)


def ragged(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    bounds = offsets.tolist()
    pieces = (values[bounds[at] : bounds[at + 1]] for at in range(len(bounds) - 1))
    return np.fromiter(pieces, object, len(bounds) - 1)
