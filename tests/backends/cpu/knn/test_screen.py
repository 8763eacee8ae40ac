"""The bounds themselves: on each score, and on all the scores of a cell."""

from functools import partial

import numpy as np
import pytest

from arrowgpu.backends.cpu import cells as cells_module
from arrowgpu.backends.cpu.cells import Cells, middle_of
from arrowgpu.backends.cpu.knn.screen import ScreenFrame, directions, lower_bounds, power_of_two_below
from arrowgpu.backends.cpu.topk.distances import pair_distances
from arrowgpu.backends.cpu.topk.eligible import usable
from arrowgpu.metrics import Metric
from tests.backends.hard_cases import SEEDS, hard_case

pytestmark = pytest.mark.usefixtures("small_cells")


def scores_of(rows, queries, metric, gain):
    """(rows, queries) twice: from the distances that rank the hits, and from ones in extended precision."""
    at, asked_by = np.divmod(np.arange(len(rows) * len(queries)), len(queries))
    computed = (
        pair_distances(rows, at, queries, asked_by, metric).reshape(len(rows), -1).astype(np.longdouble)
    )
    x, q, gain = (
        rows.astype(np.float64).astype(np.longdouble),
        queries.astype(np.longdouble),
        np.longdouble(gain),
    )
    if metric is Metric.DOT:
        unit = gain * np.ldexp(1.0, -np.frexp(np.abs(queries).max(axis=1))[1])
        return -computed * unit, x @ q.T * unit
    if metric is Metric.COSINE:
        x, q = (vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True)) for vectors in (x, q))
    true = np.column_stack([((x - query) ** 2).sum(axis=1) / 2 for query in q])
    return -(computed if metric is Metric.COSINE else computed**2 / 2) * gain**2, -true * gain**2


@np.errstate(all="ignore")
def check_bounds(rows, queries, metric):
    read, every = partial(directions, rows, metric=metric), np.arange(len(rows))
    origin, spread = middle_of(read, every)
    frame = ScreenFrame(metric, float(power_of_two_below(spread)))
    placed, scores = (
        directions(queries, np.arange(len(queries)), metric),
        scores_of(rows, queries, metric, frame.gain),
    )
    whole = Cells.around(origin), np.zeros(len(rows), int)
    divisions = Cells.fit(read, every, origin, 8, 1 << 17), Cells.rings(read, every, origin, 1 << 17)
    assert len(divisions[0][0]) > 1 or (read(every) == read(every[:1])).all()
    for cells, labels in (whole, *divisions):
        ceilings, _ = frame.ceilings(placed, cells)
        assert all((score <= ceilings[labels]).all() for score in scores)
        for cell, centre in enumerate(cells.centres):
            members = np.flatnonzero(labels == cell)
            for precision in (np.float32, np.float64):
                coded_rows = np.empty((len(members), rows.shape[1] + 2), precision)
                frame.encode_rows(read(members), centre, coded_rows)
                coded = frame.encode_queries(placed, centre, precision)
                upper = coded_rows @ coded.values.T
                lower = lower_bounds(upper, coded, np.arange(len(queries)), np.abs(coded_rows[:, None, -2:]))
                assert precision is np.float32 or np.isfinite(coded.lift).any()
                for score in scores:
                    assert ((lower <= score[members]) & (score[members] <= upper + coded.lift)).all()


@pytest.mark.parametrize("metric", [Metric.EUCLIDEAN, Metric.COSINE, Metric.DOT])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_score_lies_inside_its_bounds_and_under_its_ceiling(monkeypatch, seed, metric):
    monkeypatch.setattr(cells_module, "_LEAST_RING_GAIN", 0)
    rows, queries = hard_case(seed)
    with np.errstate(all="ignore"):
        rows, queries = rows[usable(rows, metric)][:100], queries[usable(queries, metric)][::3]
    check_bounds(rows, queries, metric)


@pytest.mark.parametrize("metric", [Metric.EUCLIDEAN, Metric.DOT])
@pytest.mark.parametrize("scale", [1e-110, 1, 1e100])
@pytest.mark.parametrize("width", [1, 3, 200])
def test_rows_on_one_line_with_the_queries_reach_the_ceilings(width, scale, metric):
    random = np.random.default_rng(width)
    line = random.normal(size=(330, 1)) * random.normal(size=width) * scale
    check_bounds(line[:300], line[270:], metric)


@pytest.mark.parametrize("metric", [Metric.EUCLIDEAN, Metric.COSINE, Metric.DOT])
@pytest.mark.parametrize("radius", [1e-15, 1e-12, 1e-7])
def test_groups_far_tighter_than_they_lie_apart(radius, metric):
    random = np.random.default_rng(0)
    values = random.normal(size=(3, 24))[np.arange(220) % 3] + radius * random.normal(size=(220, 24))
    check_bounds(values[:200], values[190:], metric)
