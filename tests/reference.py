"""Naive float64 answers, written without the package."""

import numpy as np

METRICS = ["euclidean", "sqeuclidean", "cosine", "dot"]
ABSOLUTE_METRICS = ["manhattan", "chebyshev"]
BIT_METRICS = ["bit_hamming", "bit_jaccard"]


def normal(rows, width, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width), dtype=np.float32)


def host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def distances_to(rows, query, metric):
    """One query's distance to every row; NaN where either is missing."""
    query = np.asarray(query).astype(np.float64).ravel()
    rows = np.asarray(rows).astype(np.float64, copy=False).reshape(len(rows), len(query))
    with np.errstate(all="ignore"):
        if metric in ("euclidean", "sqeuclidean"):
            found = ((rows - query) ** 2).sum(axis=1)
            found = np.sqrt(found) if metric == "euclidean" else found
        elif metric in ("manhattan", "chebyshev"):
            found = (np.sum if metric == "manhattan" else np.max)(np.abs(rows - query), axis=1)
        elif metric in BIT_METRICS:
            x, q = np.unpackbits(rows.astype(np.uint8), axis=1), np.unpackbits(query.astype(np.uint8))
            found = (x != q).sum(axis=1) / (
                1 if metric == "bit_hamming" else np.maximum((x | q).sum(axis=1), 1)
            )
        elif metric == "dot":
            found = -(rows * query).sum(axis=1)
        else:
            lengths = np.sqrt((rows**2).sum(axis=1)) * np.sqrt((query**2).sum())
            found = np.maximum(1 - (rows * query).sum(axis=1) / lengths, 0)
    return np.where(np.isfinite(rows).all(axis=1) & np.isfinite(query).all(), found, np.nan)


def nearest(rows, query, k, metric="euclidean", allowed=None):
    """(distances, positions) of one query's hits. Equal distances go to the earlier row."""
    found = distances_to(rows, query, metric)
    eligible = np.flatnonzero(~np.isnan(found) & (True if allowed is None else allowed))
    positions = eligible[np.argsort(found[eligible], kind="stable")[:k]]
    return found[positions], positions


@np.errstate(all="ignore")
def assert_exact(distances, positions, rows, queries, k, metric="euclidean", allowed=None):
    """The hits are those of `nearest`, but for swaps of rows whose distances differ only by rounding."""
    distances, positions = host(distances), host(positions)
    assert distances.dtype == np.float64
    assert distances.shape == positions.shape
    assert len(positions) == len(queries)
    rows = np.asarray(rows).astype(np.float64).reshape(len(rows), -1)
    for at, query in enumerate(queries):
        expected, expected_rows = nearest(rows, query, k, metric, allowed)
        count = len(expected)
        hits, reported = positions[at, :count], distances[at, :count]
        assert (positions[at, count:] == -1).all() and np.isnan(distances[at, count:]).all()
        assert len(set(hits)) == count and (hits >= 0).all(), f"query {at}: {hits} for {expected_rows}"
        assert allowed is None or allowed[hits].all()
        # A dot product near zero is rounded relative to its terms, not to itself.
        terms = np.abs(rows[hits] * np.asarray(query).astype(np.float64).ravel()).sum(axis=1)
        slack = 1e-12 * {"cosine": 1.0, "dot": terms * 1e-2 + np.abs(expected)}.get(metric, expected)
        for found in (reported, distances_to(rows[hits], query, metric)):
            close = (found == expected) | (np.abs(found - expected) <= slack)
            assert close.all(), f"query {at}: {hits} at {found}, expected {expected_rows} at {expected}"
        assert (np.lexsort((hits, reported)) == np.arange(count)).all(), f"query {at}: out of order"
        for rank in np.flatnonzero(hits > expected_rows):
            twin = expected_rows[rank]
            skipped = twin not in hits and (rows[twin] == rows[hits[rank]]).all()
            assert not skipped, f"query {at}: row {hits[rank]} was preferred to its earlier copy {twin}"


def assert_matches(
    found, rows, queries, k, metric, radius=np.inf, allowed=None, groups=None, exclusive=False
):
    for at, query in enumerate(queries):
        passing = np.ones(len(rows), bool) if allowed is None else allowed.copy()
        if groups is not None:
            passing &= (groups[0] == groups[1][at]) & (groups[0] >= 0)
        if exclusive:
            passing[at] = False
        distances, positions = nearest(rows, query, k or len(rows), metric, passing)
        mine, within = found.queries == at, distances <= radius
        assert found.positions[mine].tolist() == positions[within].tolist(), at
        assert found.ranks[mine].tolist() == list(range(within.sum()))
        np.testing.assert_allclose(found.distances[mine], distances[within], 1e-11, 1e-12)
    assert (np.diff(found.queries) >= 0).all()


def greedy_pairs(left, right, metric="euclidean", radius=np.inf, may=True):
    """(left, right, distance) in left's order, of the pairs taken nearest first, each row at most once."""
    distances = np.array([distances_to(right, row, metric) for row in left]).reshape(len(left), len(right))
    ours, theirs = np.nonzero((distances <= radius) & may)
    pairs, taken = {}, set()
    for distance, at, position in sorted(
        zip(distances[ours, theirs], ours.tolist(), theirs.tolist(), strict=True)
    ):
        if at not in pairs and position not in taken:
            pairs[at] = at, position, distance
            taken.add(position)
    return sorted(pairs.values())
