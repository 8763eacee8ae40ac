"""A real cluster of two worker processes, on loopback. On a machine with one GPU they share it."""

import os
import signal
import sys
import time
import warnings
from collections import Counter
from itertools import cycle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, futures_of, wait

import arrowgpu as ag
from arrowgpu import options
from arrowgpu.dask.graph import is_persisted
from arrowgpu.dask.task_function import TaskFunction
from tests.accessor.matching import stand_ins
from tests.dask.spreading import PRIVATE, assert_same, spread, with_copies
from tests.libraries import Cudf, Pandas, PandasOnDevice
from tests.reference import assert_exact, normal

ROWS = with_copies(300) + np.float32(30) * (np.arange(300) % 3)[:, None].astype(np.float32)
QUERIES = np.concatenate([ROWS[:3], normal(3, 6, seed=5)])
CUTS = (0, 1, 30, 30, 120, 200)


@pytest.fixture(autouse=True)
def _in_this_thread():
    """In place of the other modules' scheduler."""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        LocalCluster(n_workers=2, local_directory=tmp_path_factory.mktemp("workers"), **PRIVATE) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def first_job(cluster, tmp_path_factory):
    """Whether each worker had imported arrowgpu, and then a job that names none of its functions."""
    folder = tmp_path_factory.mktemp("files")
    for part in range(4):
        every_kind()[part::4].to_parquet(folder / f"{part}.parquet")
    had_imported = cluster.run(lambda: "arrowgpu" in sys.modules)
    types = dd.read_parquet(folder).map_partitions(lambda part: part.dtypes.astype(str), meta=(None, str))
    return list(had_imported.values()), types.compute().tolist()


@pytest.fixture
def client(cluster, first_job):
    cluster.wait_for_workers(2, timeout=120)
    return cluster


@pytest.fixture(
    params=[Pandas, *(pytest.param(kind, marks=pytest.mark.gpu) for kind in (PandasOnDevice, Cudf))]
)
def library(request):
    return request.param()


def every_kind():
    frame = pd.DataFrame({"id": np.arange(300), "dense": ag.tensor(ROWS), "terms": ag.sparse(ROWS.clip(0))})
    frame.iat[7, 1] = frame.iat[8, 2] = None
    return frame


def frame_of(library):
    return library.frame(
        {"id": np.arange(300), "target": ROWS[:, 0] * 2.0, "embedding": ROWS}, nulls=[0, 150]
    )


def persisted(client, frame, cuts=CUTS, workers=None):
    """With partitions on each worker in turn. Left to itself, Dask would place them by the workers' load."""
    lazy, turns = spread(frame, cuts), cycle(workers or client.nthreads())
    futures = [futures_of(part.persist(workers=[next(turns)]))[0] for part in lazy.partitions]
    holders, graph = client.who_has(wait(futures).done).values(), {future.key: future for future in futures}
    # Once placed they are like any others, and are made again elsewhere if their worker dies.
    anywhere = dict.fromkeys(graph)
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.set_restrictions(anywhere))
    data = dd.from_graph(graph, lazy._meta, lazy.divisions, list(graph), "placed")
    assert is_persisted(data)
    assert len({worker for workers in holders for worker in workers}) == 2
    return data


def test_workers_that_have_not_imported_arrowgpu_read_vector_columns(first_job):
    assert first_job == ([False, False], ["int64", "tensor[float32, 6]", "sparse_vector[float32, 6]"] * 4)


def test_a_search_equals_the_single_process_result(client, library):
    frame = frame_of(library)
    data = persisted(client, frame)
    # Few hits come with their rows, and many are merged first.
    for k in (20, 200):
        assert_same(data.gpuvec.search(QUERIES, k).compute(), frame.gpuvec.search(QUERIES, k))
    found = data.gpuvec.kneighbors(QUERIES, 20, metric="cosine", where=data["id"] % 2 == 1)
    assert_exact(*found, ROWS, QUERIES, 20, "cosine", np.arange(300) % 2 == 1)


def test_a_join_equals_the_single_process_result(client, library):
    frame = frame_of(library)
    data, arguments = persisted(client, frame, (0, 1, 120)), {"k": 2, "exclusive": True, "how": "left"}
    assert_same(
        data.gpuvec.join_nearest(data, **arguments).compute(), frame.gpuvec.join_nearest(frame, **arguments)
    )


def test_hybrid_search_and_filtered_joins_equal_the_single_process_result(client):
    frame = every_kind()
    data, queries = persisted(client, frame), {"dense": QUERIES, "terms": QUERIES.clip(0)}
    found, expected = (each.gpuvec.hybrid_search(queries, metrics="cosine") for each in (data, frame))
    assert_same(found.compute(), expected)
    options = {"on": "dense", "how": "anti", "max_distance": 0, "columns": "id"}
    expected = frame.gpuvec.join_nearest(frame, where=("id", "<", 20), **options)
    assert 0 < len(expected) < 280
    for right, where in ((data, ("id", "<", 20)), (data, data["id"] < 20), (frame, frame["id"] < 20)):
        assert_same(data.gpuvec.join_nearest(right, where=where, **options).compute(), expected)


def test_models_match_within_rounding(client, library):
    frame = frame_of(library)
    data = persisted(client, frame)
    assert_same(data.gpuvec.kmeans(3, random_state=0).compute(), frame.gpuvec.kmeans(3, random_state=0))
    assert_same(data.gpuvec.pca(2).compute(), frame.gpuvec.pca(2), 1e-4)
    found, expected = (ag.Ridge().fit(each["embedding"], each["target"]) for each in (data, frame))
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-9)


def test_shards_stay_on_their_workers_and_only_queries_and_hits_move(client, library):
    rows, asking = normal(12_000, 64), normal(40, 64, seed=1)
    busy, idle = client.nthreads()
    # The idle worker holds the queries, and Dask alone would give it shards to search as well.
    data = spread(library.numbered(rows), range(1000, 12_000, 1000)).persist(workers=[busy])
    left = spread(library.numbered(asking), [20]).persist(workers=[idle])
    wait([data, left])
    homes = client.who_has(futures_of(data))
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())

    joined = left.gpuvec.join_nearest(data, k=2).compute()
    data.gpuvec.search(asking, 2).compute()
    ag.PCA(2).fit(data["embedding"])

    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    moved = {key: size for log in logs.values() for transfer in log for key, size in transfer["keys"].items()}
    found = (np.reshape(library.values(joined[name]), (-1, 2)) for name in ("_distance", "id_right"))
    assert_exact(*found, rows, asking, 2)
    assert moved
    assert not moved.keys() & homes.keys()
    assert sum(moved.values()) < rows.nbytes / 12
    assert client.who_has(futures_of(data)) == homes


class CountVisitors(WorkerPlugin):
    """The most partitions' kept rows that the worker has held at once."""

    name, most = "count-visitors", 0

    def setup(self, worker):
        self.worker = worker

    def transition(self, key, start, finish, **_):
        if finish == "memory":
            held = sum(type(value).__name__ == "_Visitor" for value in self.worker.data.values())
            self.most = max(self.most, held)


@pytest.mark.parametrize("is_held", [True, False])
def test_duplicates_are_found_with_no_more_than_two_other_partitions_on_a_worker(client, library, is_held):
    rows = (np.random.default_rng(0).integers(400, size=(300, 1)) * [1, 0]).astype(np.float32)
    frame, cuts = library.numbered(rows), range(25, 300, 25)
    quick, slow = client.nthreads()
    data = persisted(client, frame, cuts, [quick] * 11 + [slow]) if is_held else spread(frame, cuts)
    homes = client.who_has(futures_of(data)) if is_held else {}
    client.register_plugin(CountVisitors())
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    # While the last partition's worker is busy, the other could run ahead and pile up its visitors.
    busy = client.submit(time.sleep, 2, workers=[slow], pure=False)
    with ag.option_context(memory_limit=4 << 20):
        found = data.gpuvec.duplicated(1).compute()
    busy.result()
    most = client.run(lambda dask_worker: dask_worker.plugins["count-visitors"].most)
    client.unregister_worker_plugin(CountVisitors.name)
    assert library.values(found) == (stand_ins(rows, 1, "euclidean") != np.arange(300)).tolist()
    assert 1 <= max(most.values()) <= 2
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    assert not {key for log in logs.values() for transfer in log for key in transfer["keys"]} & homes.keys()


def test_a_warning_reaches_the_client(client):
    rows = ROWS.copy()
    rows[250] = np.inf
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        spread(Pandas().numbered(rows), CUTS).gpuvec.search(QUERIES).compute()
    (warning,) = (warning for warning in caught if warning.category is ag.VectorWarning)
    assert "1 row(s) hold NaN or inf, and never match; the first is row 250" in str(warning.message)


def test_an_error_in_a_partition_keeps_its_type(client):
    frame = pd.DataFrame({"vector": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0]]})
    with pytest.raises(ag.ArrowGpuError, match=r"column 'vector' in one partition.*row 1"):
        spread(frame, [2]).gpuvec.search([0, 0]).compute()


def test_the_clients_options_hold_on_workers_unless_they_are_the_defaults(client):
    def seen():
        return options.device(), options.memory_limit()

    client.run(ag.set_options, memory_limit=5 << 20)
    try:
        with ag.option_context(device="cpu", memory_limit=2 << 20):
            chosen = TaskFunction(seen)
        assert client.submit(chosen).result() == ("cpu", 2 << 20)
        assert client.submit(TaskFunction(seen)).result() == ("cpu", 5 << 20)
    finally:
        client.run(ag.set_options, memory_limit=None)


def test_types_and_nulls_survive_peer_to_peer_shuffles_and_merges(client):
    frame = every_kind()
    data = dd.from_pandas(frame, npartitions=4)
    merged = data[["id", "dense"]].merge(
        data[["id", "terms"]], on="id", shuffle_method="p2p", broadcast=False
    )
    for moved in (data.shuffle("id", shuffle_method="p2p"), merged):
        assert_same(moved.compute().sort_values("id").reset_index(drop=True), frame)


class KillAtScan(WorkerPlugin):
    """The worker process `pid` dies, with no chance to tidy up, as it starts its scan number `count`."""

    name = "kill-at-scan"

    def __init__(self, pid, count):
        self.pid, self.count = pid, count

    def transition(self, key, start, finish, **_):
        if os.getpid() == self.pid and finish == "executing" and "gpuvec-scan" in str(key):
            self.count -= 1
            if not self.count:
                os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("kind", "job"),
    [
        (Pandas, "search"),
        (Pandas, "duplicates"),
        pytest.param(PandasOnDevice, "duplicates", marks=pytest.mark.gpu),
        pytest.param(PandasOnDevice, "kmeans", marks=pytest.mark.gpu),
        pytest.param(Cudf, "search", marks=pytest.mark.gpu),
    ],
)
def test_killing_a_worker_in_the_middle_of_a_job_gives_the_same_answer(client, kind, job):
    frame = frame_of(kind())
    data = persisted(client, frame)
    held = Counter(workers[0] for workers in client.who_has(futures_of(data)).values())
    ((victim, shards),) = held.most_common(1)
    pid = client.run(os.getpid)[victim]
    # Its first shard has been searched; some partitions have been sifted; four passes of k-means are over.
    scans = {"search": 2, "duplicates": 3 * shards, "kmeans": 4 * shards + 1}[job]
    client.register_plugin(KillAtScan(pid, scans))

    def run(rows):
        if job == "duplicates":
            return rows.gpuvec.drop_duplicates(2.5, keep="last")
        return rows.gpuvec.search(QUERIES, 20) if job == "search" else rows.gpuvec.kmeans(5, random_state=0)

    found = run(data).compute()
    # The worker that replaces it must not be half started when the others are called.
    client.wait_for_workers(2, timeout=120)
    client.unregister_worker_plugin(KillAtScan.name)
    assert pid not in client.run(os.getpid).values()
    assert_same(found, run(frame))
