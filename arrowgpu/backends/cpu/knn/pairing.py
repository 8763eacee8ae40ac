"""Which queries of a search meet which rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Pairing:
    """Query `query_ids[i]` meets group `codes[i]`. Group g is `positions[offsets[g]:offsets[g + 1]]`.

    `codes` ascend, and so do the positions within a group. Every group has a query and a row.
    """

    positions: np.ndarray
    offsets: np.ndarray
    query_ids: np.ndarray
    codes: np.ndarray

    @classmethod
    def of_one_group(cls, positions: np.ndarray, queries: int) -> Self:
        return cls(positions, np.array([0, len(positions)]), np.arange(queries), np.zeros(queries, np.int64))

    @classmethod
    def of_groups(
        cls, positions: np.ndarray, offsets: np.ndarray, query_ids: np.ndarray, codes: np.ndarray
    ) -> Self:
        """Without the groups that no query asks for."""
        is_asked, sizes = np.bincount(codes, minlength=len(offsets) - 1) > 0, np.diff(offsets)
        positions = positions[offsets[0] : offsets[-1]]
        return cls(
            positions if is_asked.all() else positions[np.repeat(is_asked, sizes)],
            np.cumsum(np.append(0, sizes[is_asked])),
            query_ids,
            (np.cumsum(is_asked) - 1)[codes],
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def row_codes(self) -> np.ndarray | None:
        """The group of each of `positions`, or None where there is only one."""
        sizes = self.sizes
        return np.repeat(np.arange(len(sizes)), sizes) if len(sizes) > 1 else None

    def only(self, which: slice | np.ndarray) -> Self:
        """For some of the queries, at least one."""
        codes = self.codes[which]
        offsets = self.offsets[codes[0] : codes[-1] + 2]
        return self.of_groups(self.positions, offsets, self.query_ids[which], codes - codes[0])

    def runs(self, most_rows: int) -> Iterator[slice]:
        """Runs of the queries of whole groups: one group, or several with at most `most_rows` together."""
        ends, start = self.offsets[self.codes + 1], 0
        while start < len(ends):
            reach = max(ends[start], self.offsets[self.codes[start]] + most_rows)
            end = int(np.searchsorted(ends, reach, "right"))
            yield slice(start, end)
            start = end

    def batches(self, most_queries: int, most_foreign: int) -> Iterator[slice]:
        """Runs of queries, in each of which at most `most_foreign` pairs of query and row cross groups."""
        start = 0
        while start < len(self.codes):
            codes = self.codes[start : start + most_queries]
            firsts, ends = self.offsets[codes], self.offsets[codes + 1]
            foreign = np.arange(1, len(codes) + 1) * (ends - firsts[0]) - np.cumsum(ends - firsts)
            count = int(np.searchsorted(foreign, most_foreign, "right"))
            # A group that is cut in two is read twice.
            if count < len(codes):
                count = int(np.searchsorted(codes, codes[count]))
            yield slice(start, start + count)
            start += count
