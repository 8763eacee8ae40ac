"""The single-linkage hierarchy of a spanning tree, with no step that goes edge by edge.

Contracting each node's lightest edge leaves a tree of at most half the size, whose hierarchy is found the
same way. A contracted edge adds one node to something that already exists, so those edges only lengthen the
paths of that smaller hierarchy. Each finds its path, and one sort puts every path in order.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.cluster.pointers import contract, nearest_marked


class Hierarchy(NamedTuple):
    """Merge i is that of edge i. The last is the root, and its parent is the number of merges."""

    first_merges: np.ndarray
    """For each node, the merge that takes it in."""
    parents: np.ndarray
    sizes: np.ndarray


class _Paths(NamedTuple):
    """A hierarchy cut wherever a part is no more than half its parent, so that few paths lie above any node.

    One more path stands above the root's.
    """

    of_parts: np.ndarray
    """The path of each node, and then of each merge."""
    above: np.ndarray
    ends: np.ndarray
    """The merge at which each path joins the one above it."""


def single_linkage(one_end: np.ndarray, other_end: np.ndarray) -> Hierarchy:
    """The edges span nodes 0 to len(edges), and are in the order in which they merge."""
    edges, ranks = len(one_end), np.arange(len(one_end))
    lightest = np.full(edges + 1, edges)
    if not edges:
        return Hierarchy(lightest, ranks, ranks)
    np.minimum.at(lightest, one_end, ranks)
    np.minimum.at(lightest, other_end, ranks)
    groups, _ = contract((one_end ^ other_end).take(lightest) ^ np.arange(edges + 1))
    ones, others = groups.take(one_end), groups.take(other_end)
    left = np.flatnonzero(ones != others)
    paths = _heavy_paths(single_linkage(ones.take(left), others.take(left)))
    ends = np.append(left, edges).take(paths.ends)

    own = paths.of_parts.take(ones)
    climbing = np.flatnonzero(ends.take(own) <= ranks)
    while len(climbing):
        own[climbing] = higher = paths.above.take(own.take(climbing))
        climbing = climbing.compress(ends.take(higher) <= climbing)
    merges = np.sort(own << 32 | ranks) & 0xFFFFFFFF
    lengths = np.bincount(own)
    lasts = np.cumsum(lengths) - 1
    parents = np.empty_like(ranks)
    parents[merges[:-1]] = merges[1:]
    parents[merges.take(lasts)] = ends[:-1]

    # A contracted edge adds one node, and one that is left adds the paths that end at it.
    totals, added = _nodes_below(paths, lengths), np.ones(edges + 1, np.int64)
    added[left] = 0
    np.add.at(added, ends[:-1], totals)
    so_far, sizes = np.cumsum(added.take(merges)), np.empty_like(ranks)
    sizes[merges] = so_far + np.repeat(totals - so_far.take(lasts), lengths)
    return Hierarchy(lightest, parents, sizes)


def _heavy_paths(hierarchy: Hierarchy) -> _Paths:
    count = len(hierarchy.first_merges)
    merges_above = np.concatenate([hierarchy.first_merges, hierarchy.parents, [count - 1]])
    parents = merges_above + count
    sizes = np.concatenate([np.ones(count, np.int64), hierarchy.sizes, [2 * count]])
    is_top = 2 * sizes <= sizes.take(parents)
    is_top[-1] = True
    tops, paths = np.flatnonzero(is_top), (np.cumsum(is_top) - 1).take(nearest_marked(parents, is_top))
    return _Paths(paths[:-1], paths.take(parents.take(tops)), merges_above.take(tops))


def _nodes_below(paths: _Paths, lengths: np.ndarray) -> np.ndarray:
    """For each path, with `lengths` merges on it now, the nodes that its last merge holds."""
    count, above, groups = len(paths.above), paths.above, len(paths.of_parts) // 2 + 1
    # A group has one node more than edges, and an edge that was left brings none of its own.
    totals = np.append(lengths, 0.0) + np.bincount(paths.of_parts[:groups], minlength=count)
    totals -= np.bincount(paths.of_parts[groups:], minlength=count)
    while above.min() < count - 1:
        totals += np.bincount(above, totals, count)
        above = above.take(above)
    return totals[:-1].astype(np.int64)
