"""From a spanning tree to HDBSCAN's clusters: condensing, selection and probabilities.

A level is one over a weight, so it rises with density.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.cluster.linkage import single_linkage
from arrowgpu.cluster.pointers import nearest_marked, numbered_by_first
from arrowgpu.cluster.spanning_tree import Tree


class Selection(NamedTuple):
    method: str
    epsilon: float
    allow_single_cluster: bool
    max_cluster_size: float


class _Condensed(NamedTuple):
    """Children come before their parents. The last cluster is the root, and its own parent."""

    parents: np.ndarray
    birth_weights: np.ndarray
    sizes: np.ndarray
    homes: np.ndarray
    """For each row, the last cluster that holds it."""
    exit_levels: np.ndarray
    """For each row, where it leaves that cluster."""


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def clusters_of(tree: Tree, min_cluster_size: int, selection: Selection) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label and probability. Clusters are numbered in the order of their first rows."""
    condensed = _condense(tree, min_cluster_size)
    parents, births, _, homes, levels = condensed
    is_chosen, root = _select(condensed, selection), len(parents) - 1
    stops = is_chosen.copy()
    stops[root] = True
    owners = nearest_marked(parents, stops)
    labels = np.where(is_chosen[owners], owners, -1).take(homes)

    deaths = np.zeros(len(parents))
    np.maximum.at(deaths, homes, levels)
    np.maximum.at(deaths, parents, 1 / births)
    if is_chosen[root]:
        # The root holds every row, so only those that last as long as it does are its members.
        labels[levels < (1 / selection.epsilon if selection.epsilon else deaths[root])] = -1
    peaks = deaths.take(labels)
    probabilities = np.where(levels >= peaks, 1.0, levels / peaks)
    probabilities[labels < 0] = 0
    return numbered_by_first(labels, len(parents)), probabilities


def cut(tree: Tree, weight: float, min_cluster_size: int) -> np.ndarray:
    """The labels of the components that lighter edges than `weight` make."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, light = len(tree.weights) + 1, tree.weights < weight
    graph = coo_array((light[light], (tree.earlier[light], tree.later[light])), (count, count))
    components = connected_components(graph, directed=False)[1]
    is_large = np.bincount(components) >= min_cluster_size
    return numbered_by_first(np.where(is_large[components], components, -1), count)


def _condense(tree: Tree, min_cluster_size: int) -> _Condensed:
    first_merges, parents, sizes = single_linkage(tree.earlier, tree.later)
    root = parents[-1] = len(parents) - 1
    is_large = sizes >= min_cluster_size
    is_large[root] = True
    exits = nearest_marked(parents, is_large).take(first_merges)

    # A cluster starts at the root, and at both sides of a merge of two large parts.
    is_split = np.bincount(parents[:-1][is_large[:-1]], minlength=len(parents)) == 2
    is_start = is_large & is_split.take(parents)
    is_start[root] = True
    starts = np.flatnonzero(is_start)
    clusters = (np.cumsum(is_start) - 1).take(nearest_marked(parents, is_start))
    birth_weights = np.append(tree.weights[parents[starts[:-1]]], np.inf)
    levels = 1 / tree.weights.take(exits)
    return _Condensed(clusters[parents[starts]], birth_weights, sizes[starts], clusters.take(exits), levels)


def _select(condensed: _Condensed, selection: Selection) -> np.ndarray:
    parents, births = condensed.parents, condensed.birth_weights
    root = len(parents) - 1
    if selection.method == "eom":
        is_chosen = _outermost(parents, _beats_its_descendants(condensed, selection))
    else:
        is_chosen = np.bincount(parents, minlength=len(parents)) == 0
    too_close = np.flatnonzero(is_chosen & (births < selection.epsilon))
    if len(too_close):
        stops = (births > selection.epsilon) | ((parents == root) & (not selection.allow_single_cluster))
        is_chosen[nearest_marked(parents, stops)[too_close]] = True
        is_chosen = _outermost(parents, is_chosen)
    return is_chosen


def _beats_its_descendants(condensed: _Condensed, selection: Selection) -> np.ndarray:
    """Excess of mass: whether each cluster is as stable as the best choice of clusters within it."""
    parents, birth_weights, sizes, homes, levels = condensed
    births, count = 1 / birth_weights, len(parents)
    # fmax drops the NaN of a cluster that is born at an infinite level.
    stabilities = np.bincount(homes, np.fmax(levels - births.take(homes), 0), count)
    stabilities += np.bincount(parents, np.fmax(births - births[parents], 0) * sizes, count)
    # The root's members are those that reach its split.
    members = np.append(sizes[:-1], sizes[:-1][parents[:-1] == count - 1].sum())
    stabilities[members > selection.max_cluster_size] = -1
    if not selection.allow_single_cluster:
        stabilities[-1] = -1

    within = [0.0] * count
    for cluster, (parent, stability) in enumerate(
        zip(parents[:-1].tolist(), stabilities.tolist(), strict=False)
    ):
        within[parent] += max(stability, within[cluster])
    return stabilities >= np.array(within)


def _outermost(parents: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The marked clusters that lie within no other."""
    stops = marked.copy()
    stops[-1] = True
    is_inside = marked[nearest_marked(parents, stops)[parents]]
    is_inside[-1] = False
    return marked & ~is_inside
