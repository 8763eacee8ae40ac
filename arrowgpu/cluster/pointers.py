"""Trees held as an array of parents, walked for all their nodes at once."""

import numpy as np


def tops(parents: np.ndarray) -> np.ndarray:
    """For each node, its nearest ancestor that is its own parent. Each pass doubles the steps taken."""
    while not np.array_equal(above := parents.take(parents), parents):
        parents = above
    return parents


def nearest_marked(parents: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Each node if it is marked, else its nearest ancestor that is. The root must be marked."""
    return tops(np.where(marked, np.arange(len(parents)), parents))


def contract(partners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join each node to its partner. Gives each node's group, from 0, and whether its own link was needed.

    The only cycles are a node that is its own partner, and two that are each other's.
    """
    own = np.arange(len(partners))
    is_root = (partners.take(partners) == own) & (own <= partners)
    return (np.cumsum(is_root) - 1).take(nearest_marked(partners, is_root)), ~is_root


def numbered_by_first(groups: np.ndarray, count: int) -> np.ndarray:
    """`groups`, each under `count` or -1, renumbered from 0 in the order in which they first appear."""
    firsts = np.full(count + 1, len(groups))
    np.minimum.at(firsts, groups, np.arange(len(groups)))
    present = np.flatnonzero(firsts[:-1] < len(groups))
    numbers = np.full(count + 1, -1)
    numbers[present[np.argsort(firsts[present])]] = np.arange(len(present))
    return numbers[groups]
