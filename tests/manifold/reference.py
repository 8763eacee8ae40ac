"""UMAP's graph over a whole matrix of distances, written without the package."""

import numpy as np
from scipy.optimize import brentq


def memberships(distances, connectivity, total, limit=np.inf):
    weights, reached = np.zeros(len(distances)), distances[distances < limit]
    if not len(reached):
        return weights
    steps = np.append(0, reached[reached > 0])
    gaps = np.maximum(reached - np.interp(connectivity, np.arange(len(steps)), steps), 0)

    def excess(bandwidth):
        return np.exp(-gaps / bandwidth).sum() - total

    least = max(reached.mean() / 1000, 1e-300)
    bandwidth = (
        least
        if excess(least) >= 0
        else np.inf
        if excess(1e12) < 0
        else brentq(excess, least, 1e12, maxiter=500)
    )
    weights[: len(reached)] = np.exp(-gaps / bandwidth)
    return weights


def graph(distances, size, connectivity=1, mix=1, limit=np.inf):
    directed = np.zeros_like(distances)
    for row, own in enumerate(distances):
        near = np.argsort(own, kind="stable")
        near = near[near != row][: size - 1]
        directed[row, near] = memberships(own[near], connectivity, np.log2(size), limit)
    return mix * union(directed) + (1 - mix) * directed * directed.T


def with_labels(weights, labels, target_weight):
    unlabelled = (labels[:, None] < 0) | (labels < 0)
    unlike = np.where(labels[:, None] == labels, 1, np.exp(-2.5 / (1 - target_weight + 1e-300)))
    weights = weights * np.where(unlabelled, np.exp(-1), unlike)
    return union(weights / np.maximum(weights.max(axis=1, keepdims=True), 1e-300))


def union(directed):
    return 1 - (1 - directed) * (1 - directed.T)
