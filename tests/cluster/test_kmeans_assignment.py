"""Labels, sums and costs against naive float64, on the CPU and on each GPU path."""

from fractions import Fraction

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.backends.fixed_point import grid_for
from arrowgpu.backends.kmeans import TRIALS, Lottery, luck
from arrowgpu.backends.placement import move, move_array
from arrowgpu.cluster.kmeans_rows import ClusteredColumn
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from benchmarks import everyday_columns
from tests.cluster.kmeans_reference import as_clustered, assert_nearest, blobs, squared_distances
from tests.columns import mostly_zero, on_host, random_values
from tests.routes import force
from tests.search.conftest import route  # noqa: F401

LAYOUTS = {"dense": Dense, "sparse": lambda values: Sparse.from_dense(Dense(values))}


def column_of(values, layout="dense", metric="euclidean", weights=None):
    return ClusteredColumn(LAYOUTS[layout](values), Metric(metric), 1, weights)


def near(column, centres):
    return move_array(np.ascontiguousarray(centres, np.float64), column.backend.device)


def check_labels(values, centres, layout="dense", metric="euclidean"):
    column, centres = column_of(values, layout, metric), as_clustered(centres, metric)
    assert_nearest(column.labels(near(column, centres), "cpu"), as_clustered(values, metric), centres)


@pytest.mark.usefixtures("route")
class TestEveryRoute:
    @pytest.mark.parametrize(
        ("count", "width", "clusters"),
        [
            (1, 1, 1),
            (127, 63, 2),
            (300, 128, 32),
            (300, 129, 32),
            (300, 128, 33),
            (129, 65, 127),
            (191, 64, 129),
            (193, 17, 128),
            (385, 384, 65),
            (300, 385, 257),
            (700, 200, 385),
            (2000, 2, 600),
        ],
    )
    def test_sizes_around_the_tiles(self, count, width, clusters):
        check_labels(random_values((count, width)), random_values((clusters, width), seed=1))

    @pytest.mark.parametrize(
        "change",
        [
            lambda rows: rows + 1e4,
            lambda rows: rows + np.where(np.arange(len(rows)) % 2, 1e3, -1e3)[:, None].astype("f4"),
            lambda rows: rows * np.float32(3e19),
            lambda rows: rows * np.float32(1e-25),
            lambda rows: rows * np.where(np.arange(len(rows)) == 3, 1e6, 1)[:, None].astype("f4"),
            lambda rows: rows * np.where(np.arange(len(rows)) == 3, 1e30, 1)[:, None].astype("f4"),
            lambda rows: rows * np.logspace(-9, 9, len(rows), dtype="f4")[:, None],
            lambda rows: np.sign(rows),
            lambda rows: np.ones_like(rows),
        ],
        ids=["far", "two far", "huge", "tiny", "outlier", "vast outlier", "all sizes", "ties", "equal"],
    )
    @pytest.mark.parametrize("clusters", [20, 150])
    def test_hard_rows(self, change, clusters):
        rows = change(random_values((600, 24)))
        check_labels(rows, rows[:clusters])

    @pytest.mark.parametrize("gap", [0, 1e-9, 1e-5, 1e-3])
    @pytest.mark.parametrize("count", [10, 50])
    def test_twin_centres(self, gap, count):
        centres = random_values((count, 40), "float64", seed=1)
        twins = [centres + gap * random_values(centres.shape, seed=seed) for seed in range(3)]
        check_labels(random_values((500, 40)), np.concatenate(twins))

    @pytest.mark.parametrize("width", [1, 2, 5, 64])
    def test_rows_at_every_distance_from_a_boundary(self, width):
        """In few dimensions, rounding errors often all point one way and come near the bound."""
        random = np.random.default_rng(0)
        middle, across = random.normal(size=(2, width))
        rows = random.normal(size=(6000, width))
        steps = random.choice([-1, 1], 6000) * np.logspace(-9, 0.5, 6000)
        rows += middle + np.outer(steps - rows @ across / (across @ across), across)
        # Other rows take the quantized copy's origin away from the boundary.
        rows = np.concatenate([rows, random.normal(size=(7000, width)) - middle])
        check_labels(rows, [middle - across, middle + across])

    @pytest.mark.parametrize("width", [1, 2, 5, 64])
    @pytest.mark.parametrize("size", [1e-4, 0.05, 3])
    def test_a_bound_fitted_to_short_centres_holds_for_any(self, width, size):
        rows, random = random_values((3000, width)), np.random.default_rng(0)
        column, centres = column_of(rows), size * random.normal(size=(150, width))
        column.labels(near(column, centres), "cpu")
        getattr(column._held[0], "_balance", {})["shortness"] = 1.0
        assert_nearest(column.labels(near(column, centres), "cpu"), as_clustered(rows), centres)

    @pytest.mark.parametrize("far", [1e3, 1e12, 1e80])
    def test_centres_beyond_the_rows(self, far):
        centres = random_values((20, 8), "float64", seed=1)
        check_labels(random_values((300, 8)), centres * far)
        centres[5] *= far
        check_labels(random_values((300, 8)), centres)

    def test_cosine_ignores_lengths(self):
        rows = random_values((500, 30)) * np.logspace(-20, 20, 500, dtype="f4")[:, None]
        check_labels(rows, rows[:140], metric="cosine")

    def test_missing_rows(self):
        values, valid = random_values((300, 5)), np.arange(300) % 7 > 0
        values[1, 2], values[2, 0], values[3], values[7] = np.nan, np.inf, 0, np.nan
        column, centres = ClusteredColumn(Dense(values, valid), Metric.COSINE, 3), np.eye(5)[:3]
        sizes, unusable = column.survey()
        labels, live = column.labels(near(column, centres), "cpu"), valid & (np.arange(300) > 3)
        assert (unusable.tolist(), sizes.rows) == ([1, 2, 3], live.sum())
        assert (labels[~live] == -1).all()
        assert_nearest(labels[live], as_clustered(values[live], "cosine"), centres)


@pytest.mark.gpu
@pytest.mark.parametrize(("width", "clusters"), [(64, 100), (320, 300), (384, 900), (450, 200)])
def test_blocks_that_take_many_rows(width, clusters):
    import cupy

    rows = cupy.asarray(random_values((80_000, width)))
    column, centres = column_of(rows), rows[:clusters].astype(np.float64) / 2
    scores = rows.astype(np.float64) @ centres.T - (centres * centres).sum(axis=1) / 2
    np.testing.assert_array_equal(column.labels(centres, "cpu"), scores.get().argmax(axis=1))
    close, left_open = column._held[0].tallies.get()[:2]
    assert 0 < close < len(rows) / 10
    assert left_open < len(rows) / 50


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in everyday_columns.METRICS if name != "all_equal"])
def test_few_rows_of_an_everyday_column_meet_every_centre_in_float64(name):
    import cupy

    rows = everyday_columns.make(name, cupy, 200_000)
    centres = ag.KMeans(512, init=rows[:512].get(), max_iter=6).fit(rows).cluster_centers_
    column = column_of(rows)
    for _ in range(3):
        labels = column.labels(near(column, on_host(centres)), "cpu")
    assert column._held[0].tallies.get()[1] < len(rows) / 100
    assert_nearest(labels[:300], as_clustered(rows[:300].get()), as_clustered(on_host(centres)))


@pytest.mark.gpu
@pytest.mark.parametrize("fitted", [False, True])
def test_equal_centres_and_exact_ties_are_settled_among_the_candidates(fitted, monkeypatch):
    import cupy

    from arrowgpu.backends.cuda.runtime.card import current_card

    force("cells" if fitted else current_card().path(), monkeypatch)
    corners = np.eye(40)
    rows = np.concatenate([np.tile(corners[:3], (3000, 1)), np.tile(corners[0] + corners[3], (3000, 1))])
    column, centres = column_of(cupy.asarray(rows)), np.tile(corners[::-1], (20, 1))
    labels = column.labels(near(column, centres), "cpu")
    assert labels.tolist() == [39, 38, 37] * 3000 + [36] * 3000
    assert column._held[0].tallies.get()[1] == 0


@pytest.mark.usefixtures("backend")
class TestBothBackEnds:
    @pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
    def test_value_types(self, dtype):
        rows = random_values((200, 9), dtype)
        check_labels(rows, rows[:7])

    @pytest.mark.parametrize("metric", ["euclidean", "cosine"])
    @pytest.mark.parametrize("clusters", [1, 33])
    def test_sparse_rows(self, metric, clusters):
        rows = np.delete(mostly_zero((300, 50)), 1, axis=0) if metric == "cosine" else mostly_zero((300, 50))
        check_labels(rows, rows[-clusters:] + 0.1, "sparse", metric)

    def test_sparse_rows_far_from_the_origin(self):
        rows = mostly_zero((300, 20), "float64")
        rows[:, 4] += 1e9
        centres = rows[:40] + 0.01
        check_labels(rows, centres, "sparse")
        column = column_of(rows, "sparse")
        found = column.distances(near(column, centres), np.dtype("float64"), "cpu")
        np.testing.assert_allclose(found**2, squared_distances(rows, centres), rtol=1e-10)

    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize(("width", "spread"), [(3, 0), (127, 0), (128, 20), (129, 5)])
    def test_sums_follow_the_rows_that_move(self, layout, width, spread):
        random = np.random.default_rng(0)
        rows = mostly_zero((333, width)) * (10 ** random.uniform(-spread, spread, (333, 1))).astype("f4")
        weights = 10 ** random.uniform(-3, 3, 333) * (np.arange(333) % 9 > 0)
        column, wide = column_of(rows, layout, weights=weights), as_clustered(rows)
        grid = grid_for(column.survey().sizes)
        grid = grid._replace(factors=move_array(grid.factors, column.backend.device))
        for first in (0, 5, 10):
            centres = near(column, rows[first : first + 6])
            sums = column.sums(centres, grid)
            afresh = column_of(rows, layout, weights=weights).sums(centres, grid)
            np.testing.assert_array_equal(on_host(sums), on_host(afresh))
            with column.backend.activate():
                moved = column.backend.kmeans.move(centres, sums, grid, False)
            labels = column.labels(centres, "cpu")
            totals = np.bincount(labels, weights, 6)
            np.testing.assert_allclose(moved.outcome().weights, totals, rtol=1e-9)
            for cluster in np.flatnonzero(totals):
                mine = labels == cluster
                error = on_host(moved.centres)[cluster] - np.average(wide[mine], 0, weights[mine])
                assert np.abs(error).max() <= 1e-9 * np.abs(wide[mine]).max()

    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_the_cost_is_an_exact_sum(self, layout):
        rows = np.ldexp(1.0, np.arange(-530, 300, 7))[:, None]
        weights = np.random.default_rng(0).integers(1, 1 << 53, len(rows)).astype(float)
        column = column_of(rows, layout, weights=weights)
        terms = (
            Fraction(weight) * Fraction(row) ** 2 for weight, row in zip(weights, rows[:, 0], strict=True)
        )
        assert column.cost(near(column, [[0]])) == sum(terms)

    def test_a_draw_takes_the_largest_keys(self):
        rows, weights = random_values((500, 4)), np.arange(500.0) % 5
        column, centres = column_of(rows, weights=weights), as_clustered(rows[:3])
        distances, extra = squared_distances(as_clustered(rows), centres), np.array([0.0, 1, 9])
        lucks = luck(7, np.arange(500))
        for lottery, keys in [
            (Lottery(20, 7), weights / lucks),
            (
                Lottery(20, 7, 2.0, extra),
                weights * (2 * distances.min(1) + extra[distances.argmin(1)]) / lucks,
            ),
            (Lottery(600, None), (weights > 0) * distances.min(1)),
        ]:
            draw = column.draw(near(column, centres), lottery)
            largest = np.sort(keys[keys > 0])[::-1][: lottery.size]
            np.testing.assert_allclose([draw.keys, keys[draw.positions]], [largest, largest], rtol=2e-6)
            np.testing.assert_array_equal(on_host(draw.rows.matrix), rows[draw.positions])

    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize(("count", "metric"), [(63, "euclidean"), (65, "cosine"), (9001, "euclidean")])
    def test_greedy_seeding(self, layout, count, metric):
        random, values = np.random.default_rng(0), blobs(count, 33, 9)
        weights, dice, rows = random.random(count), random.random((10, TRIALS)), as_clustered(values, metric)
        expected, nearest = [], np.full(count, np.inf)
        for thrown in dice:
            running = np.cumsum(weights * nearest if expected else weights)
            tried = np.searchsorted(running, thrown[: None if expected else 1] * running[-1])
            after = np.minimum(nearest[:, None], squared_distances(rows, rows[tried]))
            best = (weights @ after).argmin()
            expected, nearest = [*expected, tried[best]], after[:, best]
        backend = column_of(values).backend
        with backend.activate():
            found = backend.kmeans.spread(
                move(LAYOUTS[layout](values), backend.device), Metric(metric), weights, dice
            )
        assert found.tolist() == expected


def test_values_that_could_overflow_are_refused(backend):
    with pytest.raises(ag.ArrowGpuError, match=r"below 1e100 .* dimension 1"):
        column_of(np.array([[0, 1e120]])).survey()
