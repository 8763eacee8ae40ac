"""The CPU's choice of each row's centre, in cells."""

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.backends.cpu.kmeans import dense
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from benchmarks import everyday_columns
from tests.backends.hard_cases import SEEDS, hard_case


@np.errstate(all="ignore")
def check_labels(values, *rounds):
    column, rows = dense.DenseRows(Dense(values), Metric.EUCLIDEAN), values.astype(np.float64)
    for centres in rounds:
        expected = np.argmin([np.square(rows - centre).sum(axis=1) for centre in centres], axis=0)
        np.testing.assert_array_equal(column.nearest(centres), expected)


def with_few_moves(centres):
    """Rounds in which centres take each other's places, come back, stay, and grow fewer."""
    random, rounds = np.random.default_rng(0), [centres]
    for moves in (1, 3, 0, len(centres) // 3, 2):
        moved, (some, others) = rounds[-1].copy(), random.integers(0, len(centres), (2, moves))
        moved[some] = centres[others]
        rounds.append(moved)
    return [*rounds, centres, centres[:-1]]


@pytest.mark.usefixtures("small_cells")
@pytest.mark.parametrize("seed", SEEDS)
def test_hard_cases_in_small_cells(seed):
    rows, queries = hard_case(seed)
    check_labels(rows[:200], *with_few_moves(np.concatenate([queries, rows[:24].astype(np.float64)])))


@pytest.mark.usefixtures("small_cells")
@pytest.mark.parametrize("scale", [1e-170, 1e-160, 0.1, 1, 1e90])
@pytest.mark.parametrize("width", [1, 2])
def test_a_row_halfway_between_centres_joins_the_earlier(width, scale):
    grid = np.random.default_rng(0).integers(0, 60, (2000, width))
    check_labels(grid * scale, *with_few_moves(grid[:40] // 2 * 2 * float(scale)))


@pytest.mark.parametrize("name", ["flags", "one_hot", "point_cloud", "ratings", "zeros"])
def test_rounds_that_move_few_centres(name):
    rows = everyday_columns.make(name, np, 1500)
    check_labels(rows, *with_few_moves(rows[:48].astype(np.float64)))


@pytest.mark.parametrize("name", ["blobs_32", "one_hot", "zeros"])
def test_many_threads_give_the_centres_of_one(use_threads, name):
    rows, models = everyday_columns.make(name, np, 12_000), []
    for count in (1, 16):
        use_threads(count)
        with ag.option_context(device="cpu"):
            models.append(ag.KMeans(64, init=rows[:64], max_iter=6, tol=0).fit(rows))
    np.testing.assert_array_equal(*(model.cluster_centers_ for model in models))
    np.testing.assert_array_equal(*(model.labels_ for model in models))


def test_a_row_meets_every_centre_only_if_its_own_moved_or_another_came_near(monkeypatch):
    rows, met, screen = everyday_columns.make("glosses", np, 4000), [], dense.screen
    column, centres = dense.DenseRows(Dense(rows), Metric.EUCLIDEAN), rows[:100].astype(np.float64)
    column.nearest(centres)
    monkeypatch.setattr(
        dense, "screen", lambda scores, *rest: met.append(len(scores)) or screen(scores, *rest)
    )
    centres[7] = rows[200]
    assert column.nearest(centres)[200] == 7
    assert 0 < sum(met) < 400


@pytest.mark.parametrize("name", ["all_equal", "events", "far_groups", "flags", "places", "scales", "table"])
def test_few_scores_of_an_everyday_column_need_float64(monkeypatch, name):
    wide, screen = [], dense.screen

    def counted(products, *rest):
        wide.append(products.size * (products.dtype == np.float64))
        return screen(products, *rest)

    monkeypatch.setattr(dense, "screen", counted)
    rows = everyday_columns.make(name, np, 6000)
    check_labels(rows, rows[:128].astype(np.float64))
    assert sum(wide) < 6000 * 128 / 10
