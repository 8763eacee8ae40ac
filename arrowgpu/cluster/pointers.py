"""Trees held as an array of parents, walked for all their nodes at once, on the device that holds them."""

import numpy as np

from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.sorting import argsort

# On a GPU a pass costs less than waiting to learn whether it was needed.
_PASSES_PER_WAIT = 4


def tops(parents: Array) -> Array:
    """For each node, its nearest ancestor that is its own parent. Each pass doubles the steps taken."""
    while True:
        for _ in range(1 if isinstance(parents, np.ndarray) else _PASSES_PER_WAIT):
            before, parents = parents, parents.take(parents)
        if (before == parents).all():
            return parents


def nearest_marked(parents: Array, marked: Array) -> Array:
    """Each node if it is marked, else its nearest ancestor that is. The root must be marked."""
    xp = namespace(parents)
    return tops(xp.where(marked, xp.arange(len(parents)), parents))


def contract(partners: Array) -> tuple[Array, Array]:
    """Join each node to its partner. Gives each node's group, from 0, and whether its own link was needed.

    The only cycles are a node that is its own partner, and two that are each other's.
    """
    own = namespace(partners).arange(len(partners))
    is_root = (partners.take(partners) == own) & (own <= partners)
    return (is_root.cumsum() - 1).take(nearest_marked(partners, is_root)), ~is_root


def numbered_by_first(groups: Array, count: int) -> Array:
    """`groups`, each under `count` or -1, renumbered from 0 in the order in which they first appear."""
    xp = namespace(groups)
    firsts = least_by(groups, xp.arange(len(groups)), count + 1, len(groups))[:-1]
    present = xp.flatnonzero(firsts < len(groups))
    numbers = xp.full(count + 1, -1, np.int64)
    numbers[present.take(argsort(firsts.take(present)))] = xp.arange(len(present))
    return numbers.take(groups)


# These two work in int32, for which a GPU has atomics. CuPy's `bincount` waits for the device twice.
def least_by(groups: Array, values: Array, count: int, otherwise: int) -> Array:
    """The least of the values of each of `count` groups."""
    xp = namespace(groups)
    least = xp.full(count, otherwise, np.int32)
    xp.minimum.at(least, groups, values.astype(np.int32, copy=False))
    return least.astype(np.int64)


def totals_by(groups: Array, values: Array | None, count: int) -> Array:
    """The sum of the values of each of `count` groups. Without values, its size."""
    xp = namespace(groups)
    totals = xp.zeros(count, np.int32)
    values = xp.ones(len(groups), np.int32) if values is None else values.astype(np.int32, copy=False)
    xp.add.at(totals, groups, values)
    return totals.astype(np.int64)
