"""The single-linkage hierarchy of a spanning tree, with no step that goes edge by edge.

Contracting each node's lightest edge leaves a tree of at most half the size, whose hierarchy is found the
same way. A contracted edge adds one node to something that already exists, so those edges only lengthen the
branches of that smaller hierarchy, and each needs only to find its branch.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.cluster.pointers import contract


class Hierarchy(NamedTuple):
    """Merge i is that of edge i. The last is the root, and its parent is the number of merges."""

    first_merges: np.ndarray
    """For each node, the merge that takes it in."""
    parents: np.ndarray
    sizes: np.ndarray


def single_linkage(one_end: np.ndarray, other_end: np.ndarray) -> Hierarchy:
    """The edges span nodes 0 to len(edges), and are in the order in which they merge."""
    edges, ranks = len(one_end), np.arange(len(one_end))
    lightest = np.full(edges + 1, edges)
    if not edges:
        return Hierarchy(lightest, ranks, ranks)
    np.minimum.at(lightest, one_end, ranks)
    np.minimum.at(lightest, other_end, ranks)
    groups, _ = contract((one_end ^ other_end).take(lightest) ^ np.arange(edges + 1))
    branches, others = groups.take(one_end), groups.take(other_end)
    left = np.flatnonzero(branches != others)
    smaller = single_linkage(branches.take(left), others.take(left))

    # A branch starts at each group, then at each edge that is left; one more stands above the root.
    count = len(left) + 1
    above = np.concatenate([smaller.first_merges, smaller.parents, [len(left)]]) + count
    starts = np.concatenate([np.full(count, -1), left, [edges]])
    jumps = _doublings(above)
    branches = _climb(branches, ranks, jumps, starts)
    branches[left] = count + np.arange(len(left))

    in_order = np.sort(branches << 32 | ranks)
    branch_of, merges = in_order >> 32, in_order & 0xFFFFFFFF
    lengths = np.bincount(branch_of, minlength=len(above))
    lasts = np.cumsum(lengths[:-1]) - 1
    following = np.roll(merges, -1)
    following[lasts] = starts[above[:-1]]

    # Each merge on a branch adds one node, but for the first: two at a group, and none at an edge.
    totals = lengths + np.where(starts < 0, 1.0, -1.0)
    for jump in jumps:
        totals += np.bincount(jump, totals, len(above))
    parents, sizes = np.empty_like(ranks), np.empty_like(ranks)
    parents[merges] = following
    sizes[merges] = (totals[:-1].astype(np.int64) - lasts).take(branch_of) + ranks
    return Hierarchy(lightest, parents, sizes)


def _doublings(above: np.ndarray) -> list[np.ndarray]:
    """Each branch's ancestors 1, 2, 4, ... steps up, while any is below the last branch."""
    jumps = []
    while above.min() < len(above) - 1:
        jumps.append(above)
        above = above.take(above)
    return jumps


def _climb(
    branches: np.ndarray, ranks: np.ndarray, jumps: list[np.ndarray], starts: np.ndarray
) -> np.ndarray:
    """From each edge's branch, the highest above it that starts before that edge."""
    branches, ranks, starts = (array.astype(np.uint32) for array in (branches, ranks, starts))
    for jump in reversed(jumps):
        # As arithmetic, since a branch that is taken at random is slow.
        steps = (jump - np.arange(len(jump))).astype(np.uint32)
        branches += steps.take(branches) * (starts.take(jump).take(branches) < ranks)
    return branches.astype(np.int64)
