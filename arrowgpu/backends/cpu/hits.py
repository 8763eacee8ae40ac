"""From lines of hits to a flat list."""

import numpy as np

from arrowgpu.backends.protocol import Matches, Neighbours


def place_hits(source: Neighbours, runs: np.ndarray, out: Matches) -> None:
    lengths = runs[2]
    starts, targets, _, queries = np.repeat(runs, lengths, axis=1)
    ranks = np.arange(len(starts)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    starts += ranks
    targets += ranks
    for column, values in zip(
        out, (queries, ranks, source.positions[starts], source.distances[starts]), strict=True
    ):
        column[targets] = values
