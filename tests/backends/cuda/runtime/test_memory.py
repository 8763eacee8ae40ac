"""Work fits a small card although no allocation fails, as under WSL, where the driver lends host memory."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.budget import Budget
from arrowgpu.vectors import cache
from arrowgpu.vectors.sorting import argsort, sort
from tests.catalogue.test_running_out import refusing
from tests.reference import assert_exact, normal

pytestmark = pytest.mark.gpu
ROOM = 300 << 20


@pytest.fixture
def small_card(stand_in_for, monkeypatch):
    """A T4 with `ROOM` free. Gives the most bytes that have been in use on it."""
    import cupy

    from arrowgpu.backends.cuda.runtime import card

    cache.evict("cuda:0")
    pool, seen = cupy.get_default_memory_pool(), SimpleNamespace(peak=0)
    pool.free_all_blocks()
    before = pool.used_bytes()
    monkeypatch.setitem(card.PROFILES, "t4", card.PROFILES["t4"]._replace(memory_bytes=before + ROOM))
    stand_in_for("t4")

    class Watch(cupy.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, **given):
            seen.peak = max(seen.peak, pool.used_bytes() - before)

    with cupy.cuda.using_allocator(pool.malloc), Watch():
        yield seen


def test_working_memory_is_planned_from_what_is_free(small_card):
    assert Budget.on("cuda:0").work_bytes == 128 << 20


@pytest.mark.parametrize("count", [200_000, 500_000, 900_000], ids=["fits", "fits alone", "too large"])
def test_search_and_models_stay_within_the_card(small_card, count):
    rows, queries = normal(count, 128), normal(6000, 128, 1)
    column = pd.Series(ag.tensor(rows))
    found = column.gpuvec.kneighbors(queries, k=5)
    assert_exact(found.distances[:2], found.positions[:2], rows, queries[:2], 5)
    assert ag.KMeans(8, max_iter=2, random_state=0).fit(column).labels_.shape == (count,)
    np.testing.assert_allclose(ag.PCA(2).fit(column).mean_, rows.mean(axis=0, dtype=np.float64), atol=1e-12)
    assert ROOM // 8 < small_card.peak <= ROOM


def test_a_column_that_cannot_fit_is_refused(small_card):
    with pytest.raises(MemoryError, match="are free") as raised:
        pd.Series(ag.tensor(np.zeros((700_000, 128), np.float32))).gpuvec.to_gpu()
    assert isinstance(raised.value, ag.ArrowGpuError)


@pytest.mark.parametrize("count", [1, 50, 5000, 3_000_000])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64, np.float64])
def test_a_sort_is_right_or_fails_whichever_allocation_does(count, dtype):
    import cupy

    keys = np.random.default_rng(0).integers(0, 250, count).astype(dtype)
    for function, expected in ((sort, np.sort(keys)), (argsort, keys.argsort(kind="stable"))):
        for refused in range(6):
            here, found = cupy.asarray(keys), None
            with suppress(MemoryError), refusing(refused.__eq__) as made:
                found = function(here)
            assert (found is None) == (refused < made.count)
            assert found is None or (found.get() == expected).all()
