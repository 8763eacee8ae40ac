"""Deferred acceptance (Gale and Shapley), on the host, for all rows at once.

Each asker proposes down a list of rows, nearest first. A row holds its nearest offer, and of equal ones that
of the earliest asker. An asker that is turned down or ousted goes on to its next entry.
"""

from typing import NamedTuple

import numpy as np


class Lists(NamedTuple):
    """Equal askers share a list. The entries of all lists lie end to end."""

    positions: np.ndarray
    distances: np.ndarray
    counts: np.ndarray
    """The number of entries in each list."""
    horizons: np.ndarray
    """No row past each list's end is nearer than this. NaN where there is no such row."""
    shared: np.ndarray
    """For each asker, the number of its list."""
    behind: np.ndarray
    """For each asker, how many earlier ones share its list."""


def accepted(lists: Lists, rows: int, tries: int, barred: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """For each asker, the one of so many `rows` that holds it in the end, or -1; and the distance it reached.

    An asker gives up after so many `tries`, and never proposes to its `barred` row. It reaches NaN if no row
    is left for it, in its list or past it.
    """
    if barred is None and lists.behind.any():
        lists = _without_lost_entries(lists, rows)
    counts, origins = lists.counts[lists.shared], _starts(lists.counts)[lists.shared]
    # Earlier equals take the earlier entries, except that one of them may be barred from this asker's.
    behind = lists.behind if barred is None else np.maximum(lists.behind - 1, 0)
    stops = np.minimum(behind + tries, counts)
    entries = _held_entries(lists, origins + behind, origins + stops, rows, barred)
    partners, reached = np.full(len(entries), -1), lists.horizons[lists.shared]
    is_held, is_cut = entries >= 0, stops < counts
    reached[is_cut] = lists.distances[(origins + stops)[is_cut]]
    partners[is_held], reached[is_held] = lists.positions[entries[is_held]], lists.distances[entries[is_held]]
    return partners, reached


def _held_entries(
    lists: Lists, starts: np.ndarray, ends: np.ndarray, rows: int, barred: np.ndarray | None
) -> np.ndarray:
    nobody = len(starts)
    entries = np.full(nobody, -1)
    # Where a row holds no offer, any beats these.
    best_distances, best_askers = np.full(rows, np.inf), np.full(rows, nobody)
    (askers,) = np.nonzero(starts < ends)
    offers = starts[askers]
    while len(askers):
        asked, distances = lists.positions[offers], lists.distances[offers]
        is_near = distances <= best_distances[asked]
        (near,) = np.nonzero(is_near if barred is None else is_near & (asked != barred[askers]))
        asked, distances, rivals = asked[near], distances[near], askers[near]
        former = best_askers[asked]
        best_askers[asked[distances < best_distances[asked]]] = nobody
        np.minimum.at(best_distances, asked, distances)
        is_nearest = distances == best_distances[asked]
        np.minimum.at(best_askers, asked[is_nearest], rivals[is_nearest])
        wins = best_askers[asked] == rivals
        won, ousted = near[wins], former[wins]
        entries[rivals[wins]] = offers[won]
        # The ousted take the winners' places among those that go on.
        goes_on = np.ones(len(askers), bool)
        goes_on[won] = was_held = ousted < nobody
        won, ousted = won[was_held], ousted[was_held]
        askers[won], offers[won], entries[ousted] = ousted, entries[ousted], -1
        offers += 1
        goes_on &= offers < ends[askers]
        askers, offers = askers[goes_on], offers[goes_on]
    return entries


def _without_lost_entries(lists: Lists, rows: int) -> Lists:
    """Less the entries that a strictly nearer asker takes from all who share the list.

    Here each list makes as many offers at once as it has askers. One by one, each loss would move all the
    askers behind it down by an entry.
    """
    ends, owners = np.cumsum(lists.counts), np.repeat(np.arange(len(lists.counts)), lists.counts)
    following, is_lost = ends - lists.counts, np.zeros(len(owners), bool)
    best_distances, best_offers = np.full(rows, np.inf), np.full(rows, -1)
    active, wanted = np.arange(len(ends)), np.bincount(lists.shared, minlength=len(ends))
    while len(active):
        wanted = np.minimum(wanted, ends[active] - following[active])
        offers = np.arange(wanted.sum()) + np.repeat(following[active] - _starts(wanted), wanted)
        following[active] += wanted
        asked, distances = lists.positions[offers], lists.distances[offers]
        former, former_distances = best_offers[asked], best_distances[asked]
        np.minimum.at(best_distances, asked, distances)
        is_beaten = distances > best_distances[asked]
        # Of offers that tie, only one is watched. The others stay, for the askers' order to settle.
        is_new = ~is_beaten & (distances < former_distances)
        best_offers[asked[is_new]] = offers[is_new]
        ousted = former[(best_offers[asked] == offers) & (former >= 0)]
        lost = np.sort(np.concatenate([offers[is_beaten], ousted]))
        is_lost[lost] = True
        (firsts,) = np.nonzero(np.diff(owners[lost], prepend=-1))
        active, wanted = owners[lost[firsts]], np.diff(firsts, append=len(lost))
    counts = lists.counts - np.bincount(owners[is_lost], minlength=len(ends))
    return lists._replace(
        positions=lists.positions[~is_lost], distances=lists.distances[~is_lost], counts=counts
    )


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts
