"""A GPU's implementation of the back-end protocol."""

from contextlib import AbstractContextManager

from arrowgpu.backends.centres import CentreOperations
from arrowgpu.backends.cuda import (
    centres,
    density,
    elements,
    evaluation,
    grouped,
    lists,
    moments,
    moves,
    products,
)
from arrowgpu.backends.cuda.codes import LINE_BYTES
from arrowgpu.backends.cuda.hits import place_hits
from arrowgpu.backends.cuda.knn import knn, precisions_for, scans_as_rows_arrive
from arrowgpu.backends.cuda.knn_in_groups import knn_in_groups
from arrowgpu.backends.cuda.memory import allocating_on, new_array
from arrowgpu.backends.cuda.postings import postings, sparse_knn
from arrowgpu.backends.cuda.screen import slabs_for
from arrowgpu.backends.cuda.usable import eligible, unusable
from arrowgpu.backends.density import DensityOperations
from arrowgpu.backends.lists import ListOperations
from arrowgpu.backends.moments import MomentOperations
from arrowgpu.vectors.dense import Dense

# A screen's bias and position for each row, and the measures and sort keys that building it takes.
_BOOKKEEPING_BYTES = 64


class CudaBackend:
    centres: CentreOperations = centres
    density: DensityOperations = density
    lists: ListOperations = lists
    moments: MomentOperations = moments
    eligible = staticmethod(eligible)
    knn = staticmethod(knn)
    scans_as_rows_arrive = staticmethod(scans_as_rows_arrive)
    knn_in_groups = staticmethod(knn_in_groups)
    place_hits = staticmethod(place_hits)
    postings = staticmethod(postings)
    sparse_knn = staticmethod(sparse_knn)
    unusable = staticmethod(unusable)
    new_array = staticmethod(new_array)
    evaluate = staticmethod(evaluation.evaluate)
    reduce_groups = staticmethod(grouped.reduce_groups)
    position_bounds = staticmethod(moves.position_bounds)
    last_writers = staticmethod(moves.last_writers)
    gather_rows = staticmethod(moves.gather_rows)
    gather_elements = staticmethod(elements.gather_elements)
    scatter_elements = staticmethod(elements.scatter_elements)
    pairwise = staticmethod(products.pairwise)
    sparse_matmul = staticmethod(products.sparse_matmul)

    def __init__(self, device: str) -> None:
        self.device = device

    def activate(self) -> AbstractContextManager[None]:
        return allocating_on(self.device)

    def copy_bytes_per_row(self, rows: Dense) -> int:
        in_place = rows.device == self.device and rows.values.flags.c_contiguous
        screens = sum(slabs_for(rows.width, half) for half in precisions_for(rows.width)) * LINE_BYTES
        return (0 if in_place else rows.dtype.itemsize * rows.width) + screens + _BOOKKEEPING_BYTES
