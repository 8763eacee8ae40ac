"""The most memory that a block of code holds at once."""

import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

_pools = []


@contextmanager
def peak_on(device, pool_limit=0):
    """An object whose `nbytes` is the peak, once the block has ended. A GPU lends `pool_limit` at most."""
    peak = SimpleNamespace(nbytes=0)
    if device == "cpu":
        tracemalloc.start()
        try:
            yield peak
            peak.nbytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return
    import cupy

    pool = cupy.cuda.MemoryPool()
    pool.set_limit(pool_limit)
    # CuPy 14.0 frees a pool's memory with it, even what a cache still holds.
    _pools[:] = [pool, *(old for old in _pools if old.used_bytes())]

    def malloc(size):
        memory = pool.malloc(size)
        peak.nbytes = max(peak.nbytes, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(malloc):
        yield peak
