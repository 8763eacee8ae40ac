"""The exact minimum spanning tree under mutual reachability, by Boruvka's rounds.

Each row keeps its nearest rows from one search. They give its lightest known edge out of its component, and
a floor under the edges that they leave out. A component whose rows' floors all reach its lightest edge has
proven it. Only when few have do the rows in doubt search again, among the other components.
"""

from typing import NamedTuple

import numpy as np

from arrowgpu.backends.density import Forest, SelfHits, ends_of
from arrowgpu.cluster.pointers import contract
from arrowgpu.cluster.self_search import SelfSearch, first_hits
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import namespace, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_BYTES_PER_ROW, _BYTES_PER_KEPT = 96, 16
_KEPT_PAST_THE_CORE = 12
_FEWEST_ASKED, _GROWTH = 8, 8
# A round searches unless this share of the components is proven already.
_ENOUGH_PROVEN = 1 / 8
# A component with this many times the mean of rows in doubt waits: others may yet prove its edges for it.
_WAITS_FROM = 4


class Tree(NamedTuple):
    """Edges in ascending order of weight, then of length, then of their earlier and later rows."""

    earlier: np.ndarray
    later: np.ndarray
    weights: np.ndarray


def spanning_tree(rows: Dense | Sparse, min_samples: int, alpha: float, metric: Metric) -> Tree:
    """There are at least two and at least `min_samples` rows, and none is missing."""
    search = SelfSearch(rows, metric, np.inf, _BYTES_PER_ROW, _BYTES_PER_KEPT)
    with search.keeper.activate():
        cores, kept = _first_search(search, min_samples)
        keys = search.here(_Rounds(search, cores, kept, min_samples, alpha).run())
        order = to_host(namespace(keys).lexsort(keys.T[::-1]))
        keys = to_host(keys).take(order, axis=0)
    return Tree(*ends_of(keys), keys[:, 0].copy().view(np.float64))


def _first_search(search: SelfSearch, min_samples: int) -> tuple[np.ndarray, list[SelfHits]]:
    cores, kept = np.empty(search.count), []
    length = min(min_samples + _KEPT_PAST_THE_CORE, search.most_kept)
    with Progress("HDBSCAN: core distances", search.count) as task:
        for batch, results in search.nearest(np.arange(search.count), max(min_samples, length)):
            cores[batch] = to_host(results.distances[:, min_samples - 1])
            kept.append(first_hits(results, length))
            task.advance(len(batch))
    return cores, kept


class _Rounds:
    def __init__(
        self, search: SelfSearch, cores: np.ndarray, kept: list[SelfHits], min_samples: int, alpha: float
    ) -> None:
        self._search, self._kept, self._operations = search, kept, search.keeper.density
        self._first_k = max(_FEWEST_ASKED, min_samples)
        self._components, self._count = np.arange(search.count, dtype=np.int32), search.count
        cores = search.here(cores)
        edges, floors = namespace(cores).zeros((2, search.count, 3), np.uint64)
        self._forest = Forest(cores, alpha, search.here(self._components), edges, floors)

    def run(self) -> np.ndarray:
        """The keys of the tree's edges, in any order."""
        taken = []
        with Progress("HDBSCAN: spanning tree", self._count - 1, "edge") as task:
            while self._count > 1:
                taken.append(self._merge(*self._proven_edges(task)))
                task.advance(len(taken[-1]))
        return np.concatenate(taken)

    def _proven_edges(self, task: Progress) -> tuple[np.ndarray, np.ndarray]:
        """Some components, and the lightest edge out of each."""
        for results in self._kept:
            self._operations.offer_edges(self._forest, results)
        lightest, in_doubt, doubts = self._choose()
        if np.count_nonzero(doubts == 0) < _ENOUGH_PROVEN * self._count:
            searches = doubts <= _WAITS_FROM * doubts.mean()
            searches[doubts.argmax()] = False
            k = self._first_k
            while len(askers := in_doubt[searches[self._components[in_doubt]]]):
                for _, results in self._search.boruvka(askers, k, self._components):
                    self._operations.offer_edges(self._forest, results)
                    task.advance(0)
                # A row stays in doubt if all that it found have large core distances of their own.
                lightest, in_doubt, doubts = self._choose()
                k *= _GROWTH
        proven = np.flatnonzero(doubts == 0)
        return proven, lightest.take(proven, axis=0)

    def _choose(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each component's lightest known edge, the rows in doubt, and their number in each component."""
        lightest, is_in_doubt = self._operations.choose_edges(self._forest, self._count)
        in_doubt = np.flatnonzero(is_in_doubt)
        return lightest, in_doubt, np.bincount(self._components.take(in_doubt), minlength=self._count)

    def _merge(self, proven: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Join the components along these edges, and return each edge once."""
        earlier, later = (self._components.take(rows) for rows in ends_of(keys))
        partners = np.arange(self._count)
        partners[proven] = earlier ^ later ^ proven
        groups, is_needed = contract(partners)
        self._components = groups.astype(np.int32).take(self._components)
        self._count -= int(np.count_nonzero(is_needed))
        self._forest = self._forest._replace(components=self._search.here(self._components))
        return keys.compress(is_needed.take(proven), axis=0)
