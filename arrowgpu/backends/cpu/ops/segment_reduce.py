"""Reducing groups of rows, a block of their members at a time."""

from itertools import pairwise

import numpy as np

from arrowgpu.backends.groups import Groups
from arrowgpu.backends.protocol import Reduction

_VALUES_AT_ONCE = 1 << 16
_WIDE = 128
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}


def reduce_groups(matrix: np.ndarray, groups: Groups, reduction: Reduction, out: np.ndarray) -> None:
    how, total_type, centres, initial, _, weights = reduction
    combine = _UFUNCS[how]
    offsets = np.arange(groups.count + 1) * groups.longest if groups.offsets is None else groups.offsets
    present = np.flatnonzero(groups.sizes)
    starts, ends = offsets[present], offsets[present + 1]
    out[...] = _of_no_rows(how, total_type) if initial is None else initial
    step = max(1, _VALUES_AT_ONCE // matrix.shape[1])
    unfinished = None
    for start in range(offsets[0], offsets[-1], step):
        stop = min(start + step, offsets[-1])
        touched = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, stop))
        owners, cuts = present[touched], np.maximum(starts[touched] - start, 0)
        members = slice(start, stop) if groups.order is None else groups.order[start:stop]
        terms = matrix[members].astype(total_type)
        if centres is not None:
            terms = np.square(terms - np.repeat(centres[owners], np.diff(cuts, append=len(terms)), axis=0))
        if weights is not None:
            terms *= weights[start:stop, None]
        totals = _of_runs(combine, terms, cuts)
        if unfinished is not None:
            totals[0] = combine(unfinished, totals[0])
        unfinished = totals[-1] if ends[touched][-1] > stop else None
        if initial is not None:
            totals = combine(totals, initial[owners].astype(total_type))
        out[owners] = totals / groups.sizes[owners, None] if how == "mean" else totals


def _of_runs(combine: np.ufunc, terms: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """`reduceat` goes down one dimension at a time, so where rows are wide a call for each run is faster."""
    if len(cuts) > 1 and terms.shape[1] < _WIDE:
        return combine.reduceat(terms, cuts)
    totals = np.empty((len(cuts), terms.shape[1]), terms.dtype)
    for total, (start, stop) in zip(totals, pairwise([*cuts.tolist(), len(terms)]), strict=True):
        combine.reduce(terms[start:stop], dtype=terms.dtype, out=total)
    return totals


def _of_no_rows(how: str, dtype: np.dtype) -> float:
    """What leaves any other value as it is."""
    if how in ("sum", "mean"):
        return 0
    lowest, highest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return highest if how == "min" else lowest
