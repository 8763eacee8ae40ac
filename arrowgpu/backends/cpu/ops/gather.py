"""Gathering and scattering rows and elements."""

import numpy as np

from arrowgpu.vectors import sparse_csr
from arrowgpu.vectors.sparse_csr import Csr

_VALUES_AT_ONCE = 1 << 18


def position_bounds(positions: np.ndarray) -> tuple[int, int]:
    return int(positions.min(initial=0)), int(positions.max(initial=0))


def last_writers(positions: np.ndarray, count: int) -> np.ndarray:
    writers = np.full(count, -1, np.int64)
    np.maximum.at(writers, positions, np.arange(len(positions)))
    return writers


def gather_rows(
    source: np.ndarray, positions: np.ndarray, out: np.ndarray, otherwise: np.ndarray | None = None
) -> np.ndarray:
    step = max(1, _VALUES_AT_ONCE * len(out) // out.size)
    for start in range(0, len(out), step):
        part = slice(start, start + step)
        wanted = np.minimum(positions[part], len(source) - 1)
        found = wanted >= 0
        if found.all():
            out[part] = source[wanted]
        else:
            out[part] = 0 if otherwise is None else otherwise[part]
            out[part][found] = source[wanted[found]]
    return positions


def gather_elements(matrix: np.ndarray, entries: Csr) -> None:
    rows = sparse_csr.entry_rows(entries.offsets, len(entries.indices)) if len(matrix) > 1 else 0
    entries.values[:] = matrix[rows, entries.indices]


def scatter_elements(matrix: np.ndarray, entries: Csr, add: bool) -> None:
    places = sparse_csr.entry_rows(entries.offsets, len(entries.indices)), entries.indices
    matrix[places] = matrix[places] + entries.values if add else entries.values
