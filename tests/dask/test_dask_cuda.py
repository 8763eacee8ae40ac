import pytest
from distributed import Client, futures_of, wait

from tests.dask.spreading import PRIVATE, spread, with_copies
from tests.libraries import Pandas
from tests.reference import assert_exact

ROWS = with_copies()


@pytest.mark.gpu
def test_a_worker_counts_device_columns_as_device_memory_and_can_spill_them(tmp_path):
    dask_cuda = pytest.importorskip("dask_cuda")

    def in_device_memory(dask_worker):
        return list(dask_worker.data.device_keys)

    def spill(dask_worker):
        buffer = dask_worker.data.device_buffer
        while len(buffer.fast):
            buffer.fast.evict()
        return list(buffer.slow)

    arguments = {"n_workers": 1, "local_directory": tmp_path, "device_memory_limit": "1GB", **PRIVATE}
    with dask_cuda.LocalCUDACluster(**arguments) as cluster, Client(cluster) as client:
        data = spread(Pandas().numbered(ROWS), [20]).gpuvec.to_gpu().persist()
        wait(data)
        (keys,) = client.run(in_device_memory).values()
        assert set(keys) == {future.key for future in futures_of(data)}
        (spilled,) = client.run(spill).values()
        assert set(keys) <= set(spilled)
        assert_exact(*data.gpuvec.kneighbors(ROWS[:3], 5), ROWS, ROWS[:3], 5)
        assert data.gpuvec.search(ROWS[0]).compute()["embedding"].gpuvec.device == "cuda:0"
