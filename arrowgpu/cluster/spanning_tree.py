"""The exact minimum spanning tree under mutual reachability, by Boruvka's rounds.

Each row keeps its nearest rows from one search. They give its lightest known edge out of its component, and
a floor under the edges that they leave out. A component whose rows' floors all reach its lightest edge has
proven it. Only when few have do the rows in doubt search again, among the other components, and no
farther than that edge.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.density import Forest, SelfHits, ends_of
from arrowgpu.backends.placement import move_array
from arrowgpu.cluster.linkage import device_for
from arrowgpu.cluster.pointers import contract, least_by, totals_by
from arrowgpu.cluster.self_search import SelfSearch, first_hits
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.sparse import Sparse

_BYTES_PER_ROW, _BYTES_PER_KEPT = 128, 16
_KEPT_PAST_THE_CORE = 12
_FEWEST_ASKED, _GROWTH = 8, 8
# A round searches unless this share of the components is proven already.
_ENOUGH_PROVEN = 1 / 8
# A component with this many times the mean of rows in doubt waits: others may yet prove its edges for it.
_WAITS_FROM = 4
# Of many askers, one in this many goes first. The edges that they find limit the searches of the rest.
_MANY_ASKERS, _ASKERS_PER_SCOUT = 1 << 14, 61
# More than the rounding of a quotient, and than what it loses by underflow.
_ROUNDING, _UNDERFLOW = 1 + 2.0**-50, 2.0**-1022


class Tree(NamedTuple):
    """Edges in ascending order of weight, then of length, then of their earlier and later rows."""

    earlier: Array
    later: Array
    weights: Array

    def as_table(self, live: np.ndarray | None) -> np.ndarray:
        """A host row for each edge. The tree's rows are those that are True in `live`, if it is given."""
        xp, ends = namespace(self.weights), self[:2]
        with on_device_of(self.weights):
            if live is not None:
                positions = move_array(np.flatnonzero(live), device_of(self.weights))
                ends = positions.take(self.earlier), positions.take(self.later)
            table = xp.empty((len(self.weights), 3), np.float64)
            table[:, 0], table[:, 1], table[:, 2] = *ends, self.weights
        return move_array(table, "cpu")


class _Copies(NamedTuple):
    """Rows that repeat two earlier ones. They take no part in the rounds.

    The first of equal rows wins every tie, so each of the others is a leaf of the tree, and all hang from one
    row. The second finds that row, and stands in for the rest.
    """

    hidden: Array
    stand_ins: Array
    """One for each hidden row."""
    counts: Array
    """For each row, the rows that it stands for, itself included. 0 if it is hidden."""


def spanning_tree(
    rows: Dense | Sparse, min_samples: int, alpha: float, metric: Metric
) -> tuple[Tree, np.ndarray]:
    """The tree, and on the host each row's core distance under a `min_samples` one lower, if that is above 0.

    There are at least two and at least `min_samples` rows, and none is missing.
    """
    search = SelfSearch(rows, metric, np.inf, _BYTES_PER_ROW, _BYTES_PER_KEPT)
    with search.keeper.activate(), search.keeper.density.pooled():
        copies = _copies_among(search.first_copies())
        cores, inner_cores, kept = _first_search(search, copies, min_samples)
        inner_cores[copies.hidden] = inner_cores.take(copies.stand_ins)
        inner_cores = move_array(inner_cores, "cpu")
        keys = _Rounds(search, copies, cores, kept, min_samples, alpha).run()
        del cores, kept
        keys = _with_copies(keys.view(np.int64), copies)
        return _in_order(move_array(keys, device_for(keys))), inner_cores


def _copies_among(firsts: Array) -> _Copies:
    xp, count = namespace(firsts), len(firsts)
    later = xp.flatnonzero(firsts != xp.arange(count))
    seconds = least_by(firsts.take(later), later, count, count).take(firsts.take(later))
    hidden, stand_ins = (rows.compress(later != seconds) for rows in (later, seconds))
    counts = (totals_by(stand_ins, None, count) + 1).astype(np.int32)
    counts[hidden] = 0
    return _Copies(hidden, stand_ins, counts)


def _with_copies(keys: Array, copies: _Copies) -> Array:
    """The edges of the whole tree, from those of the rows that are not hidden."""
    hidden, stand_ins, counts = copies
    if not len(hidden):
        return keys
    xp, (earlier, later) = namespace(keys), ends_of(keys)
    # Only what is written for a leaf is read, and a leaf has one writer.
    edge_of = xp.empty(len(counts), np.int64)
    edge_of[earlier] = edge_of[later] = xp.arange(len(keys))
    edges = edge_of.take(stand_ins)
    added, partners = keys.take(edges, axis=0), (earlier ^ later).take(edges) ^ stand_ins
    added[:, 2] = xp.minimum(partners, hidden) << 32 | xp.maximum(partners, hidden)
    return xp.concatenate([keys, added])


def _in_order(keys: Array) -> Tree:
    # A sort for each word: a GPU sorts integers by radix, which it cannot do for `lexsort`.
    order = argsort(keys[:, 2])
    for word in (1, 0):
        order = order.take(argsort(keys[:, word].take(order)))
    keys = keys.take(order, axis=0)
    return Tree(*ends_of(keys), keys[:, 0].copy().view(np.float64))


def _first_search(
    search: SelfSearch, copies: _Copies, min_samples: int
) -> tuple[Array, Array, list[SelfHits]]:
    """Each row's core distance, the one a rank before it, and its nearest rows. Hidden rows have none."""
    xp, counts = search.xp, copies.counts
    cores, inner_cores = xp.zeros(search.count), xp.zeros(search.count)
    kept, askers = [], xp.flatnonzero(counts)
    length = min(min_samples + _KEPT_PAST_THE_CORE, search.most_kept)
    allowed = counts > 0 if len(copies.hidden) else None
    with Progress("HDBSCAN: core distances", len(askers)) as task:
        for results in search.nearest(askers, max(min_samples, length), allowed):
            if allowed is not None:
                so_far = counts.take(results.positions[:, :min_samples]).cumsum(axis=1)
            for target, rank in ((cores, min_samples), (inner_cores, max(1, min_samples - 1))):
                reaching = slice(None), rank - 1
                if allowed is not None:
                    reaching = xp.arange(len(so_far)), (so_far < rank).sum(axis=1)
                target[results.askers] = results.distances[reaching]
            kept.append(first_hits(results, length))
            task.advance(len(results.askers))
    return cores, inner_cores, kept


class _Rounds:
    def __init__(
        self,
        search: SelfSearch,
        copies: _Copies,
        cores: Array,
        kept: list[SelfHits],
        min_samples: int,
        alpha: float,
    ) -> None:
        self._search, self._operations, xp = search, search.keeper.density, search.xp
        self._first_k, self._hidden = max(_FEWEST_ASKED, min_samples), copies.hidden
        self._count, self._kept = search.count - len(copies.hidden), kept
        # A hidden row has no edge and is never in doubt, so it can lie in any component.
        components = ((copies.counts > 0).cumsum() - 1).astype(np.int32)
        edges, floors = (xp.full((search.count, 3), word, np.int64) for word in (-1, 0))
        floors[copies.hidden] = -1
        self._forest = Forest(cores, alpha, components, edges.view(np.uint64), floors.view(np.uint64))

    def run(self) -> Array:
        """The keys of the tree's edges, in any order."""
        taken = []
        with Progress("HDBSCAN: spanning tree", self._count - 1, "edge") as task:
            while self._count > 1:
                taken.append(self._merge(*self._proven_edges(task)))
                task.advance(len(taken[-1]))
        return self._search.xp.concatenate(taken)

    def _proven_edges(self, task: Progress) -> tuple[Array, Array]:
        """Some components, and the lightest edge out of each."""
        xp, forest, operations = self._search.xp, self._forest, self._operations
        for results in self._kept:
            operations.offer_edges(forest, results, None)
        lightest, in_doubt, doubts = operations.choose_edges(forest, self._count)
        proven = xp.flatnonzero(doubts == 0)
        if len(proven) < _ENOUGH_PROVEN * self._count:
            searches = doubts <= _WAITS_FROM * int(doubts.sum()) // self._count
            searches[int(doubts.argmax())] = False
            may_ask, k, scouted = searches.take(forest.components), self._first_k, False
            while len(askers := xp.flatnonzero(in_doubt & may_ask)):
                scouts = not scouted and len(askers) >= _MANY_ASKERS
                self._ask(askers[::_ASKERS_PER_SCOUT].copy() if scouts else askers, k, lightest, task)
                # A row stays in doubt if all that it found have large core distances of their own.
                lightest, in_doubt, doubts = operations.choose_edges(forest, self._count)
                k, scouted = k if scouts else k * _GROWTH, True
            proven = xp.flatnonzero(doubts == 0)
        return proven, lightest.take(proven, axis=0)

    def _ask(self, askers: Array, k: int, lightest: Array, task: Progress) -> None:
        """Search for edges that are lighter than the lightest known of each asker's component."""
        xp, forest = self._search.xp, self._forest
        # NO_EDGE is a NaN.
        weights = xp.fmin(lightest.view(np.float64)[:, 0], np.inf)
        limits = (weights + _UNDERFLOW) * forest.alpha * _ROUNDING + _UNDERFLOW
        components = forest.components.copy()
        components[self._hidden] = -1
        for results in self._search.boruvka(askers, k, components, limits.take(components.take(askers))):
            self._operations.offer_edges(forest, results, lightest)
            task.advance(0)

    def _merge(self, proven: Array, keys: Array) -> Array:
        """Join the components along these edges, and return each edge once."""
        components = self._forest.components
        earlier, later = (components.take(rows) for rows in ends_of(keys))
        partners = self._search.xp.arange(self._count)
        partners[proven] = earlier ^ later ^ proven
        groups, is_needed = contract(partners)
        self._forest = self._forest._replace(components=groups.astype(np.int32).take(components))
        taken = keys.compress(is_needed.take(proven), axis=0)
        self._count -= len(taken)
        return taken
