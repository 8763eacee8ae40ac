import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.accessor.verbs import to_device
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.frames.libraries import adapt
from tests.reference import assert_exact, nearest, normal

ROWS = normal(3000, 16)
QUERIES = normal(2, 16, seed=1)


@pytest.mark.gpu
def test_to_gpu_keeps_the_library_and_the_rows(library):
    frame = library.numbered(ROWS, nulls=(5,))
    moved = ag.gpuvec(frame).to_gpu()
    assert (type(moved), library.names(moved)) == (type(frame), ["id", "embedding"])
    assert ag.gpuvec(frame["embedding"]).device == library.device
    for column in (moved["embedding"], ag.gpuvec(frame["embedding"]).to_gpu()):
        assert ag.gpuvec(column).device == ("cuda:0" if library.has_index else "cpu")
        assert_exact(
            *ag.gpuvec(column).kneighbors(ROWS[4:7]), ROWS, ROWS[4:7], 10, allowed=np.arange(3000) != 5
        )


def test_to_cpu_brings_the_rows_to_the_host(library):
    frame = library.numbered(ROWS)
    for column in (ag.gpuvec(frame).to_cpu()["embedding"], ag.gpuvec(frame["embedding"]).to_cpu()):
        assert ag.gpuvec(column).device == "cpu"
        np.testing.assert_array_equal(ag.gpuvec(column).to_numpy(), ROWS)
    assert ag.gpuvec(frame["embedding"]).device == library.device


@pytest.mark.gpu
def test_every_vector_column_moves_unless_some_are_named():
    frame = pd.DataFrame(
        {"dense": ag.tensor(np.eye(2)), "sparse": ag.sparse(np.eye(2)), "tokens": [[1], [2, 3]]}
    )

    def devices(moved):
        assert moved.tokens.tolist() == [[1], [2, 3]]
        return moved["dense"].gpuvec.device, moved["sparse"].gpuvec.device

    assert devices(frame.gpuvec.to_gpu()) == ("cuda:0", "cuda:0")
    assert devices(frame.gpuvec.to_gpu(on="sparse")) == ("cpu", "cuda:0")
    assert devices(frame.gpuvec.to_gpu().gpuvec.to_cpu(on=["sparse"])) == ("cuda:0", "cpu")


def test_writing_to_the_moved_frame_leaves_the_first(device):
    frame = pd.DataFrame({"id": [1, 2], "embedding": ag.tensor(np.eye(2)).to_device(device)})
    moved = frame.gpuvec.to_cpu() if device == "cpu" else frame.gpuvec.to_gpu()
    moved.at[0, "id"], moved.at[0, "embedding"] = 9, None
    assert (frame.id.tolist(), frame.embedding.gpuvec.to_numpy().tolist()) == ([1, 2], [[1, 0], [0, 1]])


def test_a_frame_without_vectors_has_nothing_to_move():
    with pytest.raises(ValueError, match=r"no vector column among \['id'\]"):
        pd.DataFrame({"id": [1]}).gpuvec.to_gpu()


def test_a_missing_gpu_is_explained(arrow_library):
    missing = "cuda" if availability.why_unusable() else "cuda:99"
    frames = arrow_library.numbered(ROWS), pd.DataFrame({"embedding": ag.tensor(ROWS)})
    for accessor in map(ag.gpuvec, frames):
        for verb in (accessor.to_gpu, accessor.kneighbors):
            message = "none is usable: .+; |there is no cuda:99"
            with ag.option_context(device=missing), pytest.raises(RuntimeError, match=message) as caught:
                verb()
            assert isinstance(caught.value, ag.ArrowGpuError)


@pytest.mark.gpu
def test_a_typed_host_column_is_uploaded_once(transfers):
    frame = pd.DataFrame({"id": np.arange(3000), "embedding": ag.tensor(ROWS)})
    for metric in ("euclidean", "cosine", "euclidean"):
        hits = frame.gpuvec.search(QUERIES[0], metric=metric)
        assert hits.id.tolist() == nearest(ROWS, QUERIES[0], 10, metric)[1].tolist()
    frame.gpuvec.search(QUERIES, where=frame.id > 5)
    frame.embedding.gpuvec.kneighbors(QUERIES)
    frame.iloc[100:].gpuvec.search(QUERIES)
    assert [size for size in transfers["upload"] if size > ROWS.nbytes / 2] == [ROWS.nbytes]


@pytest.mark.gpu
def test_a_mirrored_column_is_uploaded_once(arrow_library, transfers):
    frame = ag.gpuvec(arrow_library.numbered(ROWS)).to_gpu()
    for start in (0, 0, 100):
        hits = ag.gpuvec(arrow_library.slice(frame, start, 3000)).search(QUERIES[0])
        assert arrow_library.values(hits["id"]) == (nearest(ROWS[start:], QUERIES[0], 10)[1] + start).tolist()
    assert [size for size in transfers["upload"] if size > ROWS.nbytes / 2] == [ROWS.nbytes]


@pytest.mark.gpu
def test_a_device_column_never_visits_the_host(transfers):
    frame = pd.DataFrame({"id": np.arange(3000), "embedding": ag.tensor(ROWS)}).gpuvec.to_gpu()
    hits = frame.gpuvec.search(QUERIES, k=500)
    assert (len(hits), hits.embedding.gpuvec.device) == (1000, "cuda:0")
    assert sum(transfers["download"]) < hits.embedding.array.nbytes


def unit(rows):
    return rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)


@pytest.mark.gpu
def test_a_mirrored_column_is_computed_on_from_its_copy(arrow_library, transfers):
    frame = ag.gpuvec(arrow_library.numbered(ROWS, nulls=(5,))).to_gpu()
    result = ag.gpuvec(frame["embedding"]).normalize()
    assert (sum(transfers["upload"]), sum(transfers["download"])) == (ROWS.nbytes, ROWS.nbytes)
    wanted = np.where(np.arange(3000)[:, None] == 5, -1, unit(ROWS))
    np.testing.assert_allclose(ag.gpuvec(result).to_numpy(na_value=-1), wanted, rtol=1e-6)
    pooled = ag.gpuvec(frame["embedding"]).gather([[0, 1]], reduce="sum")
    np.testing.assert_allclose(ag.gpuvec(pooled).to_numpy()[0], ROWS[0] + ROWS[1], rtol=1e-6)
    # The mask of nulls, a byte a row, goes too.
    assert [size for size in transfers["upload"] if size > len(ROWS)] == [ROWS.nbytes]


@pytest.mark.gpu
def test_only_a_large_column_travels_for_a_verb(arrow_library, transfers, monkeypatch):
    halves = [arrow_library.numbered(half) for half in np.split(ROWS, 2)]
    verbs = ag.gpuvec(arrow_library.concat(halves)["embedding"])
    verbs.normalize()
    monkeypatch.setattr(to_device, "_WORTH_A_TRIP_BYTES", ROWS.nbytes)
    verbs.gather([1, 2])
    pd.Series(ag.tensor(ROWS)).gpuvec.normalize()
    with ag.option_context(device="cpu"):
        verbs.normalize()
    assert transfers == {"upload": [], "download": []}
    result = verbs.normalize()
    assert (sum(transfers["upload"]), sum(transfers["download"])) == (ROWS.nbytes, ROWS.nbytes)
    np.testing.assert_allclose(ag.gpuvec(result).to_numpy(), unit(ROWS), rtol=1e-6)


@pytest.mark.gpu
def test_work_that_the_gpu_has_no_room_for_is_done_on_the_host(arrow_library):
    rows = np.tile(ROWS, (8, 1))
    column = ag.gpuvec(arrow_library.series(rows)).to_gpu()
    with ag.option_context(memory_limit=1 << 20):
        result = ag.gpuvec(column).scatter([0], 7)
    rows[0] = 7
    np.testing.assert_array_equal(ag.gpuvec(result).to_numpy(), rows)


@pytest.mark.filterwarnings("ignore:arrowgpu is working on the CPU")
def test_a_large_column_needs_no_gpu(arrow_library, monkeypatch):
    monkeypatch.setattr(to_device, "_WORTH_A_TRIP_BYTES", 1)
    column = arrow_library.series(ROWS)
    with ag.option_context(device="auto"):
        for given in (column, ag.gpuvec(column).to_sparse()):
            result = ag.gpuvec(given).normalize()
            np.testing.assert_allclose(ag.gpuvec(result).to_numpy(), unit(ROWS), rtol=1e-6)


def test_polars_chunks_are_read_where_they_lie():
    pl = pytest.importorskip("polars")
    rows = np.tile(ROWS, (4, 1))
    column = pl.concat([pl.Series("v", half) for half in np.split(rows, 2)], rechunk=False)
    assert adapt(column).vectors(0).in_chunks
    np.testing.assert_allclose(column.gpuvec.normalize().gpuvec.to_numpy(), unit(rows), rtol=1e-6)
    assert_exact(*column.gpuvec.kneighbors(QUERIES), rows, QUERIES, 10)
    assert column.n_chunks() == 2
