"""MaxSim by naive float64 code, and rows of tokens to try it on."""

import numpy as np

from tests.constrained_reference import going_outwards


def token_rows(count, width, longest, seed=0, dtype=np.float32):
    """Matrices of 1 to `longest` tokens."""
    random = np.random.default_rng(seed)
    return [
        random.normal(size=(length, width)).astype(dtype) for length in random.integers(1, longest + 1, count)
    ]


def padded(rows, length=None):
    """As one array, with the padding in front."""
    length = length or max(map(len, rows))
    return np.stack([np.pad(row, ((length - len(row), 0), (0, 0))) for row in rows])


def _real_tokens(matrix):
    """None if it can have no hit."""
    if matrix is None or not len(matrix):
        return None
    matrix = np.asarray(matrix).astype(np.float64)
    return matrix[matrix.any(axis=1)] if matrix.any() and np.isfinite(matrix).all() else None


def maxsim_to(rows, query):
    """NaN where a row cannot match."""
    found, query = np.full(len(rows), np.nan), _real_tokens(query)
    for at, row in enumerate(map(_real_tokens, rows if query is not None else [])):
        if row is not None:
            with np.errstate(all="ignore"):
                score = (query[:, None] * row).sum(axis=2).max(axis=1).sum()
            found[at] = np.inf if np.isnan(score) else -score
    return found


def assert_nearest(distances, positions, rows, query, k, eligible=True):
    """One query's hits, perhaps followed by filling. Rows whose distances differ by rounding may swap."""
    true = maxsim_to(rows, query)
    expected = going_outwards(true, np.broadcast_to(eligible, len(rows)), k)
    distances, positions = np.asarray(distances, float), np.asarray(positions, int)
    assert (positions[len(expected) :] == -1).all() and len(positions) >= len(expected)
    distances, positions = distances[: len(expected)], positions[: len(expected)]
    assert len(set(positions)) == len(expected) and np.broadcast_to(eligible, len(rows))[positions].all()
    np.testing.assert_allclose(distances, true[expected], 1e-12)
    np.testing.assert_allclose(true[positions], true[expected], 1e-12)
    is_tied = distances[1:] == distances[:-1]
    assert (np.diff(positions)[is_tied] > 0).all()
