"""Data for the linear models, and their naive float64 answers."""

import numpy as np
import scipy.sparse

import arrowgpu as ag


def graded(rows, width, seed=0, decay=0.9, dtype=np.float32):
    """Rows whose variances fall off along random axes, so that each axis is well determined."""
    random, rank = np.random.default_rng(seed), min(rows, width, 300)
    axes = np.linalg.qr(random.standard_normal((width, rank)))[0]
    return ((random.standard_normal((rows, rank)) * decay ** np.arange(rank)) @ axes.T + 3).astype(dtype)


def terms(rows, width, seed=0, each=12):
    """Counts of words: a few are in most rows, and most in few."""
    random = np.random.default_rng(seed)
    columns = np.minimum(random.zipf(1.3, rows * each) - 1, width - 1)
    values = random.uniform(0.5, 2, rows * each).astype(np.float32)
    return scipy.sparse.csr_array((values, (np.arange(rows).repeat(each), columns)), (rows, width))


def column(data, device="cpu"):
    return (ag.sparse(data) if scipy.sparse.issparse(data) else ag.tensor(data)).to_device(device)


def written_out(data):
    return (data.toarray() if scipy.sparse.issparse(data) else np.asarray(data)).astype(np.float64)


def axes(data, centred=True):
    """(mean, singular values, axes with their largest value positive)."""
    rows = written_out(data)
    mean = rows.mean(axis=0) * centred
    _, singular, vectors = np.linalg.svd(rows - mean, full_matrices=False)
    signs = np.sign(vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)])
    return mean, singular, vectors * signs[:, None]


def ridge(data, targets, alpha, weights=None, intercept=True):
    """(coefficients, intercept) by an SVD of the rows themselves, never of their products."""
    rows, targets = written_out(data), np.asarray(targets, np.float64)
    weights = np.ones(len(rows)) if weights is None else weights
    mean, level = (np.average(values, axis=0, weights=weights) * intercept for values in (rows, targets))
    roots = np.sqrt(weights)
    left, singular, vectors = np.linalg.svd((rows - mean) * roots[:, None], full_matrices=False)
    kept = singular > 1e-10 * singular[0]
    gains = singular[kept] / (singular[kept] ** 2 + alpha)
    coefficients = ((targets - level).T * roots) @ left[:, kept] * gains @ vectors[kept]
    # As in scikit-learn, a lone target's coefficients have one axis.
    is_lone = targets.shape[1:] == (1,)
    return coefficients[0] if is_lone else coefficients, level - coefficients @ mean
