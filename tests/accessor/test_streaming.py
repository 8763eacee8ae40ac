"""A column larger than `memory_limit` gives the bits that it gives without one, and stays inside it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import arrowgpu as ag
from tests.peaks import peak_on
from tests.reference import assert_exact, normal

LIMIT, THREAD_BYTES = 4 << 20, 2 << 20
ROWS = normal(40_000, 96)
ROWS[30_000:30_050] = ROWS[100:150]
QUERIES = ROWS[::1000] + 0.1
GROUPS = np.arange(len(ROWS)) % 3


@pytest.fixture(autouse=True)
def _paths_are_chosen_freely(monkeypatch):
    """A forced path would screen blocks of a few hundred rows, which search itself never does."""
    monkeypatch.delenv("ARROWGPU_CUDA_PATH", raising=False)


def batches_of(values, size=1500):
    tensors = pa.array(ag.tensor(values))
    return pa.chunked_array([tensors[start : start + size] for start in range(0, len(values), size)])


def frame_of(values, layout="owned", **others):
    column = ag.tensor(values) if layout == "owned" else ag.tensor(batches_of(values), copy=False)
    assert column._vectors.in_chunks == (layout == "chunks")
    return pd.DataFrame({"v": column, **others}, copy=False)


def assert_same(found, expected):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, pd.DataFrame):
        assert_same(*(tuple(frame[name] for name in frame) for frame in (found, expected)))
    elif isinstance(expected, pd.Series) and hasattr(expected.array, "stacked"):
        assert found.dtype == expected.dtype
        assert_same(*((column.isna().to_numpy(), column.array.stacked(0)) for column in (found, expected)))
    else:
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected))


def limited(backend, call, limit=LIMIT, result_bytes=0):
    """On the CPU, the peak also counts the result, and a thread's temporaries."""
    with ag.option_context(memory_limit=limit), threadpool_limits(1), peak_on(backend) as peak:
        result = call()
    assert peak.nbytes <= limit + (result_bytes + THREAD_BYTES if backend == "cpu" else 0)
    return result


SEARCHES = {
    "nearest": lambda df: df.gpuvec.kneighbors(QUERIES, 10),
    "filtered": lambda df: df.gpuvec.search(QUERIES, 7, metric="cosine", where=GROUPS == 1),
    "manhattan": lambda df: df.gpuvec.kneighbors(QUERIES[:3], 300, metric="manhattan"),
    "radius": lambda df: df.gpuvec.search(QUERIES[:10], max_distance=11.6, columns=["group"]),
    "join by": lambda df: df.iloc[:60].gpuvec.join_nearest(df, 2, by="group"),
}


@pytest.mark.parametrize("layout", ["owned", "chunks"])
@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_searches(backend, search, layout):
    expected, frame = search(frame_of(ROWS, group=GROUPS)), frame_of(ROWS, layout, group=GROUPS)
    # Keys and masks for the whole frame are worked out on the host.
    assert_same(limited(backend, lambda: search(frame), result_bytes=50 * len(ROWS)), expected)
    assert frame.v.array._vectors.in_chunks == (layout == "chunks")


def test_streamed_hits_are_the_float64_ones(backend):
    frame = frame_of(ROWS, "chunks")
    found = limited(backend, lambda: frame.gpuvec.kneighbors(ROWS[100:104], 5))
    assert_exact(*found, ROWS, ROWS[100:104], 5)
    assert found[1][:, :2].tolist() == [[100 + at, 30_000 + at] for at in range(4)]


def test_a_self_search_whose_hits_outgrow_the_limit(backend):
    rows, k = ROWS[:1400], 50
    expected = frame_of(rows).gpuvec.kneighbors(k=k)
    column = ag.gpuvec(batches_of(rows, 300))
    found = limited(backend, lambda: column.kneighbors(k=k), 1 << 20, 2 * 16 * k * len(rows))
    assert_same(found, expected)


@pytest.mark.parametrize(("keep", "by"), [("first", None), ("last", "group")])
def test_duplicates_across_parts(backend, keep, by):
    rows, groups = ROWS[:2700].copy(), GROUPS[:2700]
    rows[2200:2500], rows[1202:1502], rows[2600] = rows[1:301] + 0.08, rows[2:302] + 0.04, np.nan

    def duplicated(frame):
        with pytest.warns(ag.VectorWarning, match="row 2600"):
            return frame.gpuvec.duplicated(0.5, keep=keep, by=by)

    expected, frame = duplicated(frame_of(rows, group=groups)), frame_of(rows, "chunks", group=groups)
    assert 290 < expected.sum() < 610
    assert_same(limited(backend, lambda: duplicated(frame), 2 << 20), expected)


@pytest.mark.parametrize("layout", ["owned", "chunks"])
def test_preferred_duplicates_across_parts(backend, layout):
    rows, stars = ROWS[:6000].copy(), np.random.default_rng(0).permutation(6000)
    rows[5000:5300] = rows[:300] + 0.01
    frame, expected = frame_of(rows, layout, stars=stars), np.arange(6000)
    expected[:300] = expected[5000:5300] = np.arange(300) + 5000 * (stars[5000:5300] > stars[:300])
    assert_same(limited(backend, lambda: frame.gpuvec.duplicate_of(0.5, prefer="stars"), 2 << 20), expected)


ROW_BY_ROW = {
    "expression": lambda df: df.gpuvec.eval("tanh(v * w) / norm(v) + c", {"c": ROWS[0]}),
    "norm": lambda df: df.v.gpuvec.norm(),
    "argmax": lambda df: df.v.gpuvec.row_argmax(),
    "pairwise": lambda df: df.v.gpuvec.pairwise(QUERIES[:5]),
    "gather": lambda df: df.v.iloc[[39_999, 0, 3000, 2999]],
}


@pytest.mark.parametrize("layout", ["owned", "chunks"])
@pytest.mark.parametrize("work", ROW_BY_ROW.values(), ids=ROW_BY_ROW)
def test_work_row_by_row(backend, work, layout):
    weights = ROWS[:, 0].copy()
    expected, frame = work(frame_of(ROWS, w=weights)), frame_of(ROWS, layout, w=weights)
    result_bytes = expected.nbytes
    assert_same(limited(backend, lambda: work(frame), result_bytes=result_bytes), expected)
    assert frame.v.array._vectors.in_chunks == (layout == "chunks")


def test_to_sparse_and_gather_elements(backend):
    frame = frame_of(np.where(ROWS > 2.5, ROWS, 0), "chunks")
    pattern, expected = frame.v.gpuvec.to_sparse(), scipy.sparse.csr_array(np.where(ROWS > 2.5, ROWS, 0))
    found = limited(backend, lambda: frame.v.gpuvec.gather_elements(pattern)).gpuvec.to_scipy()
    assert_same((found.data, found.indices, found.indptr), (expected.data, expected.indices, expected.indptr))
    assert frame.v.array._vectors.in_chunks


def test_matmul(backend):
    frame, matrix = frame_of(ROWS, "chunks"), normal(96, 4, 1)
    product = limited(backend, lambda: frame.v.gpuvec.matmul(matrix), result_bytes=16 * len(ROWS))
    np.testing.assert_allclose(product.array.stacked(), ROWS.astype(np.float64) @ matrix, atol=1e-4)


def test_out_may_be_the_column_itself(backend):
    values = ROWS.copy()
    frame = pd.DataFrame({"v": ag.tensor(values, copy=False)}, copy=False)
    limited(backend, lambda: frame.gpuvec.eval("v + 1", out=values))
    assert_same(values, ROWS + 1)


@pytest.mark.parametrize(
    ("dtype", "width"), [("float64", 96), ("float32", 20), ("complex128", 9), ("int16", 64)]
)
def test_reductions_down_the_rows(backend, dtype, width):
    values = (normal(30_000, width).astype(np.float64) ** 3 * 100 / 7).astype(dtype)
    keys = np.minimum(np.arange(len(values)) % 50, 30)
    nulls = np.ma.array(values, mask=np.broadcast_to((keys == 7)[:, None], values.shape))
    hows = ["mean"] if dtype == "complex128" else ["sum", "max"] if dtype == "int16" else ["mean", "std"]

    def reduced(plain, gapped):
        whole = tuple(getattr(frame.v, how)() for frame in (plain, gapped) for how in hows)
        return whole + tuple(gapped.gpuvec.aggregate("key", how) for how in hows)

    expected = reduced(frame_of(values), frame_of(nulls, key=keys))
    frames = frame_of(values, "chunks"), frame_of(nulls, "chunks", key=keys)
    assert_same(limited(backend, lambda: reduced(*frames), 1 << 20, 1 << 20), expected)
    assert all(frame.v.array._vectors.in_chunks for frame in frames)


def test_sparse_work(backend):
    matrix = scipy.sparse.random_array(
        (20_000, 500), density=0.02, dtype=np.float32, format="csr", random_state=0
    )

    def work(column):
        scaled = (column.gpuvec.normalize() + column).gpuvec.to_scipy()
        return scaled.data, scaled.indices, scaled.indptr, column.gpuvec.row_max()

    expected, column = work(pd.Series(ag.sparse(matrix))), pd.Series(ag.sparse(matrix))
    assert_same(limited(backend, lambda: work(column), 1 << 20, 6 << 20), expected)
    product = limited(backend, lambda: column.gpuvec.matmul(ROWS[:500, :3]), 1 << 20)
    np.testing.assert_allclose(product.array.stacked(), matrix @ ROWS[:500, :3], atol=1e-4)
    hits = limited(backend, lambda: column.gpuvec.kneighbors(matrix[:5], 3), 2 << 20)
    assert_same(hits, column.gpuvec.kneighbors(matrix[:5], 3))


@pytest.mark.gpu
def test_a_column_that_fits_without_its_screens_is_uploaded_once(transfers):
    frame = frame_of(ROWS)
    for _ in range(2):
        found = limited("cuda", lambda: frame.gpuvec.kneighbors(QUERIES[:4], 10), 24 << 20)
    assert ROWS.nbytes <= sum(transfers["upload"]) < 1.01 * ROWS.nbytes
    assert_exact(*(part[:3] for part in found), ROWS, QUERIES[:3], 10)


@pytest.mark.gpu
def test_each_row_crosses_once_and_nothing_stays(transfers):
    frame = frame_of(ROWS)
    limited("cuda", lambda: frame.gpuvec.kneighbors(QUERIES, 10))
    assert ROWS.nbytes <= sum(transfers["upload"]) < 1.01 * ROWS.nbytes
    assert frame.v.array._vectors.already_derived(("on", "cuda:0")) is None


@pytest.mark.gpu
@pytest.mark.parametrize("work", [SEARCHES["nearest"], ROW_BY_ROW["expression"], lambda df: df.v.mean()])
def test_a_full_device_means_smaller_blocks(work):
    with ag.option_context(device="cuda"):
        expected, frame = (frame_of(ROWS, w=ROWS[:, 0].copy()) for _ in range(2))
        with peak_on("cuda", pool_limit=10 << 20):
            found = work(frame)
        assert_same(found, work(expected))
