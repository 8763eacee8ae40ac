"""`exclude`, `distinct`, `min_distance` and `diversity`, against naive float64 code."""

import datetime
import tracemalloc
from collections import defaultdict
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.search import constrained
from arrowgpu.search.exact import ExactSearch
from tests.constrained_reference import Case, going_outwards, marginally_relevant
from tests.reference import distances_to, greedy_pairs, host, normal
from tests.routes import CUDA_ROUTES, force

OF_SEARCH = "k", "where", "min_distance", "max_distance", "distinct", "seen", "label"
SEEDS = range(40)


@pytest.fixture(params=["as planned", "narrowed at once"])
def plan(request, monkeypatch):
    """Small frames would seldom be searched under filters or by groups."""
    if request.param != "as planned":
        free = dict.fromkeys(["cpu", "cuda"], 10**9)
        for name, value in {
            "_HITS_PER_SEARCH": 0,
            "_ROWS_PER_HIT": free,
            "_GROWTH": 2,
            "_WIDE_KEY_ROWS": 2,
        }.items():
            monkeypatch.setattr(constrained, name, value)


@pytest.fixture(params=[False, True], ids=["dense", "sparse"])
def is_sparse(request):
    return request.param


def column(rows, is_sparse):
    vectors = pd.Series(ag.tensor([None if at == 1 else row for at, row in enumerate(rows)]))
    return vectors.gpuvec.to_sparse() if is_sparse else vectors


def frames(case):
    sides = (case.left, case.queries), (case.right, case.rows)
    return [pd.DataFrame({**columns, "v": column(rows, case.is_sparse)}) for columns, rows in sides]


def triples(result, names, values=list):
    return list(zip(*(values(result[name]) for name in names), strict=True))


def in_library(library, case):
    sides = (case.left, case.queries), (case.right, case.rows)
    return [library.frame({**columns, "v": rows}, nulls=[1]) for columns, rows in sides]


@pytest.mark.usefixtures("backend", "plan")
class TestEveryCombination:
    def test_search(self, is_sparse):
        for seed in SEEDS:
            case = Case(seed, is_sparse)
            (left, right), chosen = frames(case), case.draw(*OF_SEARCH, "using")
            using = right.gpuvec.build_index("flat", metric=case.metric) if "using" in chosen else None
            found = right.gpuvec.search(left.v, using=using, **case.arguments(chosen))
            assert triples(found, ["_query", "id", "_distance"]) == case.pairs(chosen, 10), (seed, chosen)
            assert found._rank.tolist() == found.groupby("_query").cumcount().tolist()

    def test_diversity(self, is_sparse):
        for seed in SEEDS:
            case = Case(seed, is_sparse)
            (left, right), chosen = frames(case), case.draw(*OF_SEARCH, "using")
            case.k = min(case.k, 8)
            k, weight = case.k if "k" in chosen else 10, float(case.random.choice([0, 0.25, 0.5, 1]))
            candidates = None if seed % 8 == 0 else k + int(case.random.integers(15))
            using = right.gpuvec.build_index("flat", metric=case.metric) if "using" in chosen else None
            found = right.gpuvec.search(
                left.v, using=using, diversity=weight, candidates=candidates, **case.arguments(chosen)
            )
            expected = []
            for query in range(len(left)):
                distances, near = case.distances(query), case.hits(query, chosen, candidates or 100)
                picks = marginally_relevant(case.rows, distances, near, k, weight, case.metric)
                expected += [(query, rank, at, distances[at]) for rank, at in enumerate(picks)]
            assert triples(found, ["_query", "_rank", "id", "_distance"]) == expected, (seed, chosen)

    def test_join(self, is_sparse):
        for seed in SEEDS:
            case = Case(seed, is_sparse, is_self=seed % 3 == 0)
            left, right = frames(case)
            chosen = case.draw(*OF_SEARCH, "by", "using", *["exclusive"] * case.is_self)
            arguments = {"on": "v", **case.arguments(chosen, for_join=True)}
            if "using" in chosen:
                arguments["using"] = right.gpuvec.build_index("flat", metric=case.metric)
            found, expected = left.gpuvec.join_nearest(right, **arguments), case.pairs(chosen, 1)
            assert triples(found, ["id_left", "id_right", "_distance"]) == expected, (seed, chosen)
            unmatched = left.gpuvec.join_nearest(right, how="anti", **arguments)
            assert unmatched.id.tolist() == sorted(set(left.id) - {pair[0] for pair in expected})

    def test_one_to_one(self, is_sparse):
        for seed in SEEDS:
            case = Case(seed, is_sparse, is_self=seed % 2 == 0)
            left, right = frames(case)
            chosen = case.draw(*OF_SEARCH[1:], "by", *["exclusive"] * case.is_self)
            arguments = case.arguments(chosen, for_join=True)
            found = left.gpuvec.join_nearest(right, on="v", one_to_one=True, **arguments)
            may = np.array([case.eligible(query, chosen) for query in range(len(left))])
            expected = greedy_pairs(case.queries, case.rows, case.metric, may=may)
            assert triples(found, ["id_left", "id_right", "_distance"]) == expected, (seed, chosen)

    def test_kneighbors(self, is_sparse):
        for seed in SEEDS:
            case = Case(seed, is_sparse, is_self=seed % 3 == 0)
            (left, right), chosen = frames(case), {"seen", *case.draw("where", "using", "matrix")}
            exclude, asked = case.seen, None if case.is_self else left.v
            if "matrix" in chosen:
                exclude = scipy.sparse.csr_array(np.array([right.id.isin(own) for own in exclude]))
            options = {"exclude": exclude, "where": right.id.to_numpy() > 2 if "where" in chosen else None}
            if "using" in chosen:
                found = right.gpuvec.build_index("flat", metric=case.metric).search(asked, case.k, **options)
            else:
                found = right.v.gpuvec.kneighbors(asked, case.k, metric=case.metric, **options)
            for query, (distances, positions) in enumerate(zip(*map(host, found), strict=True)):
                hits = case.hits(query, chosen | ({"exclusive"} if case.is_self else set()), case.k)
                assert positions.tolist() == hits + [-1] * (len(positions) - len(hits)), (seed, chosen)
                assert distances[: len(hits)].tolist() == case.distances(query)[hits].tolist()
                assert np.isnan(distances[len(hits) :]).all()

    def test_hybrid_search(self):
        for seed in SEEDS[:15]:
            cases = Case(seed), Case(seed)
            cases[1].is_sparse, cases[1].metric = True, "dot"
            case, (left, right) = cases[0], frames(cases[0])
            right["terms"], chosen = column(case.rows, True), case.draw("where", "distinct", "seen", "label")
            arguments = case.arguments(chosen)
            found = right.gpuvec.hybrid_search(
                {"v": left.v, "terms": column(case.queries, True)},
                case.k,
                metrics=[arguments.pop("metric"), "dot"],
                candidates=40,
                **arguments,
            )
            for query in range(len(left)):
                scores = defaultdict(Fraction)
                for each in cases:
                    for rank, at in enumerate(each.hits(query, chosen, 40)):
                        scores[at] += Fraction(1, 61 + rank)
                worth = np.array([-float(scores[at]) if at in scores else np.nan for at in right.id])
                groups = case.right["doc"] if "distinct" in chosen else None
                expected = going_outwards(worth, worth < 0, case.k, groups, case.per_group)
                assert found.id[found._query == query].tolist() == expected, (seed, chosen)


@pytest.mark.usefixtures("backend")
def test_every_library_gives_the_same_rows(library):
    for seed in range(6):
        case = Case(seed)
        left, right = in_library(library, case)
        chosen = {"k", "distinct", "seen", "label", *case.draw("min_distance", "where")}
        expected, arguments = case.pairs(chosen, 1), case.arguments(chosen, for_join=True)
        found = ag.gpuvec(left).join_nearest(right, on="v", **arguments)
        assert triples(found, ["id_left", "id_right", "_distance"], library.values) == expected
        arguments["exclude"] = {"id": left["seen"], "label": left["label"]}
        for diversity in (None, 0):
            found = ag.gpuvec(right).search(left["v"], on="v", diversity=diversity, **arguments)
            assert triples(found, ["_query", "id", "_distance"], library.values) == expected


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    ("metric", "kind"),
    [
        *((metric, ag.tensor) for metric in ("cosine", "euclidean", "chebyshev", "bit_hamming")),
        ("cosine", ag.sparse),
    ],
)
def test_diversity_of_real_valued_rows_under_a_memory_limit(metric, kind):
    rows = normal(3000, 16)
    rows = np.packbits(np.tile(rows, 2) > [[0] * 16 + [0.6] * 16], axis=1) if "bit" in metric else rows
    with ag.option_context(memory_limit=16 << 20):
        found = pd.DataFrame({"v": kind(rows[200:])}).gpuvec.search(
            rows[:200], 5, metric=metric, diversity=0.5
        )
    for query in range(0, 200, 23):
        distances = distances_to(rows[200:], rows[query], metric)
        near = going_outwards(distances, distances >= 0, 100)
        expected = marginally_relevant(rows[200:], distances, near, 5, 0.5, metric)
        assert found.index[found._query == query].tolist() == expected


@pytest.mark.gpu
@pytest.mark.parametrize("route", CUDA_ROUTES)
@pytest.mark.parametrize(("width", "metric"), [(3, "euclidean"), (40, "cosine"), (200, "dot")])
@pytest.mark.parametrize("limit", [None, 16 << 20])
def test_every_gpu_route_leaves_out_wide_keys(route, width, metric, limit, monkeypatch):
    force(route, monkeypatch)
    keys = np.arange(20_000) % 9
    rows = 4 * normal(9, width, 2)[keys] + normal(len(keys), width)
    rows[::7] = rows[0]
    frame, allowed = pd.DataFrame({"key": keys, "v": ag.tensor(rows)}), np.arange(len(keys)) % 5 > 0
    excluded = [[[own], [], [own, 3], [99], list(range(9))][at % 5] for at, own in enumerate(keys[:300])]
    with ag.option_context(memory_limit=limit):
        found = frame.gpuvec.search(rows[:300], metric=metric, where=allowed, exclude={"key": excluded})
    for query in range(0, 300, 13):
        eligible = allowed & ~np.isin(keys, excluded[query])
        expected = going_outwards(distances_to(rows, rows[query], metric), eligible, 10)
        assert found.index[found._query == query].tolist() == expected


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(("dtype", "width"), [("float16", 72), ("float64", 33), ("int8", 48)])
def test_diversity_among_many_candidates(dtype, width):
    rows = (20 * normal(2000, width)).astype(dtype)
    found = pd.DataFrame({"v": ag.tensor(rows)}).gpuvec.search(rows[:3], 6, diversity=0.7, candidates=300)
    for query in range(3):
        distances = distances_to(rows, rows[query], "euclidean")
        near = going_outwards(distances, distances >= 0, 300)
        expected = marginally_relevant(rows, distances, near, 6, 0.7, "euclidean")
        assert found.index[found._query == query].tolist() == expected


@pytest.mark.gpu
def test_long_columns_of_keys_and_of_values():
    rows, ids = normal(70_000, 12), np.random.default_rng(0).permutation(70_000)
    frame = pd.DataFrame({"id": ids, "doc": ids // 7, "v": ag.tensor(rows)})
    seen = host(frame.gpuvec.kneighbors(rows[:700], 100)[1])
    found = frame.gpuvec.search(rows[:700], exclude={"id": ids[seen]}, distinct="doc")
    for query in range(0, 700, 233):
        eligible = ~np.isin(np.arange(len(rows)), seen[query])
        expected = going_outwards(distances_to(rows, rows[query], "euclidean"), eligible, 10, ids // 7)
        assert found.index[found._query == query].tolist() == expected


@pytest.mark.usefixtures("backend")
class TestHardCases:
    """Nine rows in ten have key 0, and lie nearer to every query than the others do."""

    COUNT = 40_000

    @pytest.fixture
    def sides(self):
        rows, queries = normal(self.COUNT, 12), normal(300, 12, seed=1)
        keys = np.where(np.arange(self.COUNT) % 10, 0, 1 + np.arange(self.COUNT) // 30)
        rows[keys > 0] += 9
        return pd.DataFrame({"key": keys, "v": ag.tensor(rows)}), rows, queries

    @pytest.fixture
    def fetched(self, monkeypatch):
        """The hits that each search was asked for."""
        asked, run = [], ExactSearch.run

        def counted(self, queries, k, *others, **hint):
            asked.append(len(queries) * k)
            return run(self, queries, k, *others, **hint)

        monkeypatch.setattr(ExactSearch, "run", counted)
        return asked

    def check(self, found, rows, queries, eligible, groups=None):
        for query in range(0, len(queries), 60):
            expected = going_outwards(distances_to(rows, queries[query], "euclidean"), eligible, 10, groups)
            assert found.index[found._query == query].tolist() == expected
        assert len(found) == 10 * len(queries)

    def test_an_excluded_key_is_filtered_out(self, sides, fetched, backend):
        frame, rows, queries = sides
        found = frame.gpuvec.search(queries, exclude={"key": [[0, 10**6 + at] for at in range(300)]})
        self.check(found, rows, queries, frame.key.to_numpy() > 0)
        assert len(fetched) == {"cpu": 2, "cuda": 1}[backend] and sum(fetched) < 50 * len(queries)

    def test_a_large_group_is_searched_apart(self, sides, fetched):
        frame, rows, queries = sides
        found = frame.gpuvec.search(queries, distinct="key")
        self.check(found, rows, queries, np.ones(len(rows), bool), frame.key.to_numpy())
        assert len(fetched) <= 4 and sum(fetched) < 400 * len(queries)

    def test_fewer_groups_than_k(self, sides, fetched):
        frame, _, queries = sides
        found = frame.assign(key=frame.key % 3).gpuvec.search(queries, distinct="key")
        assert len(found) == 3 * len(queries) and sum(fetched) < 500 * len(queries)

    def test_an_approximate_index_gives_k_hits(self, sides):
        frame, _, queries = sides
        using = frame.gpuvec.build_index("ivf", n_lists=32)
        found = frame.gpuvec.search(
            queries, using=using, effort=1, distinct="key", exclude={"key": [0] * 300}
        )
        assert found.key.min() > 0 and found.groupby("_query").key.nunique().tolist() == [10] * 300

    def test_rows_that_are_too_near_are_fetched_in_batches(self, sides):
        frame, rows, queries = sides
        with ag.option_context(memory_limit=64 << 20):
            frame.gpuvec.search(queries)
            tracemalloc.start()
            try:
                found = frame.gpuvec.search(queries[:120], min_distance=15)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
        self.check(found, rows, queries[:120], frame.key.to_numpy() > 0)
        assert peak < 64 << 20


LINE = pd.DataFrame(
    {
        "id": [10, 11, 12, 2**53 + 1],
        "name": ["a", None, "c", "d"],
        "kind": pd.Categorical(["x", "y", "x", None]),
        "day": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-02", None]),
        "v": ag.tensor([[0], [1], [2], [3]]),
    }
)


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"id": []}, [0, 1, 2, 3]),
        ({"id": 10}, [1, 2, 3]),
        ({"id": {10, 12, 99}}, [1, 3]),
        ({"id": range(12)}, [2, 3]),
        ({"id": [[10, 10]]}, [1, 2, 3]),
        ({"id": [11.0, 2**53, 2**70]}, [0, 2, 3]),
        ({"id": np.array([11], np.uint8)}, [0, 2, 3]),
        ({"id": pd.Index([11])}, [0, 2, 3]),
        ({"id": pa.array([[10, 11]])[0]}, [2, 3]),
        ({"id": pa.scalar(10)}, [1, 2, 3]),
        ({"name": "a", "id": 12}, [1, 3]),
        ({"name": np.array(["a", "d"])}, [1, 2]),
        ({"name": None}, [0, 2, 3]),
        ({"kind": ["x", None]}, [1]),
        ({"kind": LINE.kind[:1]}, [1, 3]),
        ({"day": datetime.datetime(2024, 1, 2)}, [0, 3]),
        ({"day": np.datetime64("2024-01-01T00:00:00")}, [1, 2, 3]),
        ({"day": LINE.day.to_numpy()[2:]}, [0]),
    ],
)
def test_the_values_of_one_query(exclude, expected):
    assert LINE.gpuvec.search([0], exclude=exclude).index.tolist() == expected


@pytest.mark.parametrize(
    "values",
    [
        [[10, 11], None],
        [{10, 11}, 99],
        (np.array([10, 11]), np.array([])),
        np.array([[10, 11], [0, 0]]),
        pd.Series([[10, 11], np.nan], index=[5, 3]),
        pd.Series(ag.tensor([[10, 11], None])),
        pa.chunked_array([[[7], [10, 11]], [None]])[1:],
        pa.array([[10, 11], None], pa.list_(pa.int32(), 2)),
    ],
)
def test_the_values_of_a_batch(values):
    assert LINE.gpuvec.search([[0], [0]], k=1, exclude={"id": values}).index.tolist() == [2, 0]


def assert_exclusions_keep_in_step(verbs, with_positions=True):
    """`verbs` are those of `LINE`."""
    tastes = pd.Series(ag.tensor([[3], [0]]), ["bo", "ann"])
    seen = pd.Series([[10], [2**53 + 1]], ["ann", "bo"])
    calls = [
        lambda seen: verbs.search(tastes, 1, exclude={"id": seen}, columns=["id"]),
        lambda seen: verbs.hybrid_search({"v": tastes}, 1, exclude={"id": seen}, columns=["id"]),
    ]
    for call in calls:
        with pytest.raises(ag.ArrowGpuError, match="exclude: the series has another index"):
            call(seen)
        found = call(seen.reindex(tastes.index))["id"]
        assert np.asarray(found).tolist() == [12, 11]
    if with_positions:
        with pytest.raises(ag.ArrowGpuError, match="exclude: the series has another index"):
            verbs.kneighbors(tastes, 1, exclude=pd.Series([[0], [3]], seen.index))


def test_exclusions_in_another_order_than_the_queries_are_refused():
    assert_exclusions_keep_in_step(LINE.gpuvec)
    reversed_lists = pd.Series([[0], [1], [2], [3]])[::-1]
    for call in (LINE.gpuvec.kneighbors, partial(LINE.gpuvec.build_index().search, LINE.v)):
        with pytest.raises(ag.ArrowGpuError, match="exclude: the series has another index"):
            call(k=1, exclude=reversed_lists)
    # One query's values are a list, whatever their labels.
    assert LINE.gpuvec.search(pd.Series([0.0]), 1, exclude={"id": pd.Series([10], ["a"])}).id.tolist() == [11]


def test_null_keys_are_one_group_and_several_keys_make_one():
    frame = LINE.assign(name=[None, None, "c", "c"])
    assert frame.gpuvec.search([0], distinct="name").index.tolist() == [0, 2]
    assert frame.gpuvec.search([0], distinct=["name", "kind"]).index.tolist() == [0, 1, 2, 3]


def test_a_series_of_keys_is_told_to_become_a_column():
    with pytest.raises(KeyError, match=r"distinct: there is no column 'x'.*make it a column and name that"):
        LINE.gpuvec.search([0], distinct=LINE.kind)


def test_a_name_excludes_the_same_column_of_both_frames():
    assert LINE.gpuvec.join_nearest(LINE, exclude="day").index_right.tolist() == [1, 0, 3, 2]


def test_positions_page_through_a_column():
    first = LINE.gpuvec.kneighbors([[0], None, [3]], 3)[1]
    assert LINE.gpuvec.kneighbors([[0], [0], [3]], 2, exclude=first)[1].tolist() == [[3, -1], [0, 1], [0, -1]]
    assert LINE.gpuvec.kneighbors([0], exclude=[0, 2])[1].tolist() == [[1, 3]]
    assert LINE.gpuvec.kneighbors([0], exclude=ag.sparse([{0: 2.0}], dim=4))[1].tolist() == [[1, 2, 3]]


@pytest.mark.usefixtures("backend")
def test_nothing_to_search_or_to_ask():
    options = {"distinct": "kind", "min_distance": 1}
    assert not len(LINE[:0].gpuvec.search([0], exclude={"id": 1}, diversity=0.5, **options))
    assert not len(LINE.gpuvec.search(LINE.v[:0], exclude={"id": []}, diversity=0.5, **options))
    for left, right in ((LINE, LINE[:0]), (LINE[:0], LINE)):
        assert not len(left.gpuvec.join_nearest(right, 2, exclude="name", **options))


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"exclude": {"ids": [1, 2]}}, KeyError, "exclude: there is no column 'ids'; the columns are"),
        ({"distinct": "doc"}, KeyError, "distinct: there is no column 'doc'"),
        ({"distinct": "v"}, TypeError, "distinct: expected one number, text or date"),
        ({"exclude": {"v": [1, 2]}}, TypeError, "exclude: expected one number, text or date"),
        ({"exclude": {"id": [1, 2, 3]}}, ValueError, "an entry for each of the 2 queries and found 3"),
        ({"exclude": {"id": {1, 2}}}, TypeError, "an entry for each query.*use where="),
        ({"exclude": {"id": ["a", "b"]}}, TypeError, "text .* values given and numbers .* never equal"),
        ({"exclude": {"id": iter([1, 2])}}, TypeError, "give a list"),
        ({"exclude": {"id": [[[1]], [[2]]]}}, TypeError, "exclude"),
        ({"exclude": {"id": np.ma.masked_equal([1, 2], 2)}}, TypeError, "a masked value"),
        ({"exclude": [1, 2]}, TypeError, "exclude must be a dict"),
        ({"per_group": 2}, ValueError, "name the groups with distinct="),
        ({"distinct": "id", "per_group": 0}, ValueError, "per_group must be at least 1"),
        ({"min_distance": np.nan}, ValueError, "min_distance must be a number, not NaN"),
        ({"diversity": 1.5}, ValueError, "diversity must be from 0 to 1, not 1.5"),
        ({"diversity": -0.1}, ValueError, "from 0 to 1"),
        ({"diversity": np.nan}, ValueError, "from 0 to 1"),
        ({"diversity": True}, TypeError, "a number from 0 to 1"),
        ({"candidates": 50}, ValueError, "give diversity= too"),
        ({"diversity": 0.5, "candidates": 3}, ValueError, "at least k, which is 10"),
    ],
)
def test_mistakes_in_a_search(arguments, kind, message):
    with pytest.raises(kind, match=message) as caught:
        LINE.gpuvec.search([[0], [1]], **arguments)
    assert isinstance(caught.value, ag.ArrowGpuError)


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ("label", "the right frame: exclude: there is no column 'label'"),
        ({"id": "seen"}, "the left frame: exclude: there is no column 'seen'"),
        ({"id": "name"}, "text .* on the left and numbers .* on the right, which are never equal"),
        ({"id": [1, 2]}, "exclude takes a column's name, not a list"),
        (LINE.id, "exclude must be a column's name"),
    ],
)
def test_mistakes_in_a_join(exclude, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        LINE.gpuvec.join_nearest(LINE, exclude=exclude)


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ([[0]], "an entry for each of the 2 queries and found 1"),
        ([[0], [4]], "position 4 is outside the 4 rows"),
        ([[0], [-2]], "position -2 is outside"),
        (np.array([0, 2**64 - 1], np.uint64), "past any row"),
        ([[0.5], []], "expected whole numbers"),
        (np.eye(2, 4, dtype=bool), "expected whole numbers"),
        (scipy.sparse.csr_array((2, 5)), "a column for each of the 4 rows and found 5"),
        ({"id": [1, 2]}, "search takes values by column"),
    ],
)
def test_mistakes_in_positions(exclude, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        LINE.gpuvec.kneighbors([[0], [1]], exclude=exclude)
