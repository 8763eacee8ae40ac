"""A column as the kernels read it, and which of its rows take part in a search."""

from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime import transfer
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch, zeroed_scratch
from arrowgpu.backends.cuda.runtime.status_flag import status_flag
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.protocol import Eligible
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

_NONE = np.empty(0, np.int64)


class DeviceRows(NamedTuple):
    matrix: cupy.ndarray
    valid: cupy.ndarray | None


def device_rows(rows: Dense) -> DeviceRows:
    matrix, valid = rows.matrix, rows.valid
    if not matrix.flags.c_contiguous:
        matrix = rows.derived("contiguous", rows.device, lambda: settled(contiguous(rows.matrix)))
    if valid is None:
        return DeviceRows(matrix, None)
    return DeviceRows(matrix, rows.derived("valid", rows.device, lambda: transfer.upload(valid, rows.device)))


def contiguous(matrix: cupy.ndarray) -> cupy.ndarray:
    if matrix.flags.c_contiguous:
        return matrix
    # As integers, since CuPy has no kernels for some value types.
    return cupy.ascontiguousarray(matrix.view(f"u{matrix.itemsize}")).view(matrix.dtype)


def eligible(rows: Dense, allowed: cupy.ndarray | None) -> Eligible:
    if allowed is None and rows.valid is None:
        return Eligible(len(rows), None, None)
    if allowed is None:
        positions = rows.derived("present", rows.device, lambda: _Lister(rows).run(None))
        return Eligible(len(positions), positions, None)
    # The list serves until this thread's next search, on this stream.
    allowed, workspaces, key = (
        contiguous(allowed),
        rows.derived("lister workspace", rows.device, WorkspaceCache),
        WorkspaceCache.key(),
    )
    lister = workspaces.take(key) or _Lister(rows)
    positions = lister.run(allowed)
    workspaces.keep(key, lister, 4 * len(rows))
    return Eligible(len(positions), positions, allowed)


class _Lister:
    def __init__(self, rows: Dense) -> None:
        self._listed, self._size = scratch(len(rows), np.int32), status_flag()
        self._launch = kernel(variant("topk/list_eligible.cu")).bind(
            blocks_for(len(rows), 1024),
            1024,
            allowed=None,
            valid=device_rows(rows).valid,
            progress=zeroed_scratch(1, np.uint64),
            listed=self._listed,
            size=self._size.on_device,
            count=len(rows),
        )

    def run(self, allowed: cupy.ndarray | None) -> cupy.ndarray:
        self._launch(allowed=allowed)
        return self._listed[: self._size.take()]


def usability_is_known(rows: Dense, metric: Metric) -> bool:
    return _always_usable(rows, metric) or rows.already_derived(_key(metric)) is not None


def note_all_usable(rows: Dense, metric: Metric) -> None:
    """Record what a pass over every row found on its way, sparing `unusable` a pass of its own."""
    rows.derived(_key(metric), "cpu", lambda: _NONE)


def unusable(rows: Dense, metric: Metric) -> np.ndarray:
    if _always_usable(rows, metric):
        return _NONE

    def find() -> np.ndarray:
        matrix, valid = device_rows(rows)
        flags = scratch(len(rows), bool)
        kernel(variant("topk/survey.cu", rows.dtype), "find_unusable")(
            blocks_for(len(rows), 8),
            256,
            rows=matrix,
            valid=valid,
            unusable=flags,
            count=len(rows),
            width=rows.width,
            metric=METRIC_CODES[metric],
        )
        return np.flatnonzero(flags.get())

    return rows.derived(_key(metric), "cpu", find)


def _always_usable(rows: Dense, metric: Metric) -> bool:
    return rows.dtype.kind in "iu" and metric is not Metric.COSINE


def _key(metric: Metric) -> tuple[str, bool]:
    return "unusable", metric is Metric.COSINE


def settled(array: cupy.ndarray) -> cupy.ndarray:
    """Another thread, on another stream, may read a cached copy at once."""
    cupy.cuda.get_current_stream().synchronize()
    return array
