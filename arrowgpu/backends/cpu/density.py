"""The CPU's `DensityOperations`."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from arrowgpu.backends.density import MOST_ROWS, NO_EDGE, Forest, SelfHits, ends_of
from arrowgpu.backends.protocol import Question
from arrowgpu.vectors.dense import Dense


def pooled() -> AbstractContextManager[None]:
    return nullcontext()


def spare_bytes() -> int:
    return 0


def knn_boruvka(
    rows: Dense,
    askers: np.ndarray,
    components: np.ndarray,
    question: Question,
    work_bytes: int,
    limits: np.ndarray | None = None,
) -> None:
    """A search by groups skips the rows of other groups here, so masking would save nothing."""


def offer_edges(forest: Forest, results: SelfHits, ceilings: np.ndarray | None) -> None:
    askers, distances, positions, k = results
    cores, components = forest.cores, forest.components
    lightest = forest.edges[askers]
    lightest[~_leaves_its_component(lightest, components)] = NO_EDGE

    least_weights = np.maximum(distances / forest.alpha, cores[askers, None])
    is_foreign = (positions >= 0) & (components[positions] != components[askers, None])
    weights = np.maximum(least_weights, cores[positions]).view(np.uint64)
    weights[~is_foreign] = NO_EDGE
    # A result is in the order of its lengths and then its rows, as keys of one weight are.
    cells = np.arange(len(askers)), weights.argmin(axis=1)
    listed = _keys(weights[cells], distances[cells], askers, positions[cells], is_foreign[cells])
    forest.edges[askers] = lightest = _lighter(lightest, listed)

    is_full = (positions[:, -1] >= 0) & (positions.shape[1] == k)
    unlisted = _keys(least_weights[:, -1], distances[:, -1], askers, positions[:, -1], is_full)
    if ceilings is not None:
        unlisted[~is_full] = ceilings[components[askers[~is_full]]]
    floors, known = _lighter(lightest, unlisted), forest.floors[askers]
    forest.floors[askers] = np.where(_is_below(known, floors)[:, None], floors, known)


def choose_edges(forest: Forest, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    edges = forest.edges[forest.edges[:, 2] != NO_EDGE]
    owners, edges = forest.components[np.concatenate(ends_of(edges))], np.concatenate([edges, edges])
    lightest = np.full((3, count), NO_EDGE)
    for word, least in enumerate(lightest):
        np.minimum.at(least, owners, edges[:, word])
        tied = edges[:, word] == least[owners]
        owners, edges = owners[tied], edges[tied]
    keys = np.ascontiguousarray(lightest.T)
    in_doubt = _is_below(forest.floors, keys[forest.components])
    return keys, in_doubt, np.bincount(forest.components[in_doubt], minlength=count)


def weigh(results: SelfHits, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    is_hit = results.positions >= 0
    is_other = is_hit & (results.positions != results.askers[:, None])
    if weights is None:
        return is_hit.sum(axis=1), is_other.sum(axis=1, dtype=np.float64)
    listed = np.where(is_other, weights.take(results.positions, mode="clip"), 0)
    return is_hit.sum(axis=1), listed.cumsum(axis=1)[:, -1]


def link(roots: np.ndarray, results: SelfHits) -> None:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    own, theirs = roots[results.askers], _roots_of_hits(roots, results)
    asked_by, ranks = np.nonzero((own[:, None] >= 0) & (theirs >= 0) & (theirs != own[:, None]))
    if not len(ranks):
        return
    count = len(roots)
    graph = coo_array((np.ones(len(ranks), bool), (own[asked_by], theirs[asked_by, ranks])), (count, count))
    sets = connected_components(graph, directed=False)[1]
    firsts = np.unique(sets, return_index=True)[1]
    roots[:] = np.where(roots < 0, -1, firsts[sets[roots]])


def lowest_roots(roots: np.ndarray, results: SelfHits) -> np.ndarray:
    theirs = _roots_of_hits(roots, results)
    return theirs.min(axis=1, where=theirs >= 0, initial=MOST_ROWS)


def _roots_of_hits(roots: np.ndarray, results: SelfHits) -> np.ndarray:
    return np.where(results.positions >= 0, roots.take(results.positions, mode="clip"), -1)


def _leaves_its_component(keys: np.ndarray, components: np.ndarray) -> np.ndarray:
    earlier, later = (components.take(rows, mode="clip") for rows in ends_of(keys))
    return (keys[:, 2] != NO_EDGE) & (earlier != later)


def _keys(
    weights: np.ndarray, lengths: np.ndarray, rows: np.ndarray, others: np.ndarray, exists: np.ndarray
) -> np.ndarray:
    ends = np.minimum(rows, others) << 32 | np.maximum(rows, others)
    keys = np.stack([word.view(np.uint64) for word in (weights, lengths, ends)], axis=1)
    keys[~exists] = NO_EDGE
    return keys


def _is_below(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    below, equal = (keys < others).T, (keys == others).T
    return below[0] | (equal[0] & (below[1] | (equal[1] & below[2])))


def _lighter(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(_is_below(keys, others)[:, None], keys, others)
