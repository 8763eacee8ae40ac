"""The CPU's implementation of the back-end protocol."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from arrowgpu.backends.budget import Budget
from arrowgpu.backends.cpu import density, linalg, maxsim, pairs, umap
from arrowgpu.backends.cpu.ivf import operations as ivf
from arrowgpu.backends.cpu.kmeans import operations as kmeans
from arrowgpu.backends.cpu.knn import layout
from arrowgpu.backends.cpu.knn.in_groups import knn_in_groups
from arrowgpu.backends.cpu.knn.search import knn
from arrowgpu.backends.cpu.ops import evaluation, gather, products, segment_reduce, windows
from arrowgpu.backends.cpu.sparse.search import postings, sparse_knn
from arrowgpu.backends.cpu.topk.eligible import eligible, unusable
from arrowgpu.backends.cpu.topk.repeats import first_copies
from arrowgpu.backends.cpu.topk.results import place_hits
from arrowgpu.backends.density import DensityOperations
from arrowgpu.backends.ivf import IvfOperations
from arrowgpu.backends.kmeans import KMeansOperations
from arrowgpu.backends.linalg import LinalgOperations
from arrowgpu.backends.maxsim import MaxSimOperations
from arrowgpu.backends.pairs import PairOperations
from arrowgpu.backends.placement import move
from arrowgpu.backends.protocol import Eligible, Question
from arrowgpu.backends.umap import UmapOperations
from arrowgpu.backends.windows import WindowOperations
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, aligned_empty
from arrowgpu.vectors.dense import Dense


class CpuBackend:
    device = "cpu"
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
    knn_in_groups = staticmethod(knn_in_groups)
    place_hits = staticmethod(place_hits)
    postings = staticmethod(postings)
    sparse_knn = staticmethod(sparse_knn)
    unusable = staticmethod(unusable)
    first_copies = staticmethod(first_copies)
    new_array = staticmethod(aligned_empty)
    evaluate = staticmethod(evaluation.evaluate)
    reduce_groups = staticmethod(segment_reduce.reduce_groups)
    position_bounds = staticmethod(gather.position_bounds)
    last_writers = staticmethod(gather.last_writers)
    gather_rows = staticmethod(gather.gather_rows)
    gather_elements = staticmethod(gather.gather_elements)
    scatter_elements = staticmethod(gather.scatter_elements)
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

    def has_resident_copy(self, rows: Dense, metric: Metric, device: str) -> bool:
        return False

    def knn_resident(
        self, rows: Dense, queries: Array, question: Question, allowed: Array | None, budget: Budget
    ) -> None:
        return None

    def outline(self, rows: Dense, metric: Metric, budget: Budget) -> None:
        return None

    def gathered(self, rows: Dense, positions: np.ndarray, device: str) -> np.ndarray:
        return move(rows.take(positions), device).matrix

    def knn_share(self, rows: Dense, queries: Array, question: Question, eligible: Eligible) -> float:
        return 1.0

    def scans_as_rows_arrive(self, rows: Dense, queries: int, metric: Metric) -> bool:
        return False

    def copy_bytes_per_row(self, rows: Dense) -> int:
        download = 0 if rows.device == "cpu" else rows.dtype.itemsize * rows.width
        return download + 4 * (rows.width + 2) + layout.BYTES_PER_ROW
