"""Host rows that lie in several arrays, as the record batches of a mapped file do."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from arrowgpu.vectors.row_moves import new_rows_on


class Chunks:
    """Arrays of one cell shape and value type, end to end. Indexing reads only those rows."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays = list(arrays)
        self._starts = [0, *accumulate(map(len, arrays))]
        self.shape = (self._starts[-1], *arrays[0].shape[1:])
        self.dtype = arrays[0].dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        """A slice within one chunk is a view. Positions are in range, and not negative."""
        if not isinstance(rows, slice):
            return self._take(rows)
        window = range(len(self))[rows]
        runs = list(self.runs(window))
        if len(runs) == 1:
            return runs[0]
        joined = self._new(len(window))
        return np.concatenate(runs, out=joined) if runs else joined

    def runs(self, window: range) -> Iterator[np.ndarray]:
        """The rows of `window` in its order, as a view of each chunk that it meets."""
        while window:
            at = bisect_right(self._starts, window[0]) - 1
            run = self.arrays[at][window[0] - self._starts[at] :: window.step][: len(window)]
            yield run
            window = window[len(run) :]

    def _take(self, positions: np.ndarray) -> np.ndarray:
        taken, order = self._new(len(positions)), np.argsort(positions, kind="stable")
        cuts = np.searchsorted(positions[order], self._starts)
        for at in np.flatnonzero(np.diff(cuts)):
            places = order[cuts[at] : cuts[at + 1]]
            taken[places] = self.arrays[at][positions[places] - self._starts[at]]
        return taken

    def _new(self, count: int) -> np.ndarray:
        return new_rows_on("cpu", (count, *self.shape[1:]), self.dtype)
