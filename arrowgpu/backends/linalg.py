"""What a back end must offer for sums and products down the rows, and for the small systems they give.

Arrays are on the back end's device, and all arithmetic has the accuracy of float64.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.sparse import Sparse


class ShiftedRows(NamedTuple):
    """Stands for the float64 rows `([matrix, targets] - shift) * scales[:, None]`."""

    matrix: Array
    """Of any real type. Each row is contiguous, and they may lie apart."""
    shift: Array
    """One float64 for each column of `matrix` and of `targets`."""
    scales: Array | None = None
    """The root of each row's weight. A row whose scale is 0 counts as zeros, whatever it holds."""
    targets: Array | None = None

    def part(self, rows: slice) -> "ShiftedRows":
        scales, targets = (None if whole is None else whole[rows] for whole in (self.scales, self.targets))
        return ShiftedRows(self.matrix[rows], self.shift, scales, targets)


class LinalgOperations(Protocol):
    PRODUCTS_AT_ONCE: float
    """The multiplications that take about a tenth of a second: the most to do between looks at Ctrl-C."""
    SHIFTED_BYTES: int
    """The size of `written_out` rows that is best to multiply at once."""

    def written_out(self, rows: ShiftedRows) -> Array: ...

    def times(self, factors: np.ndarray, device: str, work_bytes: int) -> Callable[[ShiftedRows], Array]:
        """A function that gives `rows @ factors`, for rows with no scales or targets."""

    def products(self, rows: ShiftedRows, work_bytes: int) -> Array:
        """`rows.T @ rows`, and in one more row `scales @ rows`. The same bits at every call."""

    def sparse_times(self, rows: Sparse, factors: Array) -> Array:
        """`rows @ factors`, for float64 rows. The same bits at every call."""

    def transposed_times(self, rows: Sparse, factors: Array) -> Array:
        """`rows.T @ factors`, likewise."""

    def eigenpairs(self, matrix: Array) -> tuple[np.ndarray, Array]:
        """A symmetric matrix's eigenvalues, on the host and largest first, and its eigenvectors as rows."""

    def solve_definite(self, matrix: Array, right: Array, least_pivot: float) -> Array | None:
        """`inv(matrix) @ right` by Cholesky's method. None if a squared pivot falls below `least_pivot`."""
