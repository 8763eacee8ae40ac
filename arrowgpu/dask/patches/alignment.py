"""Results that Dask pairs with their source partition by partition.

It does so only for its own rowwise and cumulative operations. Anything else it aligns by label, which with
unknown divisions shuffles both sides, and fails or pairs the wrong rows where labels repeat.
"""

from typing import Any

from dask.dataframe.dask_expr._cumulative import CumulativeAggregations

from arrowgpu.dask.patches.expressions import Planned


class Aligned(Planned, CumulativeAggregations):
    """Like a cumulative sum, each partition depends on others. It inherits nothing but that standing."""

    def _lower(self) -> None:
        return None

    def _simplify_up(self, parent: Any, dependents: Any) -> None:
        return None
