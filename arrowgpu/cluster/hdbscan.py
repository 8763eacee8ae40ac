"""From a spanning tree to HDBSCAN's clusters: condensing, selection and probabilities.

A level is one over a weight, so it rises with density. Work on rows is done where the tree lies, and work on
clusters on the host.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.backends.selection import backend_for
from arrowgpu.cluster.linkage import single_linkage
from arrowgpu.cluster.pointers import least_by, nearest_marked, numbered_by_first, totals_by
from arrowgpu.cluster.spanning_tree import Tree
from arrowgpu.vectors.arrays import Array, device_of, namespace, to_host


class Selection(NamedTuple):
    method: str
    epsilon: float
    allow_single_cluster: bool
    max_cluster_size: float


class Members(NamedTuple):
    """Clusters are numbered in the order of their first rows."""

    labels: Array
    probabilities: Array
    entry_levels: Array
    """For each row, the least level at which a new row that hangs from it shares its cluster."""
    peak_levels: Array
    """For each cluster, the level from which a row's probability is 1."""


class _Condensed(NamedTuple):
    """Children come before their parents. The last cluster is the root, and its own parent."""

    parents: np.ndarray
    birth_weights: np.ndarray
    sizes: np.ndarray
    last_exit_levels: np.ndarray
    """The highest level at which a row leaves each, or 0."""
    homes: Array
    """For each row, the last cluster that holds it."""
    exit_levels: Array
    """For each row, where it leaves that cluster."""


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def clusters_of(tree: Tree, min_cluster_size: int, selection: Selection) -> Members:
    """On the host."""
    backend = backend_for(device_of(tree.weights))
    with backend.activate(), backend.density.pooled():
        condensed = _condense(tree, min_cluster_size)
        members = _members(condensed, _select(condensed, selection), selection.epsilon)
    return Members(*(move_array(column, "cpu") for column in members))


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
    xp, count = namespace(parents), len(parents)
    root = parents[-1] = count - 1
    is_large = sizes >= min(min_cluster_size, count + 2)
    is_large[root] = True
    exits = nearest_marked(parents, is_large).take(first_merges)

    # A cluster starts at the root, and at both sides of a merge of two large parts.
    is_split = totals_by(parents[:-1], is_large[:-1], count) == 2
    is_start = is_large & is_split.take(parents)
    is_start[root] = True
    starts = xp.flatnonzero(is_start)
    clusters = (is_start.cumsum() - 1).take(nearest_marked(parents, is_start))
    splits, homes = parents.take(starts), clusters.take(exits)
    birth_weights = to_host(tree.weights.take(splits))
    birth_weights[-1] = np.inf
    lightest = least_by(homes, exits, len(starts), count)
    last_levels = xp.where(lightest < count, 1 / tree.weights.take(xp.minimum(lightest, root)), 0.0)
    above, sizes, last_levels = map(to_host, (clusters.take(splits), sizes.take(starts), last_levels))
    return _Condensed(above, birth_weights, sizes, last_levels, homes, 1 / tree.weights.take(exits))


def _members(condensed: _Condensed, is_chosen: np.ndarray, epsilon: float) -> Members:
    parents, births, _, last_levels, homes, levels = condensed
    xp, device, root = namespace(homes), device_of(homes), len(parents) - 1
    stops = is_chosen.copy()
    stops[root] = True
    owners = nearest_marked(parents, stops)
    labels = move_array(np.where(is_chosen[owners], owners, -1), device).take(homes)

    deaths = last_levels.copy()
    np.maximum.at(deaths, parents, 1 / births)
    # A cluster exists above its birth. A row that leaves at that very level still takes new rows with it.
    entries = np.nextafter(1 / births, np.inf)
    if is_chosen[root]:
        # The root holds every row, so only those that last as long as it does are its members.
        entries[root] = 1 / epsilon if epsilon else deaths[root]
        labels[levels < entries[root]] = -1
    peaks = move_array(deaths, device).take(labels)
    probabilities = xp.where(levels >= peaks, 1.0, levels / peaks)
    probabilities[labels < 0] = 0
    entry_levels = xp.minimum(levels, move_array(entries, device).take(labels))
    numbers = numbered_by_first(labels, len(parents))
    # All the rows of a cluster write the same value, and noise writes to the spare place at the end.
    peak_levels = xp.zeros(len(parents) + 1)
    peak_levels[numbers] = peaks
    return Members(numbers, probabilities, entry_levels, peak_levels[: int(numbers.max()) + 1])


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
    parents, birth_weights, sizes, _, homes, levels = condensed
    births, count = 1 / birth_weights, len(parents)
    # fmax drops the NaN of a cluster that is born at an infinite level.
    excess = namespace(levels).fmax(levels - move_array(births, device_of(homes)).take(homes), 0.0)
    # On the host, which adds in the order of the rows, so that a tie falls the same way on every device.
    stabilities = np.bincount(move_array(homes, "cpu"), move_array(excess, "cpu"), count)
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
        within[parent] += within[cluster] if within[cluster] > stability else stability
    return stabilities >= np.array(within)


def _outermost(parents: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The marked clusters that lie within no other."""
    stops = marked.copy()
    stops[-1] = True
    is_inside = marked[nearest_marked(parents, stops)[parents]]
    is_inside[-1] = False
    return marked & ~is_inside
