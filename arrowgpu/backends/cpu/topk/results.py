"""Hits as a row for each query, and as a flat list."""

import numpy as np

from arrowgpu.backends.protocol import Matches, Neighbours


def no_hits(queries: int, k: int) -> Neighbours:
    return Neighbours(np.full((queries, k), np.nan), np.full((queries, k), -1, np.int64))


def ranks_within(ascending: np.ndarray) -> np.ndarray:
    """Each item's place among its equals."""
    counts = np.bincount(ascending)
    return np.arange(len(ascending)) - (counts.cumsum() - counts)[ascending]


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
