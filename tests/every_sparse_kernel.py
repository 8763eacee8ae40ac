"""Launches each sparse search kernel on small inputs, for compute-sanitizer:

compute-sanitizer --tool memcheck python -m tests.every_sparse_kernel
"""

import cupy
import numpy as np

import arrowgpu as ag
from arrowgpu.backends.cuda.runtime import launch
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.metrics import Metric
from arrowgpu.search.sparse import SparseSearch
from tests.reference import METRICS
from tests.sparse_reference import assert_exact_sparse, documents

# (rows, width, query terms, k): several parts, several tiles in one part, long queries, lists that spill
# and whose sorting waits for later tiles
JOBS = [(8200, 40, 6, 10), (4100, 40, 6, 300), (300, 400, 900, 3), (8400, 20, 4, 2500)]


def check(rows, queries, k, metric):
    allowed, groups = np.arange(rows.shape[0]) % 7 > 0, np.arange(rows.shape[0]) % 2
    search = SparseSearch(as_sparse(rows), Metric(metric), allowed, groups)
    found = search.run(as_sparse(queries), k, np.inf, np.arange(2)).found
    assert_exact_sparse(found, rows, queries, k, metric, allowed & (groups == np.arange(2)[:, None]))


def main():
    # A pool would hide an overrun inside its blocks.
    cupy.cuda.set_allocator(None)
    ag.set_options(device="cuda")
    for count, width, terms, k in JOBS:
        for metric in METRICS:
            check(documents(count, width, signed=True), documents(2, width, terms, seed=1), k, metric)
    # A query too long for the table of splits.
    with ag.option_context(memory_limit=1 << 20):
        check(documents(50, 20_000), documents(2, 20_000, 100_000, seed=1), 3, "euclidean")
    print(f"launched {launch._kernel.cache_info().currsize} kernels")


if __name__ == "__main__":
    main()
