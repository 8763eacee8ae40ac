from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrowgpu as ag
from tests.accessor.matching import line, mostly_zero, nullable, ranked, with_sparse
from tests.libraries import ON_GPU, Arrow, Cudf, Pandas, PandasOnDevice, Polars
from tests.reference import METRICS, greedy_pairs, normal

LEFT, RIGHT = normal(20, 8), normal(60, 8, seed=1)
OTHERS = [Pandas, Polars, Arrow, *(pytest.param(kind, marks=ON_GPU) for kind in (PandasOnDevice, Cudf))]


def join(left, right, *arguments, **options):
    return ag.gpuvec(left).join_nearest(right, *arguments, **options)


def pairs_in(library, result):
    return list(zip(library.values(result["id_left"]), library.values(result["id_right"]), strict=True))


def assert_joined(library, result, left, right, k, metric="euclidean", radius=np.inf, may=None, sparse=False):
    expected = [
        (at, position, distance)
        for at, query in enumerate(left)
        for distance, position in ranked(right, query, metric, True if may is None else may[at], sparse)[:k]
        if distance <= radius
    ]
    assert expected
    assert pairs_in(library, result) == [found[:2] for found in expected]
    distances = [found[2] for found in expected]
    np.testing.assert_allclose(library.values(result["_distance"]), distances, rtol=1e-12, atol=1e-12)


def keyed(library, keys):
    """Equal vectors, so that only the keys decide what matches."""
    return library.frame({"id": np.arange(len(keys)), "key": keys, "embedding": line(*[1] * len(keys))})


@pytest.mark.parametrize("metric", METRICS)
def test_each_row_is_beside_its_nearest(library, backend, metric):
    left, right = library.numbered(LEFT), library.numbered(RIGHT)
    result = join(left, right, 3, metric=metric)
    assert type(result) is type(left)
    names = ["id_left", "embedding_left", "id_right", "embedding_right", "index_right", "_distance"]
    assert library.names(result) == names
    assert_joined(library, result, LEFT, RIGHT, 3, metric)
    assert library.values(result["index_right"]) == library.values(result["id_right"])
    for side, rows in (("left", LEFT), ("right", RIGHT)):
        vectors = result[f"embedding_{side}"]
        np.testing.assert_array_equal(library.matrix(vectors), rows[library.values(result[f"id_{side}"])])
        assert ag.gpuvec(vectors).device == library.device
    assert library.names(left) == library.names(right) == ["id", "embedding"]


def test_k_is_one_unless_max_distance_is_given(library, backend):
    left, right = library.numbered(line(0, 100)), library.numbered(line(*range(30)))
    assert pairs_in(library, join(left, right)) == [(0, 0), (1, 29)]
    assert pairs_in(library, join(left, right, max_distance=20)) == [(0, at) for at in range(21)]
    assert pairs_in(library, join(left, right, 2, max_distance=71)) == [(0, 0), (0, 1), (1, 29)]


def test_keys_must_all_be_equal_and_appear_once(library, backend):
    def side(rows, seed):
        rng = np.random.default_rng(seed)
        shops, kinds = rng.integers(-1, 2, len(rows)), rng.choice(["a", "b"], len(rows))
        columns = {"id": np.arange(len(rows)), "shop": shops, "kind": kinds.tolist(), "embedding": rows}
        return library.frame(columns), shops, kinds

    (left, shops, kinds), (right, right_shops, right_kinds) = side(LEFT, 0), side(RIGHT, 1)
    same_shop = shops[:, None] == right_shops
    assert_joined(library, join(left, right, 2, by="shop"), LEFT, RIGHT, 2, may=same_shop)
    result = join(left, right, by=["shop", "kind"], max_distance=4)
    may = same_shop & (kinds[:, None] == right_kinds)
    assert_joined(library, result, LEFT, RIGHT, None, radius=4, may=may)
    assert library.names(result)[:5] == ["id_left", "shop", "kind", "embedding_left", "id_right"]
    assert len(library.names(result)) == 8


@pytest.mark.parametrize(
    ("ours", "our_type", "theirs", "their_type"),
    [
        ([None, 7, 3], pa.int64(), [3, None, 9], pa.int8()),
        ([None, "b", "a"], pa.string(), ["a", None, "c"], pa.string()),
        ([None, 2**53 + 1, 3], pa.int64(), [3.0, np.nan, 2.0**53], pa.float64()),
        ([5, -1, 3], pa.int64(), [3, 5, 2**64 - 1], pa.uint64()),
        ([np.nan, 0.5, -0.0], pa.float32(), [0.0, None, 1.5], pa.float64()),
        ([1, 2, 0], pa.timestamp("ms"), [0, 10**6, 2], pa.timestamp("ns")),
        ([None, "b", "a"], pa.dictionary(pa.int32(), pa.string()), ["a", None, "c"], pa.string()),
    ],
)
def test_keys_match_by_value_whatever_their_types(library, ours, our_type, theirs, their_type):
    left = keyed(library, nullable(library, ours, our_type))
    right = keyed(library, nullable(library, theirs, their_type))
    assert pairs_in(library, join(left, right, 3, by="key")) == [(0, 1), (2, 0)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (pd.Categorical(["b", None, "a"], ["z", "b", "a"]), pd.Categorical(["a", "c", None, "b"])),
        (np.array(["b", None, 1], object), np.array([1.0, "b", None], object)),
        (pd.array([1, None, 2], "Int64"), np.array([2.0, np.nan, 1.0])),
        (pd.array([True, None, False], "boolean"), np.array([False, True, True])),
        (
            pd.to_datetime(["2020-01-01", None], utc=True),
            pd.DatetimeIndex([None, "2020-01-01 01:00"], tz="CET"),
        ),
        (np.array([None, None], object), np.array(["a", None], object)),
        (np.array([10**12, 5, -(10**12)]), np.array([5, 5, 10**12])),
    ],
)
def test_keys_match_as_in_merge(ours, theirs):
    left, right = keyed(Pandas(), ours), keyed(Pandas(), theirs)
    merged = pd.merge(left, right, on="key", suffixes=("_left", "_right"))
    assert pairs_in(Pandas(), join(left, right, 9, by="key")) == sorted(pairs_in(Pandas(), merged))


def test_a_left_join_keeps_unmatched_rows_and_the_types_of_columns(library, backend):
    left = library.numbered(line(50, 0, 0, 9, 70), nulls=[2])
    others = {"big": np.array([2**62 + 1, 5]), "flag": np.array([True, False]), "word": ["a", "b"]}
    right = library.frame({"id": np.arange(2), **others, "embedding": line(1, 9)})
    result = join(left, right, max_distance=1, how="left")
    assert pairs_in(library, result) == [(0, None), (1, 0), (2, None), (3, 1), (4, None)]
    for name, (first, second) in {**others, "index_right": (0, 1), "_distance": (1, 0)}.items():
        assert library.values(result[name]) == [None, first, None, second, None]
    assert isinstance(library.values(result["flag"])[1], bool | np.bool_)
    for name, nulls in (("embedding_left", [2]), ("embedding_right", [0, 2, 4])):
        assert [at for at, row in enumerate(library.values(result[name])) if row is None] == nulls
    assert ag.gpuvec(result["embedding_right"]).device == library.device
    assert library.values(ag.gpuvec(result).search([9, 0], on="embedding_right")["id_left"]) == [3, 1]


def test_a_left_join_keeps_the_other_types_of_pandas():
    others = {
        "when": pd.to_datetime(["2020-01-01"], utc=True),
        "kind": pd.Categorical(["a"]),
        "thing": pd.Series(["text"], dtype=object),
        "small": np.float32([1.5]),
    }
    left, right = Pandas().numbered(line(0, 9)), Pandas().frame({**others, "embedding": line(0)})
    left.attrs["source"] = "orders"
    result = join(left, right, max_distance=1, how="left")
    pd.testing.assert_series_equal(result[list(others)].dtypes, right[list(others)].dtypes)
    assert result[list(others)].isna().sum(axis=1).tolist() == [0, 4]
    assert result.attrs == left.attrs


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize(("ours", "theirs"), [(0, 3), (3, 0), (0, 0)])
def test_an_empty_side_gives_the_usual_columns(library, how, ours, theirs):
    frame = keyed(library, np.arange(3))
    for by in (None, "key"):
        result = join(library.slice(frame, 0, ours), library.slice(frame, 0, theirs), how=how, by=by)
        assert library.names(result) == library.names(join(frame, frame, by=by))
        assert pairs_in(library, result) == [(at, None) for at in range(ours if how == "left" else 0)]


def test_missing_vectors_never_match(library, backend):
    left = library.numbered(line(0, np.nan, 2, 3), nulls=[0])
    right = library.numbered(line(2, np.inf, 7), nulls=[0])
    with pytest.warns(ag.VectorWarning, match="of the right frame.*row 1"):
        assert pairs_in(library, join(left, right, 5)) == [(2, 2), (3, 2)]
    blank, full = library.numbered(line(0, 1), nulls=[0, 1]), library.numbered(line(0))
    assert pairs_in(library, join(blank, full, how="left")) == [(0, None), (1, None)]
    assert pairs_in(library, join(full, blank, how="left")) == [(0, None)]


def test_an_exclusive_self_join_finds_the_twin_and_never_itself(library, backend):
    frame = library.numbered(line(0, 5, 0, 5, 0))
    result = join(frame, frame, exclusive=True)
    assert pairs_in(library, result) == [(0, 2), (1, 3), (2, 0), (3, 1), (4, 0)]
    assert library.values(result["_distance"]) == [0] * 5
    assert len(join(frame, frame, exclusive=True, max_distance=0)) == 8


def test_labels_are_kept_on_both_sides(indexed_library):
    library = indexed_library
    left = library.numbered(line(0, 50, 9), index=pd.Index(["b", "a", "b"], name="order"))
    right = library.numbered(line(9, 1, 0), index=[7, 7, 3])
    result = join(left, right, max_distance=1, how="left")
    assert (library.labels(result), result.index.name) == (["b", "b", "a", "b"], "order")
    assert library.values(result["index_right"]) == [3, 7, None, 7]


def test_labels_of_several_levels_make_one_column(indexed_library):
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)])
    frame = indexed_library.numbered(line(0, 1), index=index)
    result = join(frame, frame, exclusive=True)
    assert indexed_library.labels(result) == [("a", 1), ("b", 2)]
    structs = [{"0": "b", "1": 2}, {"0": "a", "1": 1}]
    expected = structs if isinstance(indexed_library, Cudf) else [("b", 2), ("a", 1)]
    assert indexed_library.values(result["index_right"]) == expected
    assert join(Arrow().numbered(line(1, 0)), frame)["index_right"].to_pylist() == structs


def test_a_result_can_be_joined_again_and_loses_nothing(library):
    left = library.frame({"a": line(0, 4)})
    first = join(left, library.frame({"b": line(5, 2)}), left_on="a", right_on="b")
    second = join(
        first, library.frame({"c": line(7), "_distance": [9.5]}), left_on="a", suffixes=("_1", "_2")
    )
    names = ["a", "b", "index_right_1", "_distance_1", "c", "_distance_2", "index_right", "_distance"]
    assert library.names(second) == names
    assert [library.values(second[name]) for name in ("_distance_1", "_distance")] == [[2, 1], [7, 3]]


@pytest.mark.parametrize("convert", [lambda frame: frame, ag.to_arrow], ids=["pandas", "pyarrow"])
@pytest.mark.parametrize("attrs", [{}, {"source": "orders"}])
def test_writing_to_a_result_leaves_the_inputs_alone(attrs, convert):
    others = {"count": pd.array([1, 2]), "id": np.arange(2), "kind": pd.Categorical(["x", "y"])}
    others["day"] = pd.date_range("2024-01-01", periods=2).array
    frame = Pandas().frame({**others, "embedding": line(0, 5)}, index=["a", "b"])
    frame.attrs = attrs
    before = frame.copy(deep=True).set_axis(["a", "b"])
    result = join(frame, convert(frame))
    for at in range(len(result.columns)):
        result.iat[0, at] = result.iat[1, at]
    pd.testing.assert_frame_equal(frame, before)


def test_one_suffix_may_be_none(library):
    frame = library.numbered(LEFT)
    names = library.names(join(frame, frame, suffixes=(None, "_b")))
    assert names[:4] == ["id", "embedding", "id_b", "embedding_b"]


def test_names_in_pandas_may_repeat_or_have_levels():
    frame = Pandas().frame({"a": [1], "b": [2], "c": line(0)})
    repeated = frame.set_axis([0, 0, "v"], axis=1)
    assert list(join(repeated, frame).columns) == [0, 0, "v", "a", "b", "c", "index_right", "_distance"]
    assert list(join(repeated, repeated).columns[:3]) == ["0_left", "0_left", "v_left"]
    nested = frame.set_axis(pd.MultiIndex.from_tuples([("x", "a"), ("x", "b"), ("v", "")]), axis=1)
    result = join(nested, nested, by=("x", "a"))
    assert list(result.columns[:4]) == [("x", "a"), ("x_left", "b"), ("v_left", ""), ("x_right", "b")]
    assert result["_distance"].tolist() == [0]


@pytest.mark.parametrize("other", OTHERS)
def test_the_right_frame_may_be_of_another_library(library, other):
    other = other()
    left = library.frame({"id": np.arange(3), "key": ["a", "b", "a"], "embedding": line(0, 0, 9)})
    columns = {"id": np.arange(2), "key": ["a", "a"], "big": nullable(other, [None, 2**62 + 1])}
    right = other.frame({**columns, "word": ["x", "y"], "embedding": line(9, 1)}, index=[5, 6])
    result = join(left, right, by="key", how="left")
    assert type(result) is type(left)
    assert pairs_in(library, result) == [(0, 1), (1, None), (2, 0)]
    assert library.values(result["big"]) == [2**62 + 1, None, None]
    assert library.values(result["word"]) == ["y", None, "x"]
    assert library.values(result["index_right"]) == ([6, None, 5] if other.has_index else [1, None, 0])
    assert np.ravel(library.values(result["embedding_right"])[0]).tolist() == [1, 0]
    assert pairs_in(library, join(left, right, max_distance=-1, how="left")) == [
        (at, None) for at in range(3)
    ]


def test_a_column_that_the_left_library_cannot_take_is_named():
    right = Pandas().frame({"thing": [object()], "embedding": line(0)})
    with pytest.raises(ag.ArrowGpuError, match="'thing'"):
        join(Arrow().numbered(line(0)), right)


def test_record_batches_chunks_and_string_views():
    words = pa.array(["x", "y"], pa.string_view())
    right = Arrow().frame({"word": words, "embedding": line(9, 1)})
    right = pa.concat_tables([right[:1], right[:0], right[1:]])
    left = Arrow().numbered(line(0, 5, 9)).to_batches()[0]
    result = join(left, right, max_distance=1, how="left")
    assert isinstance(result, pa.RecordBatch)
    assert result["word"].to_pylist() == ["y", None, "x"]


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_sparse_columns_join_with_sparse_and_dense_ones(library, backend, metric):
    ours, theirs = mostly_zero(10, 30), mostly_zero(25, 30, seed=1)
    left = with_sparse(library, library.numbered(ours), "terms", ours)
    right = with_sparse(library, library.numbered(theirs), "terms", theirs)
    for left_on, right_on in (("terms", "terms"), ("embedding", "terms"), ("terms", "embedding")):
        result = join(left, right, 8, left_on=left_on, right_on=right_on, metric=metric)
        assert_joined(library, result, ours, theirs, 8, metric, sparse=right_on == "terms")
    result = join(left, left, on="terms", by="id", exclusive=True, metric=metric, how="left")
    assert library.values(result["terms_right"]) == [None] * 10


def test_where_filters_the_right_frame_before_the_search(library, backend):
    left, right = library.numbered(LEFT), library.numbered(RIGHT)
    may = np.tile(np.arange(60) >= 55, (20, 1))
    for where in (("id", ">=", 55), may[0]):
        result = join(left, right, 3, where=where)
        assert_joined(library, result, LEFT, RIGHT, 3, may=may)
        assert library.values(result["index_right"]) == library.values(result["id_right"])
    assert pairs_in(library, join(left, right, how="left", where=("id", "<", 0))) == [
        (at, None) for at in range(20)
    ]


def test_where_keeps_the_positions_that_exclusive_and_an_index_go_by(library, backend):
    frame = library.numbered(line(0, 1, 3, 7))
    for using in (None, ag.gpuvec(frame).build_index(kind="flat")):
        result = join(frame, frame, exclusive=True, where=("id", ">", 0), using=using)
        assert pairs_in(library, result) == [(0, 1), (1, 2), (2, 1), (3, 2)]


def test_where_may_be_an_expression_of_the_right_frames_library():
    left, polars = Pandas().numbered(line(0)), Polars()
    for right, where in ((polars, polars.module.col("id") > 1), (Arrow(), pc.field("id") > 1)):
        assert join(left, right.numbered(line(0, 1, 2)), where=where)["id_right"].tolist() == [2]


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize(
    "columns",
    [
        ["id_left", "id_right"],
        ["word", "key", "_distance", "embedding_right", "id_left"],
        "word",
        ["key"],
        [],
    ],
    ids=str,
)
def test_columns_are_chosen_by_their_names_in_the_result(library, other, columns):
    left = library.frame({"id": np.arange(3), "key": ["a", "b", "a"], "embedding": line(0, 0, 9)})
    right = other().frame({"id": [7, 8], "key": ["a", "a"], "word": ["x", "y"], "embedding": line(9, 1)})
    whole, result = (join(left, right, by="key", how="left", columns=chosen) for chosen in (None, columns))
    named = [columns] if isinstance(columns, str) else [name for name in columns if name != "_distance"]
    assert library.names(result) == [*named, "index_right", "_distance"]
    for name in library.names(result):
        found, expected = (library.values(each[name]) for each in (result, whole))
        assert [np.ravel(cell).tolist() for cell in found] == [np.ravel(cell).tolist() for cell in expected]
    if library.has_index:
        assert library.labels(result) == [0, 1, 2]


def test_columns_may_repeat_or_have_levels_in_pandas():
    frame = Pandas().frame({"a": [1], "b": [2], "c": line(0)})
    repeated = frame.set_axis([0, 0, "v"], axis=1)
    assert join(repeated, frame, columns=["b", 0]).iloc[0].tolist() == [2, 1, 2, 0, 0]
    nested = frame.set_axis(pd.MultiIndex.from_tuples([("x", "a"), ("x", "b"), ("v", "")]), axis=1)
    result = join(nested, nested, columns=[("x_right", "b"), "_distance", ("x_left", "a")])
    assert list(result.columns) == [("x_right", "b"), ("x_left", "a"), ("index_right", ""), ("_distance", "")]


def test_labels_in_an_arrow_table_survive_a_choice_of_columns():
    left = ag.to_arrow(pd.DataFrame({"v": ag.tensor([[0.0], [9.0]])}, index=pd.Index(["p", "q"], name="tag")))
    result = join(left, Arrow().numbered(np.array([[8.0], [1.0]])), columns=["id", "tag"])
    assert ag.to_pandas(result)["id"].to_dict() == {"p": 1, "q": 0}


@pytest.mark.parametrize(("how", "expected"), [("semi", [1, 3]), ("anti", [0, 2, 4])])
def test_semi_and_anti_joins_filter_the_left_rows(library, backend, how, expected):
    left = library.numbered(line(50, 0, 0, 9, 70), nulls=[2], index=[5, 5, 6, 7, 8])
    right = library.numbered(line(1, 0, 0, 9, 70))
    result = join(left, right, how=how, max_distance=1, where=("id", "<", 4), suffixes=(None, None))
    assert (type(result), library.names(result)) == (type(left), ["id", "embedding"])
    assert library.values(result["id"]) == expected
    if library.has_index:
        assert library.labels(result) == [[5, 5, 6, 7, 8][at] for at in expected]
    assert library.names(join(left, right, 3, how=how, columns="id")) == ["id"]
    assert len(join(left, library.slice(right, 0, 0), how=how)) == (0 if how == "semi" else 5)


def test_a_semi_join_asks_for_one_match_however_many_there_are(backend):
    frame = Pandas().numbered(np.ones((3000, 2), np.float32))
    with ag.option_context(memory_limit=4 << 20):
        assert len(join(frame, frame, how="semi", max_distance=0, exclusive=True)) == 3000


def test_one_to_one_takes_the_nearest_pairs_first(library, backend):
    shops, right_shops = np.arange(20) % 2, np.arange(60) % 3
    left = library.frame({"id": np.arange(20), "shop": shops, "embedding": LEFT}, nulls=[4])
    right = library.frame({"id": np.arange(60), "shop": right_shops, "embedding": RIGHT}, nulls=[0])
    may = (shops[:, None] == right_shops) & (np.arange(20) != 4)[:, None] & (np.arange(60) % 30 > 0)
    expected = greedy_pairs(LEFT, RIGHT, "cosine", 0.7, may & (np.arange(60) < 30))
    options = {"by": "shop", "metric": "cosine", "max_distance": 0.7, "where": ("id", "<", 30)}
    result = join(left, right, one_to_one=True, **options)
    assert 8 < len(expected) < 19
    assert pairs_in(library, result) == [pair[:2] for pair in expected]
    np.testing.assert_allclose(library.values(result["_distance"]), [pair[2] for pair in expected], 0, 1e-12)
    partners = {at: position for at, position, _ in expected}
    result = join(left, right, 1, one_to_one=True, how="left", **options)
    assert pairs_in(library, result) == [(at, partners.get(at)) for at in range(20)]
    result = join(left, right, one_to_one=True, how="anti", **options)
    assert library.values(result["id"]) == [at for at in range(20) if at not in partners]


def test_one_to_one_gives_ties_to_the_earlier_left_row_and_then_the_earlier_right(library, backend):
    left, right = library.numbered(line(5, 2, 0, 0)), library.numbered(line(1, 3, 1))
    assert pairs_in(library, join(left, right, one_to_one=True)) == [(0, 1), (1, 0), (2, 2)]
    result = join(left, left, one_to_one=True, exclusive=True)
    assert pairs_in(library, result) == [(0, 1), (1, 0), (2, 3), (3, 2)]
    blank = library.numbered(line(0, 1), nulls=[0, 1])
    assert len(join(left, blank, one_to_one=True)) == len(join(blank, left, one_to_one=True)) == 0


def test_one_to_one_of_sparse_and_dense_columns(library, backend):
    ours, theirs = mostly_zero(30, 30), mostly_zero(25, 30, seed=1)
    left = with_sparse(library, library.numbered(ours), "terms", ours)
    right = with_sparse(library, library.numbered(theirs), "terms", theirs)
    expected = greedy_pairs(ours, theirs, "dot", may=ours @ theirs.T > 0)
    for left_on in ("terms", "embedding"):
        result = join(left, right, left_on=left_on, right_on="terms", metric="dot", one_to_one=True)
        assert pairs_in(library, result) == [pair[:2] for pair in expected]


def test_one_to_one_takes_no_index():
    frame = Pandas().numbered(LEFT)
    with pytest.raises(ValueError, match="takes no index; leave using out"):
        join(frame, frame, one_to_one=True, using=frame.gpuvec.build_index(kind="flat"))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"how": "outer"}, ValueError, "'inner' or 'left'"),
        ({"exclusive": True}, ValueError, "left has 2 rows and the right 1"),
        ({"exclusive": "yes"}, TypeError, "True or False"),
        ({"suffixes": "_x"}, TypeError, "two strings"),
        ({"suffixes": (None, None)}, ValueError, "several columns called 'key', 'embedding'"),
        ({"suffixes": (None, "_2")}, ValueError, "several columns called 'key_2'"),
        ({"on": "embedding", "left_on": "embedding"}, ValueError, "on= .* or left_on="),
        ({"right_on": "nothing"}, KeyError, "the right frame: right_on: there is no column"),
        ({"by": "key_2"}, KeyError, "the right frame: by: there is no column 'key_2'"),
        ({"by": []}, ValueError, "one or more columns"),
        ({"by": "embedding"}, TypeError, "each row of column 'embedding'"),
        ({"by": "key"}, TypeError, "'key' holds numbers .* on the left and text .* on the right"),
        ({"where": ("key_2", ">", 0)}, KeyError, "the right frame: where: there is no column 'key_2'"),
        ({"where": [True, False]}, ValueError, "the right frame: where has 2 values and the frame has 1"),
        ({"columns": ["key"]}, KeyError, "no column 'key'; the columns are .'key_left', 'key_2'"),
        ({"columns": ["_distance"], "how": "semi"}, KeyError, "no column '_distance'"),
        ({"one_to_one": 1}, TypeError, "True or False"),
        ({"one_to_one": True, "k": 2}, ValueError, "one match at most, and k is 2"),
        ({"k": 0}, ValueError, "at least 1"),
        ({"max_distance": "near"}, TypeError, "must be a number"),
    ],
)
def test_bad_arguments_are_refused(library, options, kind, message):
    left = library.frame({"key": [1, 2], "key_2": [1, 2], "embedding": line(0, 1)})
    with pytest.raises(kind, match=message) as caught:
        join(left, library.frame({"key": ["1"], "embedding": line(0)}), **options)
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_what_cannot_be_compared_is_refused(library):
    left = library.numbered(LEFT)
    with pytest.raises(ValueError, match=r"left frame has 8 values .* right frame has 2"):
        join(left, library.numbered(line(0)))
    with pytest.raises(TypeError, match="right: expected a frame and found a series"):
        join(left, library.series(RIGHT))


@pytest.mark.parametrize("theirs", [pd.to_datetime(["2020-01-01"], utc=True), [date(2020, 1, 1)]])
def test_timestamps_are_compared_only_with_their_like(theirs):
    with pytest.raises(TypeError, match="never equal"):
        join(keyed(Pandas(), pd.to_datetime(["2020-01-01"])), keyed(Pandas(), theirs), by="key")


@ON_GPU
@pytest.mark.parametrize("kind", [PandasOnDevice, Cudf])
def test_vectors_never_visit_the_host(kind, transfers):
    frame = kind().frame({"key": np.arange(64) % 4, "embedding": normal(64, 512)})
    transfers["download"].clear()
    assert len(join(frame, frame, by="key", exclusive=True, max_distance=30, k=1, how="left")) == 64
    assert sum(transfers["download"]) < 64 * 512
