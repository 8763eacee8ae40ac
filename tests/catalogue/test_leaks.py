"""Many mixed calls, on columns that last and columns that do not, leave no memory behind."""

import gc
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from tests.catalogue.calls import CALLS, DISTINCT, NEED_A_GPU, NEED_DENSE_ROWS, OTHER_WAYS, VERBS
from tests.catalogue.inputs import Inputs

# Each with its share of the calls. Those that wait for the GPU are slow while others use it.
QUICK = {
    **dict.fromkeys(("frame.eval", "series.normalize", "series.matmul", "series.astype"), 0.2),
    **dict.fromkeys(("series.kneighbors", "series.gather", "series.norm", "series.dot"), 0.04),
    **dict.fromkeys(("frame.search", "series.pairwise", "series.row_max", "Index.search"), 0.01),
}


class Mix:
    """A round makes each of `names` once on new columns, then `repeats` quick calls on an old one."""

    def __init__(self, names, device, repeats):
        self._names, self._device, self._repeats = names, device, repeats
        lasting = Inputs(device=device, count=400)
        self._quick = [CALLS[name](lasting) for name in QUICK]
        self._order = np.random.default_rng(0)

    def round(self):
        for kind in ("tensor", "sparse"):
            fresh = Inputs(kind=kind, device=self._device, count=400)
            for name in self._names:
                if kind == "tensor" or (name in VERBS and name not in NEED_DENSE_ROWS):
                    CALLS[name](fresh)()
            for prepare in OTHER_WAYS.values() if kind == "tensor" else ():
                prepare(fresh)()
        for at in self._order.choice(len(QUICK), self._repeats, p=list(QUICK.values())):
            self._quick[at]()
        # A column keeps the working memory of its latest search, so each round ends alike.
        for call in self._quick:
            call()


@pytest.mark.gpu
def test_ten_thousand_calls_leak_no_device_memory():
    import cupy

    pool, used = cupy.cuda.MemoryPool(), []
    with cupy.cuda.using_allocator(pool.malloc):
        mix = Mix([name for name in DISTINCT if not name.endswith(".plot")], "cuda:0", repeats=3400)
        for _ in range(3):
            mix.round()
            gc.collect()
            used.append(pool.used_bytes())
    assert 0 < max(used[1:]) <= used[0]


def test_many_calls_leak_no_host_memory():
    slow = "plot", "dbscan", "build_index"
    names = [name for name in DISTINCT if name in VERBS.keys() - NEED_A_GPU and not name.endswith(slow)]
    mix = Mix(names, "cpu", repeats=150)
    mix.round()
    arrays, objects = [], []
    tracemalloc.start()
    try:
        for _ in range(2):
            mix.round()
            gc.collect()
            objects.append(tracemalloc.get_traced_memory()[0])
            arrays.append(_numpy_bytes() + pa.total_allocated_bytes())
    finally:
        tracemalloc.stop()
    assert arrays[1] <= arrays[0]
    # Python's and pandas' own bounded caches are still filling, by up to 30 kB a round.
    assert objects[1] - objects[0] < 100_000


def _numpy_bytes():
    traces = tracemalloc.take_snapshot().traces
    return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)
