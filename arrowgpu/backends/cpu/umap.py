"""The CPU's `UmapOperations`. Each step of the descent moves a whole block of rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.umap import (
    DRAWS,
    GOLDEN_STRIDE,
    HALVINGS,
    LARGEST_FORCE,
    NARROWEST_BANDWIDTH,
    OCTAVES,
    SOFTENING,
    USES,
    Forces,
)
from arrowgpu.vectors.sparse_csr import Csr

# The coordinates in a block, so that its temporaries stay in the cache.
_BLOCK_VALUES = 1 << 15
_WEIGHT_LEVELS = 1 << 16
_TINY = np.float32(1e-30)


def memberships(distances: np.ndarray, connectivity: float, total: float, limit: float) -> np.ndarray:
    is_reached = distances < limit
    distances = np.where(is_reached, distances, 0)
    reached = np.maximum(is_reached.sum(axis=1, keepdims=True), 1)
    zeros = (is_reached & (distances <= 0)).sum(axis=1, keepdims=True)

    def nonzero(which: int) -> np.ndarray:
        return np.take_along_axis(distances, np.minimum(zeros + which, reached) - 1, 1) * (which > 0)

    whole = int(min(connectivity, distances.shape[1]))
    near = nonzero(whole) + (connectivity - whole) * (nonzero(whole + 1) - nonzero(whole))
    gaps = np.maximum(distances - near, 0)
    unit = gaps.max(axis=1, keepdims=True)
    unit[unit == 0] = 1
    gaps = np.where(is_reached, gaps / unit, np.inf).astype(np.float32)

    octave, step = np.zeros(unit.shape, np.float32), np.float32(OCTAVES)
    for _ in range(HALVINGS):
        step /= 2
        octave += np.where(np.exp(gaps * -np.exp2(octave)).sum(axis=1, keepdims=True) > total, step, -step)
    steepest = unit / np.abs(NARROWEST_BANDWIDTH * distances.sum(axis=1, keepdims=True) / reached)
    return np.where(is_reached, np.exp(gaps * -np.minimum(np.exp2(octave), steepest).astype(np.float32)), 0)


class _Block:
    """Some rows, and the neighbours that they are next drawn to."""

    def __init__(self, graph: Csr, rows: slice, phases: np.ndarray) -> None:
        offsets = graph.offsets[rows.start : rows.stop + 1]
        edges = slice(offsets[0], offsets[-1])
        self.rows, self._phases, self._neighbours = rows, phases[rows], graph.indices[edges]
        # In whole numbers a row's shares do not depend on the rows before it.
        levels = np.ceil(graph.values[edges] * _WEIGHT_LEVELS).astype(np.int64)
        self._ends = np.append(0, levels.cumsum())
        bounds = self._ends[offsets - offsets[0]]
        self._firsts, self._totals = bounds[:-1], np.diff(bounds)
        self._drawn = np.zeros((DRAWS, len(self._totals)), np.int32)
        self.moves = (self._totals > 0).astype(np.float32)

    def neighbours(self, pull: int) -> np.ndarray:
        """Ask for each pull in turn."""
        (batch, use), drawn = divmod(pull, DRAWS * USES), self._drawn[pull % DRAWS]
        if use < DRAWS and len(self._neighbours):
            draws = (self._phases + np.uint32((batch * DRAWS + use) * GOLDEN_STRIDE % 2**32)) / 2**32
            levels = self._firsts + (draws * self._totals).astype(np.int64)
            drawn[:] = self._neighbours.take(self._ends.searchsorted(levels, side="right") - 1, mode="clip")
        return drawn


def descend(
    graph: Csr,
    start: np.ndarray,
    anchors: np.ndarray | None,
    forces: Forces,
    rates: np.ndarray,
    seed: int,
    advance: Callable[[int], None],
) -> np.ndarray:
    (count, width), random = start.shape, np.random.default_rng(seed)
    phases = np.broadcast_to(
        random.integers(2**32, size=count if anchors is None else 1, dtype=np.uint32), count
    )
    size = -(-count // -(-count * width // _BLOCK_VALUES))
    blocks = [_Block(graph, slice(at, min(at + size, count)), phases) for at in range(0, count, size)]
    places = start.T.copy()
    others = places if anchors is None else anchors.T.copy()
    # A row is pushed from the one that lies some way on from it in a shuffled order. So a block reads a run.
    shuffled = np.resize(random.permutation(count), count + size) if anchors is None else None
    pushes_before = np.arange(forces.pulls + 1) * forces.pushes // forces.pulls

    def run(
        epoch: int, others: np.ndarray, crowd: np.ndarray | None, shifts: list[int], block: _Block
    ) -> None:
        here, rate = places[:, block.rows], block.moves * np.float32(rates[epoch])
        for pull in range(forces.pulls):
            neighbours = block.neighbours(epoch * forces.pulls + pull)
            _pull(here, others.take(neighbours, axis=1, mode="clip"), forces, rate)
            for shift in shifts[pushes_before[pull] : pushes_before[pull + 1]]:
                at = (shift + block.rows.start) % count
                there = others[:, shift, None] if crowd is None else crowd[:, at : at + len(rate)]
                _push(here, there, forces, rate)

    calls = 12 * (forces.pulls + forces.pushes)
    for epoch in range(len(rates)):
        crowd, shifts = None, random.integers(others.shape[1], size=forces.pushes).tolist()
        if shuffled is not None:
            others, crowd = places.copy(), places.take(shuffled, axis=1)
        for_each(partial(run, epoch, others, crowd, shifts), blocks, 16 * calls * places.size, calls << 17)
        advance(1)
    return places.T.copy()


def _pull(here: np.ndarray, there: np.ndarray, forces: Forces, rate: np.ndarray) -> None:
    apart = here - there
    squared, unlikeness = _measured(apart, forces)
    strength = np.divide(2 * forces.b, unlikeness, out=unlikeness)
    strength -= 2 * forces.b
    strength /= squared
    _move(here, apart, strength, rate)


def _push(here: np.ndarray, there: np.ndarray, forces: Forces, rate: np.ndarray) -> None:
    apart = here - there
    squared, unlikeness = _measured(apart, forces)
    squared += SOFTENING
    squared *= unlikeness
    _move(here, apart, np.divide(2 * forces.b * forces.repulsion, squared, out=squared), rate)


def _measured(apart: np.ndarray, forces: Forces) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances, which are never 0, and one over the similarities."""
    squared = apart[0] * apart[0]
    squared += _TINY
    for coordinate in apart[1:]:
        squared += coordinate * coordinate
    powers = np.log(squared)
    powers *= forces.b
    np.exp(powers, out=powers)
    powers *= forces.a
    powers += 1
    return squared, powers


def _move(here: np.ndarray, apart: np.ndarray, strength: np.ndarray, rate: np.ndarray) -> None:
    apart *= strength
    apart.clip(-LARGEST_FORCE, LARGEST_FORCE, out=apart)
    apart *= rate
    here += apart
