"""What a back end must offer. The seam is at fused operations, so no distance matrix crosses it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from arrowgpu.backends.groups import Groups
from arrowgpu.backends.postings import Postings, Scope
from arrowgpu.backends.program import Program
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse_csr import Csr

if TYPE_CHECKING:
    from arrowgpu.backends.budget import Budget
    from arrowgpu.backends.density import DensityOperations
    from arrowgpu.backends.ivf import IvfOperations
    from arrowgpu.backends.kmeans import KMeansOperations
    from arrowgpu.backends.linalg import LinalgOperations
    from arrowgpu.backends.maxsim import MaxSimOperations
    from arrowgpu.backends.pairs import PairOperations
    from arrowgpu.backends.umap import UmapOperations
    from arrowgpu.backends.windows import WindowOperations


class Neighbours(NamedTuple):
    """One row a query, nearest first. NaN and -1 fill a row that has too few hits."""

    distances: Array
    positions: Array


class PartialAnswer(NamedTuple):
    found: Neighbours
    left: np.ndarray
    """The queries whose results are not yet written."""
    unusable: np.ndarray
    held_bytes: int
    """Of the copy that gave it, which should stay on the device."""


class Matches(NamedTuple):
    """One item a hit, ordered by query and then by rank."""

    queries: Array
    ranks: Array
    positions: Array
    distances: Array


class Question(NamedTuple):
    """Up to k rows are wanted, nearest first, and none farther than `radius`."""

    k: int
    metric: Metric
    radius: float = np.inf


class Eligible(NamedTuple):
    """The rows that pass a filter and are not null."""

    size: int
    positions: Array | None
    """In any order. None means every row."""
    allowed: Array | None
    """The filter itself."""


class Hidden(NamedTuple):
    """An int32 from 0 for each row and each query. A query has no use for the rows of its own key."""

    rows: Array
    queries: Array


class Allowance(NamedTuple):
    """The memory that one operation may use."""

    work_bytes: int
    keep_copies: bool
    """Whether copies derived from the rows will serve later calls, and so are worth building."""
    may_screen: bool = True
    """False where no room has been left for quantized copies."""


class Reduction(NamedTuple):
    """How the rows of a group become one."""

    how: str
    """One of "sum", "mean", "min" or "max"."""
    total_type: np.dtype
    centres: Array | None = None
    """A float64 row for each group. If given, the squared deviations from it are reduced."""
    initial: Array | None = None
    """A row for each group, of the result's type, that counts as one more member."""
    ordered_as: np.dtype | None = None
    """The rows are totals of pieces of rows of this type, and are added in the order that suits it."""
    weights: Array | None = None
    """A float64 for each member of the groups, by which its row is multiplied."""


class Outline(Protocol):
    """Bounds on where a host column's rows lie."""

    @property
    def unusable(self) -> np.ndarray: ...

    def rows_near(self, queries: Array, limits: Array | None, most: int) -> np.ndarray | None:
        """Ascending positions that include every row within a query's limit. None if they are over `most`.

        With no limits, they are some rows near each query.
        """


class Backend(Protocol):
    device: str

    # Each of these families of operations is a module in both back ends.
    kmeans: "KMeansOperations"
    density: "DensityOperations"
    ivf: "IvfOperations"
    linalg: "LinalgOperations"
    maxsim: "MaxSimOperations"
    pairs: "PairOperations"
    umap: "UmapOperations"
    windows: "WindowOperations"

    def activate(self) -> AbstractContextManager[None]:
        """The context in which to call the other methods and to allocate on this device."""

    def copy_bytes_per_row(self, rows: Dense) -> int:
        """The most that `knn` adds for a row: its transfer, if it lives elsewhere, and quantized copies."""

    def scans_as_rows_arrive(self, rows: Dense, queries: int, metric: Metric) -> bool:
        """Whether `knn` needs no screen to keep up with these rows while they are copied to this device."""

    def eligible(self, rows: Dense, allowed: Array | None) -> Eligible:
        """`rows` and the mask `allowed` are on this device."""

    def knn(
        self,
        rows: Dense,
        queries: Array,
        question: Question,
        eligible: Eligible,
        allowance: Allowance,
        hidden: Hidden | None = None,
    ) -> Neighbours:
        """Each query's k nearest eligible rows by a direct float64 computation; ties go to the earlier row.

        `rows` are on this device, `queries` is a matrix on any, and 1 <= k <= eligible.size.
        Unusable rows never match, and an unusable query has no hits. A GPU's scan passes over the `hidden`
        rows, but any other search may give them.
        """

    def has_resident_copy(self, rows: Dense, metric: Metric, device: str) -> bool:
        """Whether `knn_resident` has kept a copy of these host rows."""

    def knn_resident(
        self, rows: Dense, queries: Array, question: Question, allowed: Array | None, budget: "Budget"
    ) -> PartialAnswer | None:
        """As `knn` for host rows, through a quantized copy that stays on a GPU. None if that cannot serve."""

    def outline(self, rows: Dense, metric: Metric, budget: "Budget") -> Outline | None:
        """For a GPU, from one pass over host rows, and cached. None if they lie in no groups."""

    def gathered(self, rows: Dense, positions: np.ndarray, device: str) -> Array:
        """A matrix on this device of some rows that live anywhere."""

    def knn_share(self, rows: Dense, queries: Array, question: Question, eligible: Eligible) -> float:
        """About what `knn` costs for many queries like these, where a plain scan of every row costs 1."""

    def knn_in_groups(
        self,
        rows: Dense,
        groups: Groups,
        queries: Array,
        query_groups: np.ndarray,
        question: Question,
        allowance: Allowance,
    ) -> Neighbours:
        """As `knn`, among the rows of each query's group, or none for -1. `groups` holds usable rows only."""

    def place_hits(self, source: Neighbours, runs: np.ndarray, out: Matches) -> None:
        """Copy runs of the flattened `source` into `out`, and number their queries and ranks.

        `runs` is a host array of four rows: each run's start, its start in `out`, its length and its query.
        """

    def postings(self, rows: Csr, valid: np.ndarray | None) -> Postings:
        """The posting lists of at most 2**30 rows, which are on this device. `valid` is False at nulls."""

    def sparse_knn(
        self, postings: Postings, queries: Csr, k: int, metric: Metric, scope: Scope, work_bytes: int
    ) -> Neighbours:
        """As `knn`, among the rows in `scope`. Under dot and cosine a row must share a term with the query.

        `queries` are on any device, and there is at least one.
        """

    def unusable(self, rows: Dense, metric: Metric) -> np.ndarray:
        """The ascending positions of rows that are not null but hold NaN or inf, or are zero under cosine."""

    def first_copies(self, rows: Dense) -> Array:
        """An int32 for each row: the position of the first row equal to it, or its own if none or if null.

        Rarely, a row stands for itself although it has an earlier equal. That must cost only time.
        """

    def new_array(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """An unwritten array for a result, from the allocator that is quickest for its size."""

    # In what follows, arrays are on this device and not empty. Results are contiguous and positions int64.
    # The rows that are read are each contiguous, and may lie apart.

    def evaluate(self, program: Program, operands: Sequence[Any], out: Array) -> None:
        """Fill `out`, with no temporary the size of a column. It may be one of the columns itself."""

    def reduce_groups(self, matrix: Array, groups: Groups, reduction: Reduction, out: Array) -> None:
        """Fill a row of `out` for each group, with the same bits at every call.

        An empty group gives 0, or under "min" and "max" the far end of its type.
        """

    def position_bounds(self, positions: Array) -> tuple[int, int]:
        """The lowest and the highest of `positions` and 0."""

    def last_writers(self, positions: Array, count: int) -> Array:
        """For each of `count` rows, where `positions` name it last; -1 if nowhere."""

    def gather_rows(
        self, source: Array, positions: Array, out: Array, otherwise: Array | None = None
    ) -> Array:
        """Fill `out` with the rows at `positions`. Those may be on the host, and are returned as uploaded.

        A position past the end gives the last row; a negative one, that row of `otherwise`, or zeros.
        """

    def gather_elements(self, matrix: Array, entries: Csr) -> None:
        """Fill the values of `entries` from their places in `matrix`, or in its only row."""

    def scatter_elements(self, matrix: Array, entries: Csr, add: bool) -> None:
        """Write or add `entries`, whose indices are distinct within a row, to `matrix`."""

    def pairwise(self, matrix: Array, others: Array, metric: Metric, out: Array) -> None:
        """Fill `out` with the distances to the float64 `others`. Those of unusable rows mean nothing."""

    def sparse_matmul(self, csr: Csr, matrix: Array) -> Array:
        """The dense product. Both hold the same type: float32, float64 or a complex one."""
