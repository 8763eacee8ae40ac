"""A GPU's implementation of the back-end protocol."""

from contextlib import AbstractContextManager

from arrowgpu.backends.cuda.density import operations as density
from arrowgpu.backends.cuda.ivf import operations as ivf
from arrowgpu.backends.cuda.kmeans import operations as kmeans
from arrowgpu.backends.cuda.knn.in_groups import knn_in_groups
from arrowgpu.backends.cuda.knn.search import knn, knn_share, scans_as_rows_arrive
from arrowgpu.backends.cuda.linalg import operations as linalg
from arrowgpu.backends.cuda.maxsim import operations as maxsim
from arrowgpu.backends.cuda.ops import evaluation, products, segment_reduce, windows
from arrowgpu.backends.cuda.ops.gather_elements import gather_elements, scatter_elements
from arrowgpu.backends.cuda.ops.gather_rows import gather_rows, last_writers, position_bounds
from arrowgpu.backends.cuda.pairs import operations as pairs
from arrowgpu.backends.cuda.resident.outline import outline
from arrowgpu.backends.cuda.resident.search import has_resident_copy, knn_resident
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES
from arrowgpu.backends.cuda.runtime.memory import allocating_on, new_array
from arrowgpu.backends.cuda.runtime.transfer import gathered
from arrowgpu.backends.cuda.scan.quantize import precisions_for, slabs_for
from arrowgpu.backends.cuda.sparse.search import postings, sparse_knn
from arrowgpu.backends.cuda.topk.eligible import eligible, unusable
from arrowgpu.backends.cuda.topk.repeats import first_copies
from arrowgpu.backends.cuda.topk.results import place_hits
from arrowgpu.backends.cuda.umap import operations as umap
from arrowgpu.backends.density import DensityOperations
from arrowgpu.backends.ivf import IvfOperations
from arrowgpu.backends.kmeans import KMeansOperations
from arrowgpu.backends.linalg import LinalgOperations
from arrowgpu.backends.maxsim import MaxSimOperations
from arrowgpu.backends.pairs import PairOperations
from arrowgpu.backends.umap import UmapOperations
from arrowgpu.backends.windows import WindowOperations
from arrowgpu.vectors.dense import Dense

# A quantized copy's bias and position for each row, and the measures and sort keys that building it takes.
_BOOKKEEPING_BYTES = 64


class CudaBackend:
    kmeans: KMeansOperations = kmeans
    density: DensityOperations = density
    ivf: IvfOperations = ivf
    linalg: LinalgOperations = linalg
    maxsim: MaxSimOperations = maxsim
    pairs: PairOperations = pairs
    umap: UmapOperations = umap
    windows: WindowOperations = windows
    eligible = staticmethod(eligible)
    knn = staticmethod(knn)
    has_resident_copy = staticmethod(has_resident_copy)
    knn_resident = staticmethod(knn_resident)
    outline = staticmethod(outline)
    gathered = staticmethod(gathered)
    knn_share = staticmethod(knn_share)
    scans_as_rows_arrive = staticmethod(scans_as_rows_arrive)
    knn_in_groups = staticmethod(knn_in_groups)
    place_hits = staticmethod(place_hits)
    postings = staticmethod(postings)
    sparse_knn = staticmethod(sparse_knn)
    unusable = staticmethod(unusable)
    first_copies = staticmethod(first_copies)
    new_array = staticmethod(new_array)
    evaluate = staticmethod(evaluation.evaluate)
    reduce_groups = staticmethod(segment_reduce.reduce_groups)
    position_bounds = staticmethod(position_bounds)
    last_writers = staticmethod(last_writers)
    gather_rows = staticmethod(gather_rows)
    gather_elements = staticmethod(gather_elements)
    scatter_elements = staticmethod(scatter_elements)
    pairwise = staticmethod(products.pairwise)
    sparse_matmul = staticmethod(products.sparse_matmul)

    def __init__(self, device: str) -> None:
        self.device = device

    def activate(self) -> AbstractContextManager[None]:
        return allocating_on(self.device)

    def copy_bytes_per_row(self, rows: Dense) -> int:
        in_place = rows.device == self.device and rows.values.flags.c_contiguous
        copies = sum(slabs_for(rows.width, half) for half in precisions_for(rows.width)) * SEGMENT_BYTES
        return (0 if in_place else rows.dtype.itemsize * rows.width) + copies + _BOOKKEEPING_BYTES
