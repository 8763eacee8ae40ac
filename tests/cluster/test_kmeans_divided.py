"""However the rows are divided, into streamed blocks or into shards, k-means gives the same bits."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.cluster.kmeans import Lloyd
from arrowgpu.cluster.kmeans_rows import ClusteredColumn
from arrowgpu.cluster.kmeans_shards import Sharded
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from tests.cluster.kmeans_reference import blobs
from tests.columns import dense, on_host, sparse
from tests.peaks import peak_on

COUNT = 9000
WEIGHTS = np.random.default_rng(0).random(COUNT) * (np.arange(COUNT) % 11 > 0)


@pytest.fixture(scope="module")
def values():
    rows = blobs(COUNT, 32, 30, apart=0.5)
    rows[np.abs(rows) < 0.5] = 0
    rows[4000] *= 1e5
    return rows


def results(model, rows):
    found = model.cluster_centers_, model.labels_, model.predict(rows), model.transform(rows)
    return [on_host(array).tobytes() for array in found], model.inertia_, model.n_iter_


@pytest.mark.parametrize(
    ("column", "parameters", "weights"),
    [
        (dense, {"random_state": 0}, None),
        (sparse, {"random_state": 0, "metric": "cosine"}, WEIGHTS),
        (dense, {"init": np.ones((9, 32)), "tol": 1e-9, "metric": "cosine"}, WEIGHTS),
    ],
    ids=["seeded", "sparse", "refilled"],
)
def test_a_column_larger_than_the_memory_limit(backend, device, values, column, parameters, weights):
    def fitted():
        rows = column(values, device, nulls=[0, 5000])
        return results(ag.KMeans(9, max_iter=4, **parameters).fit(rows, sample_weight=weights), rows)

    whole = fitted()
    with ag.option_context(memory_limit=1 << 20):
        assert fitted() == whole


def test_a_mapped_file_of_many_batches(backend, values, tmp_path):
    table = ag.to_arrow(dense(values, "cpu").to_frame("vector"))
    with pa.ipc.new_file(tmp_path / "rows.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=700)
    model = ag.KMeans(9, max_iter=2, random_state=0)
    whole = results(model.fit(values), values)
    with ag.option_context(memory_limit=1 << 20), pa.memory_map(str(tmp_path / "rows.arrow")) as mapped:
        rows = pa.ipc.open_file(mapped).read_all()
        assert results(model.fit(rows), rows) == whole


def test_a_column_in_blocks_is_not_held(backend, values):
    for limit, held in ((None, True), (1 << 20, False)):
        with ag.option_context(memory_limit=limit):
            column = ClusteredColumn(Dense(values), Metric.EUCLIDEAN, 9)
            assert column.survey().sizes.rows == COUNT
            assert (column._held is not None) == held


def test_running_out_of_memory_means_smaller_blocks(backend, values, monkeypatch):
    """The device refuses any block of more than 22,000 rows."""
    values = np.tile(values, (3, 1))
    expected = results(ag.KMeans(9, max_iter=2, random_state=0).fit(values), values)
    operations, refused = ClusteredColumn(Dense(values), Metric.EUCLIDEAN, 9).backend.kmeans, []
    assignment = operations.assignment

    def within_memory(rows, *arguments):
        if len(rows) > 22_000:
            refused.append(len(rows))
            raise MemoryError
        return assignment(rows, *arguments)

    monkeypatch.setattr(operations, "assignment", within_memory)
    assert results(ag.KMeans(9, max_iter=2, random_state=0).fit(values), values) == expected
    assert refused


@pytest.mark.parametrize("path", ["", "plain"], ids=["as chosen", "with a quantized copy"])
def test_streaming_stays_within_the_memory_limit(backend, path, monkeypatch):
    if path:
        monkeypatch.setenv("ARROWGPU_CUDA_PATH", path)
    rows, limit = dense(blobs(100_000, 128, 50), "cpu"), 24 << 20
    model = ag.KMeans(50, max_iter=2, random_state=0)
    with ag.option_context(memory_limit=limit), peak_on(backend) as peak:
        inertia = model.fit(rows).inertia_
    assert limit / 4 < peak.nbytes <= limit
    assert inertia == model.fit(rows).inertia_


@pytest.mark.parametrize("layout", [Dense, lambda values: Sparse.from_dense(Dense(values))])
def test_shards(backend, values, layout):
    values, edges = values.copy(), [0, 0, 1, 3000, 3001, COUNT]
    values[3000, 0] = np.nan
    rows = layout(values)

    def each(function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        parts = map(slice, edges, edges[1:])
        return pickle.loads(pickle.dumps([function(rows[p], p.start, WEIGHTS[p], *arguments) for p in parts]))

    def fitted(dataset):
        sizes, unusable = dataset.survey()
        lloyd = Lloyd(dataset, sizes)
        centres = lloyd.run(lloyd.seeds("k-means++", 9, np.random.default_rng(0)), 3).centres
        return on_host(centres).tobytes(), dataset.cost(centres), unusable.tolist()

    whole = ClusteredColumn(rows, Metric.COSINE, 9, WEIGHTS)
    assert fitted(Sharded(each, Metric.COSINE, 9, whole.backend.device)) == fitted(whole)
