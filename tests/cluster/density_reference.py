"""Naive DBSCAN and HDBSCAN over a whole matrix of distances, written without the package."""

import numpy as np

from tests.reference import distances_to


def blobs(rows, width, centres=6, spread=6.0, seed=0):
    """Groups of unequal size and density, in no order."""
    rng = np.random.default_rng(seed)
    group = (rng.random(rows) ** 2 * centres).astype(int)
    middles, scales = spread * rng.standard_normal((centres, width)), rng.uniform(0.3, 1.5, (centres, 1))
    return (middles[group] + scales[group] * rng.standard_normal((rows, width))).astype(np.float32)


def all_distances(rows, metric="euclidean"):
    rows = np.asarray(rows).astype(np.float64)
    return np.array([distances_to(rows, row, metric) for row in rows])


def radius_for(distances, neighbours):
    """One that holds about so many rows around the median row, and that no distance is near."""
    target = np.median(np.sort(distances, axis=1)[:, neighbours])
    return (target + distances[distances > target + 1e-9].min()) / 2


def dbscan(distances, eps, min_samples, weights=None):
    """(labels, core rows). Each cluster is grown in full from the first core row that has none."""
    near = (distances <= eps) | np.eye(len(distances), dtype=bool)
    is_core = near @ (np.ones(len(near)) if weights is None else weights) >= min_samples
    labels = np.full(len(near), -1)
    for seed in np.flatnonzero(is_core):
        if labels[seed] < 0:
            label, reached = labels.max() + 1, np.array([seed])
            while len(reached):
                labels[reached] = label
                reached = np.flatnonzero(near[reached[is_core[reached]]].any(axis=0) & (labels < 0))
    return labels, np.flatnonzero(is_core)


def spanning_tree(distances, min_samples, alpha=1.0):
    """Rows of (earlier row, later row, weight), by Prim's method. Ties go by distance and then by rows."""
    count, cores = len(distances), np.sort(distances, axis=1)[:, min_samples - 1]
    rows, outside, edges = np.arange(count), np.ones(count, bool), []
    best, newest = np.full((count, 4), np.inf), 0
    for _ in range(count - 1):
        outside[newest] = False
        weights = np.maximum(np.maximum(cores, cores[newest]), distances[newest] / alpha)
        offered = np.column_stack(
            [weights, distances[newest], np.minimum(rows, newest), np.maximum(rows, newest)]
        )
        deciding = rows, (offered != best).argmax(axis=1)
        lighter = offered[deciding] < best[deciding]
        best[lighter] = offered[lighter]
        tied = np.flatnonzero(outside & (best[:, 0] == best[outside, 0].min()))
        newest = tied[np.lexsort(best[tied].T[::-1])[0]]
        edges.append(tuple(best[newest]))
    return np.array(sorted(edges))[:, [2, 3, 0]]


def same_partition(labels, others):
    pairs = set(zip(labels.tolist(), others.tolist(), strict=True))
    return len(pairs) == len(set(labels)) == len(set(others)) and all((a < 0) == (b < 0) for a, b in pairs)
