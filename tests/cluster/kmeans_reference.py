"""k-means the naive way, in float64."""

from fractions import Fraction

import numpy as np

from tests.columns import exact


def as_clustered(rows, metric="euclidean"):
    rows = exact(rows).astype(np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows


def squared_distances(rows, centres):
    return np.stack([np.square(rows - centre).sum(axis=1) for centre in centres], axis=1)


def assert_nearest(labels, rows, centres):
    """Each label is the first of the nearest centres, or one that only rounding tells from it."""
    distances = squared_distances(rows, centres)
    own, least = distances[np.arange(len(rows)), labels], distances.min(axis=1)
    assert labels.min() >= 0
    np.testing.assert_array_less(own - least, 1e-12 * least + 1e-300)
    first = distances.argmin(axis=1)
    # Sums that round alike here may differ in another order, so only a true tie must go to the first.
    for at in np.flatnonzero((own == least) & (labels != first)):
        ours, theirs = (_exactly_squared(rows[at], centres[label]) for label in (labels[at], first[at]))
        assert ours != theirs, at


def _exactly_squared(row, centre):
    return sum((Fraction(float(x)) - Fraction(float(c))) ** 2 for x, c in zip(row, centre, strict=True))


def lloyd(rows, centres, rounds, weights=None, spherical=False):
    """(centres, labels, inertia). No cluster may fall empty."""
    weights = np.ones(len(rows)) if weights is None else weights
    for _ in range(rounds):
        labels = squared_distances(rows, centres).argmin(axis=1)
        members = [labels == cluster for cluster in range(len(centres))]
        centres = np.array([np.average(rows[mine], axis=0, weights=weights[mine]) for mine in members])
        centres = as_clustered(centres, "cosine") if spherical else centres
    distances = squared_distances(rows, centres)
    return centres, distances.argmin(axis=1), weights @ distances.min(axis=1)


def blobs(count, width, groups, seed=0, apart=5.0):
    random = np.random.default_rng(seed)
    middles = apart * random.normal(size=(groups, width))
    return (middles[np.arange(count) % groups] + random.normal(size=(count, width))).astype(np.float32)
