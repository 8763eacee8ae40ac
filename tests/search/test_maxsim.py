"""`metric="maxsim"` against naive float64 code."""

import pickle
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.backends import maxsim
from tests.constrained_reference import going_outwards
from tests.maxsim_reference import assert_nearest, maxsim_to, padded, token_rows
from tests.reference import host

ROWS, QUERIES = token_rows(300, 24, 40), token_rows(5, 24, 70, seed=1)
MAXSIM = {"metric": "maxsim"}


def objects(rows):
    return pd.Series(np.fromiter(rows, object, len(rows)))


def lists(rows, kind=None):
    return pa.array([None if row is None else row.tolist() for row in rows], kind)


def check(found, rows, queries, k, eligible=True):
    distances, positions = map(host, found)
    assert len(positions) == len(queries)
    for own in zip(distances, positions, queries, strict=True):
        assert_nearest(*own[:2], rows, own[2], k, eligible)


@pytest.mark.usefixtures("backend")
class TestExactness:
    @pytest.mark.parametrize("k", [1, 10, 250, 1000])
    @pytest.mark.parametrize("width", [3, 100, 200])
    def test_any_k_and_width(self, k, width):
        rows, queries = token_rows(400, width, 20), token_rows(4, width, 33, seed=1)
        found = objects(rows).gpuvec.kneighbors(queries, k, **MAXSIM)
        assert found[1].shape == (4, min(k, 400))
        check(found, rows, queries, k)

    @pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8])
    def test_value_types(self, dtype):
        rows = [(20 * row).astype(dtype) for row in token_rows(200, 72, 12)]
        queries = [(20 * row).astype(dtype) for row in token_rows(3, 72, 9, seed=1)]
        check(pd.Series(ag.tensor(padded(rows))).gpuvec.kneighbors(queries, **MAXSIM), rows, queries, 10)

    def test_a_long_row_and_a_long_query(self):
        rows = [*token_rows(50, 8, 3), np.random.default_rng(2).normal(size=(5000, 8)).astype(np.float32) / 4]
        queries = [np.concatenate(token_rows(40, 8, 20, seed=1)), rows[0][:1]]
        check(objects(rows).gpuvec.kneighbors(queries, 51, **MAXSIM), rows, queries, 51)

    def test_padding_is_not_a_token(self):
        """Every true product is negative, so a zero would win."""
        rows, query = [-np.abs(row) for row in ROWS], np.abs(QUERIES[0])
        for column in (pd.Series(ag.tensor(padded(rows))), objects(list(padded(rows, 50)))):
            check(column.gpuvec.kneighbors(padded([query], 200), **MAXSIM), rows, [query], 10)

    def test_equal_rows_come_in_order(self):
        rows = [ROWS[at % 3] for at in range(900)]
        distances, positions = map(host, objects(rows).gpuvec.kneighbors(ROWS[1], 20, **MAXSIM))
        assert positions.tolist() == [list(range(1, 60, 3))] and len(set(distances[0])) == 1

    def test_a_pair_has_the_same_bits_in_any_batch(self):
        column = objects(ROWS)
        together = host(column.gpuvec.kneighbors(QUERIES, 30, **MAXSIM)[0])
        assert (host(column.gpuvec.kneighbors(QUERIES[3], 7, **MAXSIM)[0]) == together[3, :7]).all()

    def test_missing_rows_and_queries(self, monkeypatch):
        monkeypatch.setattr(maxsim, "_LISTED_TOGETHER", 7)
        empty, zeros, faulty = np.empty((0, 24)), np.zeros((2, 24)), np.full((1, 24), np.nan)
        rows = [None, ROWS[0], empty, zeros, np.concatenate([ROWS[1], faulty]), ROWS[2]]
        with pytest.warns(ag.VectorWarning, match="1 row.*first is row 4"):
            found = objects(rows).gpuvec.kneighbors(rows, **MAXSIM)
            others = objects(rows).gpuvec.kneighbors(**MAXSIM)
            few = [objects(rows).to_frame().gpuvec.search(query, **MAXSIM) for query in (None, zeros, faulty)]
        assert found[1].shape == (6, 2) and not any(map(len, few))
        check(found, rows, rows, 10)
        assert host(others[1]).tolist() == [[-1], [5], [-1], [-1], [-1], [1]]

    @pytest.mark.parametrize("rows", [[], [None, None], [np.empty((0, 24))]])
    def test_no_tokens_at_all(self, rows):
        assert objects(rows).gpuvec.kneighbors(QUERIES, **MAXSIM)[1].shape == (5, 0)
        assert objects(ROWS).gpuvec.kneighbors(rows, 3, **MAXSIM)[1].shape == (len(rows), 3)

    @pytest.mark.parametrize("seed", range(24))
    def test_the_bound_holds_on_awkward_values(self, seed):
        """Near copies differ by less than the screen's rounding, so too tight a bound loses a hit."""
        random, width = np.random.default_rng(seed), [5, 70, 130][seed % 3]
        scale, shift = [1, 1e-30, 1e25, 1e-150, 1e130, 1][seed % 6], [0, 0, 1e4, 0][seed % 4]
        uneven = 10 ** random.uniform(-2, 2, width) if seed % 5 == 0 else 1
        base = token_rows(6, width, 12, seed, np.float64)
        rows = [
            base[at % 6] * (1 + 10.0 ** -random.integers(2, 9) * random.normal(size=width))
            for at in range(600)
        ]
        rows = [(row * uneven + shift) * scale for row in rows]
        rows[7] = rows[7] * 1e-3
        queries = [
            row * 10 ** random.uniform(-4, 4, (len(row), 1)) for row in token_rows(3, width, 20, seed + 1)
        ]
        check(objects(rows).gpuvec.kneighbors(queries, 5, **MAXSIM), rows, queries, 5)

    def test_blocks_under_a_memory_limit(self):
        rows, allowed = token_rows(1500, 160, 40, dtype=np.float64), np.arange(1500) % 3 > 0
        queries = token_rows(2, 160, 4, seed=1)
        with ag.option_context(memory_limit=16 << 20):
            found = objects(rows).gpuvec.kneighbors(queries, where=allowed, **MAXSIM)
        check(found, rows, queries, 10, allowed)

    def test_a_search_like_the_last_owes_nothing_to_it(self):
        """A GPU keeps the working memory of a small search for the next query of its length."""
        rows, allowed = [*ROWS, np.full((1, 24), np.nan, np.float32)], np.arange(301) % 3 > 0
        search = partial(pd.Series(ag.tensor(padded(rows))).gpuvec.kneighbors, **MAXSIM)
        first, second, third = padded(token_rows(3, 24, 9, seed=2), 9)
        for query in (first, second, 0 * first, np.nan * first, third, third[:, ::-1].astype(np.float64)):
            for where, eligible in ((None, True), (allowed, allowed), (None, True)):
                with pytest.warns(ag.VectorWarning, match="first is row 300"):
                    check(search(query, where=where), rows, [query], 10, eligible)

    def test_a_write_is_seen(self):
        cells = padded(ROWS)
        column = pd.Series(ag.tensor(cells.copy()))
        column.gpuvec.kneighbors(QUERIES, **MAXSIM)
        column.array[[5]] = cells[[5]] = padded([9 * QUERIES[0][:40]], 40)
        check(column.gpuvec.kneighbors(QUERIES, **MAXSIM), cells, QUERIES, 10)


@pytest.mark.gpu
@pytest.mark.parametrize("path", ["hopper", "portable", "plain", "direct"])
@pytest.mark.parametrize(("width", "asked"), [(128, 1), (128, 40), (48, 9), (300, 20)])
def test_every_gpu_path(path, width, asked, monkeypatch):
    from tests.routes import force

    force(path, monkeypatch)
    rows, queries = token_rows(3001, width, 30), token_rows(asked, width, 40, seed=1)
    column = pd.Series(ag.tensor(padded(rows))).gpuvec.to_gpu()
    for _ in range(2):
        distances, positions = column.gpuvec.kneighbors(queries, **MAXSIM)
    check((distances[::8], positions[::8]), rows, queries[::8], 10)


@pytest.mark.gpu
@pytest.mark.parametrize("asked", [1, 40])
def test_rows_that_int8_cannot_tell_apart(asked):
    from arrowgpu.frames.libraries import adapt
    from arrowgpu.frames.tokens import tokens_in

    noise, queries = np.random.default_rng(0).normal(size=(3000, 6, 96)), token_rows(asked, 96, 8, seed=1)
    rows = (noise[0] + noise / 300).astype(np.float32)
    column = pd.Series(ag.tensor(rows)).gpuvec.to_gpu()
    distances, positions = column.gpuvec.kneighbors(queries, **MAXSIM)
    check((distances[::8], positions[::8]), rows, queries[::8], 10)
    tokens = tokens_in(adapt(column), 0)
    kept = [half for half in (False, True) if tokens.already_derived(("token copy", half))]
    assert kept == [asked > 1]
    for query in (queries[0], -queries[0]):
        check(column.gpuvec.kneighbors(query, **MAXSIM), rows, [query], 10)


@pytest.mark.usefixtures("backend")
class TestConstraints:
    @pytest.fixture
    def frame(self):
        return pd.DataFrame({"id": range(300), "doc": np.arange(300) % 20, "tokens": objects(ROWS)})

    def test_search(self, frame):
        true = [maxsim_to(ROWS, query) for query in QUERIES]
        seen, limits = [np.argsort(own)[:30] for own in true], np.quantile(true[0], [0.2, 0.6])
        for k in (4, None):
            found = frame.gpuvec.search(
                QUERIES,
                k,
                where=("id", ">", 9),
                exclude={"id": seen},
                distinct="doc",
                per_group=2,
                min_distance=limits[0],
                max_distance=limits[1],
                **MAXSIM,
            )
            for query, own in enumerate(true):
                eligible = (
                    (frame.id > 9) & ~frame.id.isin(seen[query]) & (own >= limits[0]) & (own <= limits[1])
                )
                assert found.id[found._query == query].tolist() == going_outwards(
                    own, eligible, k, frame.doc, 2
                )

    def test_diversity_takes_each_pick_as_a_query(self, frame):
        found = frame.gpuvec.search(QUERIES[:2], 4, diversity=0.6, candidates=12, **MAXSIM)
        for query in range(2):
            own = maxsim_to(ROWS, QUERIES[query])
            first, *rest = np.argsort(own)[:12]
            picks = [first]
            while len(picks) < 4:
                to_picks = np.min(
                    [maxsim_to([ROWS[at] for at in rest], ROWS[pick]) for pick in picks], axis=0
                )
                picks.append(rest.pop(np.argmin(0.4 * own[rest] - 0.6 * to_picks)))
            assert found.id[found._query == query].tolist() == picks

    def test_joins(self, frame):
        left = frame[:30]
        true = np.stack([maxsim_to(ROWS, query) for query in ROWS[:30]])
        same = left.doc.to_numpy()[:, None] == frame.doc.to_numpy()
        for options, may in (({"by": "doc"}, same), ({"exclude": "doc"}, ~same)):
            found = left.gpuvec.join_nearest(frame, on="tokens", **options, **MAXSIM)
            assert found.id_right.tolist() == np.where(may, true, np.inf).argmin(axis=1).tolist()
        found, expected = left.gpuvec.join_nearest(frame[30:50], on="tokens", one_to_one=True, **MAXSIM), {}
        for pair in np.argsort(true[:, 30:50], axis=None):
            ours, theirs = divmod(pair, 20)
            if ours not in expected and theirs + 30 not in expected.values():
                expected[ours] = theirs + 30
        assert dict(zip(found.id_left, found.id_right, strict=True)) == expected

    def test_hybrid_search(self, frame):
        frame["mean"], query = ag.tensor([row.mean(axis=0) for row in ROWS]), QUERIES[0]
        asked = {"tokens": query, "mean": query.mean(axis=0)}
        found = frame.gpuvec.hybrid_search(asked, 5, metrics=["maxsim", "dot"], candidates=300)
        orders = maxsim_to(ROWS, query), -(frame["mean"].gpuvec.to_numpy() @ asked["mean"])
        scores = sum(1 / (61 + np.argsort(np.argsort(own))) for own in orders)
        assert found.id.tolist() == np.argsort(-scores, kind="stable")[:5].tolist()


INNER = [pa.list_(pa.float32()), pa.list_(pa.float32(), 24), pa.large_list(pa.float64())]


@pytest.mark.parametrize("kind", [pa.list_(INNER[0]), pa.large_list(INNER[1]), pa.list_view(INNER[2])])
def test_arrow_lists_in_slices_and_chunks(kind):
    rows = [None, *ROWS[:40]]
    whole = lists([ROWS[99], *rows], kind)
    for column in (whole[1:], pa.chunked_array([whole[1:9], whole[9:]])):
        check(ag.gpuvec(column).kneighbors(lists(QUERIES, kind), **MAXSIM), rows, QUERIES, 10)


@pytest.mark.usefixtures("backend")
def test_every_library(library):
    rows = [None, *ROWS[:60]]
    table = pa.table({"id": range(61), "tokens": lists(rows, pa.list_(INNER[0]))})
    cells = library.frame({"id": np.arange(61), "tokens": padded([ROWS[0], *rows[1:]])}, nulls=[0])
    convert = {
        "pandas": partial(pa.Table.to_pandas, types_mapper=pd.ArrowDtype),
        "pyarrow": pa.table,
        "polars": type(cells),
        "cudf": getattr(type(cells), "from_arrow", None),
    }[type(cells).__module__.partition(".")[0]]
    for frame in (convert(table), cells):
        found = ag.gpuvec(frame).search(QUERIES[0], **MAXSIM)
        assert_nearest(library.values(found["_distance"]), library.values(found["id"]), rows, QUERIES[0], 10)
        index = ag.gpuvec(frame).build_index("flat", **MAXSIM)
        for using in (None, index):
            joined = ag.gpuvec(frame).join_nearest(frame, using=using, exclusive=True, **MAXSIM)
            others = [np.where(np.arange(61) == at, np.nan, maxsim_to(rows, rows[at])) for at in range(1, 61)]
            assert library.values(joined["id_right"]) == np.nanargmin(others, axis=1).tolist()


def test_every_form_of_one_query_and_of_a_batch():
    polars, torch = pytest.importorskip("polars"), pytest.importorskip("torch")
    frame, (one, two) = pd.DataFrame({"v": objects(ROWS)}), QUERIES[:2]
    both, arrow = padded([one, two]), lists([one, two])
    rows = pd.Series(ag.tensor(both))[0], arrow[0], ag.to_arrow(pd.Series(ag.tensor(both)))[0]
    rows += polars.Series(arrow)[0], arrow.to_pandas()[0]
    for query in (one.tolist(), list(one), np.asfortranarray(one), torch.tensor(one), *rows):
        found = frame.gpuvec.search(query, **MAXSIM)
        assert "_query" not in found
        assert_nearest(found._distance, found.index, ROWS, one, 10)
    columns = ag.tensor(both), arrow, polars.Series(arrow), objects([one, two]), pa.table({"q": arrow})
    for batch in (both, torch.tensor(both), (one.tolist(), torch.tensor(two)), list(arrow), *columns):
        check(frame.gpuvec.kneighbors(batch, **MAXSIM), ROWS, [one, two], 10)
    assert "_query" in frame.gpuvec.search([one], **MAXSIM)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])
@pytest.mark.parametrize("kind", [None, pa.list_(INNER[0]), pa.list_(INNER[1])])
def test_ragged_rows_come_whole_through_a_file(tmp_path, suffix, kind):
    rows = [*ROWS[:20], None, ROWS[0][:0]]
    frame = pd.DataFrame({"v": objects(rows)}) if kind is None else pa.table({"v": lists(rows, kind)})
    ag.write(frame, tmp_path / f"rows.{suffix}")
    read = ag.read(tmp_path / f"rows.{suffix}")
    assert ag.to_arrow(read)["v"].to_pylist() == lists(rows).to_pylist()
    check(read.gpuvec.kneighbors(QUERIES, **MAXSIM), rows, QUERIES, 10)


@pytest.mark.usefixtures("backend")
class TestIndex:
    def test_it_holds_no_padding_and_changes_and_is_saved(self, tmp_path):
        index = pd.Series(ag.tensor(padded(ROWS[:200], 90))).gpuvec.build_index("flat", **MAXSIM).tune(0.9)
        assert index.nbytes == sum(row.nbytes + 8 for row in ROWS[:200])
        assert repr(index) == "<Index flat, maxsim, 200 live rows of float32 tokens of width 24>"
        assert index.add([*ROWS[200:], None]).tolist() == list(range(200, 301))
        index.remove(range(0, 300, 4))
        index.save(tmp_path / "tokens.index")
        for each in (index, ag.load_index(tmp_path / "tokens.index"), pickle.loads(pickle.dumps(index))):
            check(each.search(QUERIES), ROWS, QUERIES, 10, np.arange(300) % 4 > 0)

    def test_it_can_start_empty(self):
        index = pickle.loads(pickle.dumps(objects([None]).gpuvec.build_index("flat", **MAXSIM)))
        assert index.search(QUERIES)[1].shape == (5, 0)
        index.add(ROWS[:9])
        check(index.search(QUERIES), [None, *ROWS[:9]], QUERIES, 10)

    def test_it_keeps_the_rows_as_they_were(self):
        for frame in (
            pd.DataFrame({"v": objects([row.copy() for row in ROWS[:20]])}),
            pd.DataFrame({"v": ag.tensor(padded(ROWS[:20]))}),
        ):
            index = frame.gpuvec.build_index("flat", **MAXSIM)
            assert len(frame.copy().gpuvec.search(QUERIES[0], using=index)) == 10
            frame.v.array[3] = frame.v.array[4]
            check(index.search(QUERIES), ROWS[:20], QUERIES, 10)
            with pytest.raises(ValueError, match="row 3 is not the one that the index holds"):
                frame.gpuvec.search(QUERIES[0], using=index)

    def test_a_file_of_version_2_opens(self):
        index = ag.load_index(Path(__file__).parents[1] / "index/golden/tokens-version2.index")
        distances, positions = map(host, index.search([[1, 0], [0, 1]]))
        assert (distances.tolist(), positions.tolist()) == ([[-9, -7, 2]], [[4, 0, 2]])


@pytest.mark.parametrize(
    ("column", "query", "message"),
    [
        (objects(ROWS), np.ones((3, 25)), "expected query tokens of 24 values.*found 25"),
        (objects(ROWS), np.ones(24), "query.*two axes, and found 24 values"),
        (objects(ROWS), np.ones((1, 2, 3, 24)), "query.*two axes, and found 1x2x3x24"),
        (objects(ROWS), [np.ones((2, 24)), np.ones((2, 5))], "query: expected tokens of"),
        (objects(ROWS), "red shoes", "embed it first"),
        (objects(ROWS), [[1j] * 24], "real values"),
        (pd.Series(ag.tensor(np.ones((3, 24)))), ROWS[0], "two axes, and found 24 values"),
        (objects([np.ones(24)]), ROWS[0], "row 0: .*two axes"),
        (pa.array([[1.0, 2.0]]), ROWS[0], "two axes, and found 2 values"),
        (pd.Series(ag.sparse([{0: 1}], dim=24)), ROWS[0], "sparse vectors; use 'dot'"),
        (objects([*ROWS[:3], np.ones((2, 5))]), ROWS[0], "tokens of 24 values.*row 3 has one of 5"),
        (lists([*ROWS[:3], np.ones((2, 5))]), ROWS[0], "tokens of 24 values.*row 3 has one of 5"),
        (pa.array([[[1.0], [2.0]], [[1.0], None]]), [[1]], "row 1 has a null"),
        (pa.array([[[1.0], [2.0]], [[None]]]), [[1]], "row 1 has a null"),
        (objects([[[1.0], None]]), [[1]], "row 0: a token is null"),
    ],
)
def test_mistakes(column, query, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.gpuvec(column).kneighbors(query, **MAXSIM)


def test_other_verbs_refuse_it():
    frame = pd.DataFrame({"v": ag.tensor(padded(ROWS[:9])), "y": range(9)})
    for call in (
        lambda: frame.gpuvec.drop_duplicates(0.1, **MAXSIM),
        lambda: frame.v.gpuvec.distance(frame.v, **MAXSIM),
        lambda: frame.v.gpuvec.pairwise(frame.v, **MAXSIM),
        lambda: frame.gpuvec.build_index("ivf", **MAXSIM),
        lambda: frame.gpuvec.dbscan(0.5, **MAXSIM),
        lambda: frame.gpuvec.hdbscan(3, **MAXSIM),
        lambda: frame.gpuvec.umap(**MAXSIM),
        lambda: frame.gpuvec.silhouette(frame.y % 2, **MAXSIM),
        lambda: ag.NearestNeighbors(**MAXSIM).fit(frame.v),
    ):
        with pytest.raises(ag.ArrowGpuError, match="maxsim"):
            call()
