"""The CPU's implementation of the back-end protocol."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from arrowgpu.backends.centres import CentreOperations
from arrowgpu.backends.cpu import centres, density, evaluation, grouped, lists, moments, moves, products
from arrowgpu.backends.cpu.hits import place_hits
from arrowgpu.backends.cpu.knn import knn
from arrowgpu.backends.cpu.knn_in_groups import knn_in_groups
from arrowgpu.backends.cpu.postings import postings, sparse_knn
from arrowgpu.backends.cpu.usable import eligible, unusable
from arrowgpu.backends.density import DensityOperations
from arrowgpu.backends.lists import ListOperations
from arrowgpu.backends.moments import MomentOperations
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import aligned_empty
from arrowgpu.vectors.dense import Dense


class CpuBackend:
    device = "cpu"
    centres: CentreOperations = centres
    density: DensityOperations = density
    lists: ListOperations = lists
    moments: MomentOperations = moments
    eligible = staticmethod(eligible)
    knn = staticmethod(knn)
    knn_in_groups = staticmethod(knn_in_groups)
    place_hits = staticmethod(place_hits)
    postings = staticmethod(postings)
    sparse_knn = staticmethod(sparse_knn)
    unusable = staticmethod(unusable)
    new_array = staticmethod(aligned_empty)
    evaluate = staticmethod(evaluation.evaluate)
    reduce_groups = staticmethod(grouped.reduce_groups)
    position_bounds = staticmethod(moves.position_bounds)
    last_writers = staticmethod(moves.last_writers)
    gather_rows = staticmethod(moves.gather_rows)
    gather_elements = staticmethod(moves.gather_elements)
    scatter_elements = staticmethod(moves.scatter_elements)
    pairwise = staticmethod(products.pairwise)
    sparse_matmul = staticmethod(products.sparse_matmul)

    @contextmanager
    def activate(self) -> Iterator[None]:
        try:
            # Overflow and NaN are part of the arithmetic here, and each use accounts for them.
            with np.errstate(all="ignore"):
                yield
        except OutOfMemoryError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"the host is out of memory ({error}); ask for fewer hits") from None

    def scans_as_rows_arrive(self, rows: Dense, queries: int, metric: Metric) -> bool:
        return False

    def copy_bytes_per_row(self, rows: Dense) -> int:
        download = 0 if rows.device == "cpu" else rows.dtype.itemsize * rows.width
        return download + 4 * (rows.width + 2)
