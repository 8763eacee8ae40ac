"""Which rows belong to which group, in the form in which back ends reduce them."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np

from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.sorting import argsort
from arrowgpu.vectors.sparse_csr import INT32_MAX


class Groups:
    """Group g holds the rows `order[offsets[g]:offsets[g + 1]]`. The arrays lie on the current device.

    With no `order`, rows are grouped as they lie. With no `offsets`, each group has `longest` members.
    """

    def __init__(self, count: int, longest: int, order: Array | None, offsets: Array | None) -> None:
        self.count, self.longest, self.order, self.offsets = count, longest, order, offsets
        self.plans: dict[Hashable, Any] = {}
        """What a back end has worked out about these groups, for its next reduction over them."""

    @classmethod
    def of_offsets(cls, offsets: Array, order: Array | None = None) -> Self:
        offsets = offsets.astype(np.int64, copy=False)
        longest = int((offsets[1:] - offsets[:-1]).max()) if len(offsets) > 1 else 0
        return cls(len(offsets) - 1, longest, order, offsets)

    @classmethod
    def of_codes(cls, codes: Array, count: int) -> Self:
        """From each row's group, or -1 for none. Members stay in row order."""
        xp = namespace(codes)
        if not len(codes):
            return cls(count, 0, None, None)
        # Narrow keys sort faster.
        codes = codes.astype(np.int16 if count < 2**15 else np.int32 if count <= INT32_MAX else np.int64)
        order = argsort(codes)
        offsets = xp.searchsorted(codes[order], xp.arange(count + 1, dtype=codes.dtype))
        return cls.of_offsets(offsets, order.astype(np.int32) if len(order) <= INT32_MAX else order)

    @cached_property
    def host_offsets(self) -> np.ndarray:
        return to_host(self.offsets)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many members each group has, on the host."""
        if self.offsets is None:
            return np.full(self.count, self.longest)
        return np.diff(self.host_offsets)
