"""The single-linkage hierarchy of a spanning tree, with no step that goes edge by edge.

Contracting each node's lightest edge leaves a tree of at most half the size, whose hierarchy is found the
same way. A contracted edge adds one node to something that already exists, so those edges only lengthen the
paths of that smaller hierarchy. Each finds its path, and one sort puts every path in order.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.cluster.pointers import contract, least_by, nearest_marked, totals_by
from arrowgpu.vectors.arrays import Array, device_of, namespace, to_host
from arrowgpu.vectors.sorting import sort

# With fewer edges, the host is done before a GPU's launches are.
_FEWEST_ON_A_GPU = 1 << 14


class Hierarchy(NamedTuple):
    """Merge i is that of edge i. The last is the root, and its parent is the number of merges."""

    first_merges: Array
    """For each node, the merge that takes it in."""
    parents: Array
    sizes: Array


class _Paths(NamedTuple):
    """A hierarchy cut wherever a part is no more than half its parent, so that few paths lie above any node.

    One more path stands above the root's.
    """

    of_parts: Array
    """The path of each node, and then of each merge."""
    above: Array
    ends: Array
    """The merge at which each path joins the one above it."""


def device_for(edges: Array) -> str:
    """Where to work on a tree that has an item of `edges` for each edge."""
    return device_of(edges) if len(edges) >= _FEWEST_ON_A_GPU else "cpu"


def single_linkage(one_end: Array, other_end: Array) -> Hierarchy:
    """The edges span nodes 0 to len(edges), and are in the order in which they merge."""
    if device_for(one_end) != (device := device_of(one_end)):
        found = single_linkage(to_host(one_end), to_host(other_end))
        return Hierarchy(*(move_array(column, device) for column in found))
    xp, edges = namespace(one_end), len(one_end)
    ranks = xp.arange(edges)
    lightest = xp.minimum(*(least_by(end, ranks, edges + 1, edges) for end in (one_end, other_end)))
    if not edges:
        return Hierarchy(lightest, ranks, ranks)
    groups, _ = contract((one_end ^ other_end).take(lightest) ^ xp.arange(edges + 1))
    ones, others = groups.take(one_end), groups.take(other_end)
    left = xp.flatnonzero(ones != others)
    paths = _heavy_paths(single_linkage(ones.take(left), others.take(left)))
    ends = _joined(left, edges).take(paths.ends)

    own = paths.of_parts.take(ones)
    del groups, ones, others
    climbing = xp.flatnonzero(ends.take(own) <= ranks)
    while len(climbing):
        own[climbing] = higher = paths.above.take(own.take(climbing))
        climbing = climbing.compress(ends.take(higher) <= climbing)
    merges = sort(own << 32 | ranks)
    own, merges = merges >> 32, merges & 0xFFFFFFFF
    # Every path but the one above the root's has a merge.
    lasts = _joined(xp.flatnonzero(own[:-1] != own[1:]), edges - 1)
    parents = xp.empty_like(ranks)
    parents[merges[:-1]] = merges[1:]
    parents[merges.take(lasts)] = ends[:-1]

    # A contracted edge adds one node, and one that is left adds the paths that end at it.
    totals = _nodes_below(paths, lasts - _joined(-1, lasts[:-1]))
    added = totals_by(ends[:-1], totals, edges + 1) + 1
    added[left] -= 1
    so_far, sizes = added.take(merges).cumsum(), xp.empty_like(ranks)
    sizes[merges] = so_far + (totals - so_far.take(lasts)).take(own)
    return Hierarchy(lightest, parents, sizes)


def _heavy_paths(hierarchy: Hierarchy) -> _Paths:
    xp, count = namespace(hierarchy.sizes), len(hierarchy.first_merges)
    merges_above = _joined(hierarchy.first_merges, hierarchy.parents, count - 1)
    parents = merges_above + count
    sizes = _joined(xp.ones(count, np.int64), hierarchy.sizes, 2 * count)
    is_top = 2 * sizes <= sizes.take(parents)
    is_top[-1] = True
    tops, paths = xp.flatnonzero(is_top), (is_top.cumsum() - 1).take(nearest_marked(parents, is_top))
    return _Paths(paths[:-1], paths.take(parents.take(tops)), merges_above.take(tops))


def _nodes_below(paths: _Paths, lengths: Array) -> Array:
    """For each path, with `lengths` merges on it now, the nodes that its last merge holds."""
    count, above, groups = len(paths.above), paths.above, len(paths.of_parts) // 2 + 1
    # A group has one node more than edges, and an edge that was left brings none of its own.
    totals = _joined(lengths, 0) + totals_by(paths.of_parts[:groups], None, count)
    totals -= totals_by(paths.of_parts[groups:], None, count)
    while above.min() < count - 1:
        totals += totals_by(above, totals, count)
        above = above.take(above)
    return totals[:-1]


def _joined(*parts: Array | int) -> Array:
    xp = namespace(next(part for part in parts if not isinstance(part, int)))
    return xp.concatenate([xp.full(1, part, np.int64) if isinstance(part, int) else part for part in parts])
