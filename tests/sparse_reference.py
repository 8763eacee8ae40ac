"""Naive float64 answers for sparse rows, and inputs that look like text. Written without the package."""

import numpy as np
import scipy.sparse

from tests.reference import assert_exact, host


def documents(rows, dim, terms=6, seed=0, signed=False):
    """Rows of up to `terms` weights. A few terms are in most rows, and most in few."""
    random = np.random.default_rng(seed)
    indices = (dim ** random.random(rows * terms)).astype(np.int64) - 1
    values = random.random(rows * terms) + 0.1
    if signed:
        values *= random.choice([-1, 1], len(values))
    cells = np.repeat(np.arange(rows), terms), indices
    return scipy.sparse.csr_array((values.astype(np.float32), cells), shape=(rows, dim))


def assert_exact_sparse(found, rows, queries, k, metric, allowed=None):
    """`allowed` is one mask for all the queries, or one for each."""
    rows, queries = (m.toarray() if scipy.sparse.issparse(m) else np.asarray(m) for m in (rows, queries))
    distances, positions = map(host, found)
    assert len(positions) == len(queries)
    masks = np.broadcast_to(True if allowed is None else allowed, (len(queries), len(rows)))
    for at, (query, mask) in enumerate(zip(queries, masks, strict=True)):
        if metric in ("dot", "cosine"):
            mask = mask & (rows[:, query != 0] != 0).any(axis=1)
        assert_exact(distances[at : at + 1], positions[at : at + 1], rows, query[None], k, metric, mask)
