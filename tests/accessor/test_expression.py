"""`pl.col("v").gpuvec`: NumPy's answer, in the type that Polars was promised."""

import inspect

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu import options
from tests.catalogue.surface import members
from tests.libraries import Polars, PolarsTensors, lists_of
from tests.reference import normal

pl = pytest.importorskip("polars")

from arrowgpu.accessor.verbs.polars_batches import ASKS_FOR_TYPES, RowVerb  # noqa: E402

ROWS, OTHERS, NULL = normal(40, 12), normal(40, 12, seed=1), 3
QUERY, MATRIX = OTHERS[0], OTHERS[:12, :5]
EXACT = ROWS.astype(np.float64)
V = pl.col("v")
needs_a_newer_polars = pytest.mark.skipif(not ASKS_FOR_TYPES, reason="this Polars must be told each type")


def lengths(rows, order=2):
    return np.linalg.norm(rows, order, axis=1)


# For each call: its answer, and its type on an Array of float32.
CALLS = {
    "row_sum": (lambda v: v.row_sum(), EXACT.sum(1), pl.Float32),
    "row_mean": (lambda v: v.row_mean(), EXACT.mean(1), pl.Float32),
    "row_min": (lambda v: v.row_min(), EXACT.min(1), pl.Float32),
    "row_max": (lambda v: v.row_max(), EXACT.max(1), pl.Float32),
    "row_argmax": (lambda v: v.row_argmax(), EXACT.argmax(1), pl.Int64),
    "norm": (lambda v: v.norm(1), lengths(EXACT, 1), pl.Float32),
    "normalize": (lambda v: v.normalize(), EXACT / lengths(EXACT)[:, None], pl.Array(pl.Float32, 12)),
    "dot": (lambda v: v.dot(QUERY), EXACT @ QUERY, pl.Float32),
    "dot of a list": (lambda v: v.dot(QUERY.tolist()), EXACT @ QUERY, pl.Float64),
    "dot of a series": (lambda v: v.dot(pl.Series(QUERY)), EXACT @ QUERY, pl.Float32),
    "dot of a name": (lambda v: v.dot("w"), (EXACT * OTHERS).sum(1), pl.Float32),
    "dot of itself": (lambda v: v.dot(V), (EXACT * EXACT).sum(1), pl.Float32),
    "distance": (lambda v: v.distance(QUERY), lengths(EXACT - QUERY), pl.Float64),
    "distance to a column": (
        lambda v: v.distance(pl.col("w"), "manhattan"),
        lengths(EXACT - OTHERS, 1),
        pl.Float64,
    ),
    "distance to one row": (lambda v: v.distance(pl.col("w").first()), lengths(EXACT - QUERY), pl.Float64),
    "distance to a series": (lambda v: v.distance(pl.Series(OTHERS)), lengths(EXACT - OTHERS), pl.Float64),
    "matmul": (lambda v: v.matmul(MATRIX), EXACT @ MATRIX, pl.Array(pl.Float32, 5)),
    "reshape": (lambda v: v.reshape((3, 4)), EXACT.reshape(-1, 3, 4), pl.Array(pl.Float32, (3, 4))),
    "slice": (lambda v: v[:4], EXACT[:, :4], pl.Array(pl.Float32, 4)),
    "slice from the end": (lambda v: v[-3:], EXACT[:, -3:], pl.Array(pl.Float32, 3)),
    "positions": (lambda v: v[[11, 0]], EXACT[:, [11, 0]], pl.Array(pl.Float32, 2)),
    "position": (lambda v: v[-2], EXACT[:, -2], pl.Float32),
    "chain": (
        lambda v: v[:4].gpuvec.normalize().gpuvec.row_max(),
        EXACT[:, :4].max(1) / lengths(EXACT[:, :4]),
        pl.Float32,
    ),
}
# Their widths follow from the column's, which Polars before 1.33 has no way to say.
UNTOLD = {
    "astype": (lambda v: v.astype("float64"), EXACT, pl.Array(pl.Float64, 12)),
    "open reshape": (lambda v: v.reshape((-1, 2)), EXACT.reshape(-1, 6, 2), pl.Array(pl.Float32, (6, 2))),
    "open slice": (lambda v: v[::2], EXACT[:, ::2], pl.Array(pl.Float32, 6)),
    "pack_bits": (lambda v: v.pack_bits(), np.packbits(ROWS > 0, axis=1), pl.Array(pl.UInt8, 2)),
    "to_dense": (lambda v: v.to_dense(), EXACT, pl.Array(pl.Float32, 12)),
}


@pytest.fixture(params=["Array", "tensor", "List"])
def kind(request):
    return request.param


def frame_of(kind, rows=ROWS):
    library = PolarsTensors() if kind == "tensor" else Polars()
    column = pl.Series(lists_of(rows, [NULL])) if kind == "List" else library.vectors(rows, [NULL])
    return pl.DataFrame({"id": np.arange(len(rows)), "v": column, "w": OTHERS})


def assert_answer(column, wanted, null=NULL):
    found = column.to_list()
    assert found.pop(null) is None
    np.testing.assert_allclose(found, np.delete(wanted, null, axis=0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [*CALLS, *UNTOLD])
def test_a_verb_gives_numpys_answer_in_the_type_promised(name, kind, backend):
    call, wanted, dtype = (CALLS | UNTOLD)[name]
    frame, expression = frame_of(kind), call(V.gpuvec)
    eager = frame.select(expression)
    assert eager.columns == ["v"]
    assert_answer(eager["v"], wanted)
    assert eager["v"].dtype == dtype or (kind == "List" and isinstance(eager["v"].dtype, pl.List))
    lazy = frame.lazy().with_columns(expression)
    if name in CALLS or ASKS_FOR_TYPES:
        assert lazy.collect_schema()["v"] == eager["v"].dtype
    for engine in ("in-memory", "streaming") if name in CALLS or ASKS_FOR_TYPES else ["in-memory"]:
        assert_answer(lazy.collect(engine=engine)["v"], wanted)


@pytest.mark.parametrize("name", [*CALLS, *UNTOLD])
def test_no_rows_and_null_rows_have_the_same_type(name, kind):
    if name == "distance to a series":
        return pytest.skip("the series has the whole frame's rows")
    frame, expression = frame_of(kind), (CALLS | UNTOLD)[name][0](V.gpuvec)
    dtype = frame.select(expression)["v"].dtype
    nulls = frame[[NULL, NULL]].select(expression)["v"]
    assert (nulls.dtype, nulls.to_list()) == (dtype, [None, None])
    if name != "distance to one row":
        none = frame.clear().select(expression)["v"]
        assert (none.dtype, len(none)) == (dtype, 0)


def test_the_schema_reads_no_row():
    def fail(batch):
        raise AssertionError

    schema = {"v": pl.Array(pl.Int8, 3), "text": pl.List(pl.Float64)}
    source = pl.LazyFrame(schema=schema).map_batches(fail, schema=schema)
    planned = source.select(
        V.gpuvec.normalize(), length=pl.col("text").gpuvec.dot([1, 2, 3]), top=V.gpuvec[:2]
    )
    assert dict(planned.collect_schema()) == {
        "v": pl.Array(pl.Float64, 3),
        "length": pl.Float64,
        "top": pl.Array(pl.Int8, 2),
    }


def test_whole_numbers_stay_exact():
    frame = pl.DataFrame({"v": np.array([[2**62, 1], [3, -4]])})
    found = frame.select(total=V.gpuvec.row_sum(), most=V.gpuvec.row_max(), dot=V.gpuvec.dot([1, 2]))
    assert found.rows() == [(2**62 + 1, 2**62, 2**62 + 2), (-1, 3, -5)]


def test_filter_sort_and_groups(kind, backend):
    frame, apart = frame_of(kind), lengths(EXACT - QUERY)
    apart[NULL] = np.inf
    distance, limit = V.gpuvec.distance(QUERY), np.sort(apart)[9:11].mean()
    for found in (frame.filter(distance < limit), frame.lazy().filter(distance < limit).collect()):
        assert found["id"].to_list() == np.flatnonzero(apart < limit).tolist()
    assert frame.sort(distance, nulls_last=True)["id"].to_list() == np.argsort(apart).tolist()
    nearest = frame.group_by(pl.col("id") % 2).agg(distance.min()).sort("id")["v"]
    np.testing.assert_allclose(nearest, apart.reshape(-1, 2).min(0))


def test_a_scan_of_several_files(tmp_path):
    for part in range(4):
        pl.DataFrame({"v": ROWS[10 * part : 10 * part + 10]}).write_parquet(tmp_path / f"{part}.parquet")
    found = pl.scan_parquet(tmp_path).select(V.gpuvec.norm()).collect(engine="streaming")
    np.testing.assert_allclose(found["v"], lengths(EXACT), rtol=1e-6)


def test_one_row_on_the_left():
    found = frame_of("Array").select(V.first().gpuvec.distance("w"))
    np.testing.assert_allclose(found["v"], lengths(EXACT[0] - OTHERS))


def test_cells_of_two_axes():
    frame = frame_of("Array", ROWS.reshape(-1, 3, 4)).lazy()
    found = frame.select(V.gpuvec.normalize(), total=V.gpuvec.row_sum())
    assert found.collect_schema().dtypes() == [pl.Array(pl.Float32, (3, 4)), pl.Float32]
    assert_answer(found.collect()["v"], (EXACT / lengths(EXACT)[:, None]).reshape(-1, 3, 4))


@needs_a_newer_polars
def test_several_columns_at_once():
    found = frame_of("Array").select(pl.col("v", "w").gpuvec.norm().name.suffix("_norm"))
    assert_answer(found["v_norm"], lengths(EXACT))
    np.testing.assert_allclose(found["w_norm"], lengths(OTHERS), rtol=1e-6)


@needs_a_newer_polars
def test_sparse_rows(kind, backend):
    rows = np.where(ROWS > 0.5, ROWS, 0)
    frame = frame_of(kind, rows).lazy().with_columns(s=V.gpuvec.to_sparse())
    s, w = pl.col("s").gpuvec, pl.col("w").gpuvec
    wanted = {
        "sum": (s.row_sum(), rows.sum(1)),
        "dot": (s.dot({11: 2.0}), 2 * rows[:, 11]),
        "product": (s.matmul(MATRIX), rows @ MATRIX),
        "dense": (s[:5].gpuvec.to_dense(), rows[:, :5]),
        "gathered": (w.gather_elements("s").gpuvec.to_dense(), np.where(rows, OTHERS, 0)),
        "added": (w.scatter_elements("s", "add"), OTHERS + rows),
    }
    planned = frame.select(**{name: expression for name, (expression, _) in wanted.items()})
    found = planned.collect()
    assert found.schema == planned.collect_schema()
    for name, (_, answer) in wanted.items():
        assert_answer(found[name], answer)
    assert ag.to_pandas(frame.collect()["s"].gpuvec.normalize()).dtype.dim == 12


@pytest.mark.skipif(ASKS_FOR_TYPES, reason="this Polars asks for each type")
def test_what_an_older_polars_cannot_be_told_is_refused():
    frame = frame_of("Array").with_columns(s=pl.Series(ROWS).gpuvec.to_sparse())
    for expression in (pl.col("s").gpuvec.norm(), V.gpuvec[:100], pl.lit("[3, 4]").gpuvec.norm()):
        with pytest.raises(Exception, match=r"install Polars 1\.33 or later, or call the verb on a series"):
            frame.select(expression)
    stated = V.gpuvec.pack_bits().cast(pl.Array(pl.UInt8, 2))
    assert_answer(frame.select(stated.gpuvec.row_max())["v"], np.packbits(ROWS > 0, axis=1).max(1))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda: V.gpuvec.dot([1, 2]), r"column 'v': expected the other vectors .*\(12,\), and found \(2,\)"),
        (lambda: V.gpuvec.dot(OTHERS), "expected one vector and found .*name the column"),
        (lambda: V.gpuvec.distance("id"), "expected a column of vectors and found numbers"),
        (lambda: V.gpuvec.distance(QUERY, "near"), "metric"),
        (lambda: V.gpuvec.norm(-1) > 1, "ord must be"),
        (lambda: V.gpuvec.matmul(MATRIX.T), r"expected a matrix of shape \(12, k\)"),
        (lambda: V.gpuvec[12], "cannot take this index"),
        (lambda: V.gpuvec.reshape(5), "cannot take the shape"),
        (lambda: V.gpuvec.scatter_elements([{0: 1}]), "add the sparse rows to the frame"),
        (lambda: pl.col("id").gpuvec.norm(), "column 'id': expected a vector in each row"),
        (lambda: V.gpuvec.kmeans(2), r"collect the frame, and call df\[name\]\.gpuvec\.kmeans"),
        (lambda: V.gpuvec.search(QUERY), r"collect the frame, and call df\.gpuvec\.search"),
    ],
)
def test_mistakes_get_our_message(expression, message, kind):
    # An older Polars wraps the errors of a function in its own.
    errors = ag.ArrowGpuError if ASKS_FOR_TYPES else (ag.ArrowGpuError, pl.exceptions.ComputeError)
    with pytest.raises(errors, match=message):
        frame_of(kind).select(expression())


def test_a_later_change_to_an_argument_is_not_seen():
    query, matrix = QUERY.copy(), MATRIX.copy()
    planned = frame_of("Array").lazy().select(V.gpuvec.dot(query), product=V.gpuvec.matmul(matrix))
    query[:], matrix[:] = 0, 0
    assert_answer(planned.collect()["v"], EXACT @ QUERY)
    assert_answer(planned.collect()["product"], EXACT @ MATRIX)


def test_the_options_reach_polars_threads():
    seen = set()

    def compute(batch):
        seen.add(options.memory_limit())
        return ag.gpuvec(batch).norm()

    with ag.option_context(memory_limit=1 << 21):
        expression = RowVerb(compute, typed_like=pl.Float32()).over(V)
    frame_of("Array").select(expression)
    assert 1 << 21 in seen


def test_gpuvec_takes_an_expression():
    assert_answer(frame_of("Array").select(ag.gpuvec(V).norm())["v"], lengths(EXACT))


def test_each_verb_of_a_lazy_frame_says_to_collect():
    lazy = frame_of("Array").lazy()
    for name in members(pd.DataFrame.gpuvec):
        verb = getattr(lazy.gpuvec, name)
        needed = [
            1
            for p in inspect.signature(verb).parameters.values()
            if p.default is p.empty and p.kind != p.VAR_KEYWORD
        ]
        with pytest.raises(ag.ArrowGpuError, match=r"LazyFrame; call \.collect\(\) first"):
            verb(*needed)


@pytest.mark.gpu
def test_a_mirrored_column_is_not_uploaded_again(transfers):
    frame = pl.DataFrame({"v": normal(3000, 16)}).gpuvec.to_gpu()
    found = frame.lazy().select(V.gpuvec.normalize()).collect()
    assert sum(transfers["upload"]) == sum(transfers["download"]) == 3000 * 16 * 4
    np.testing.assert_allclose(lengths(found["v"].to_numpy()), 1, rtol=1e-6)
