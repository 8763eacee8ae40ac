"""Reading the offsets of a list column in one pass, with one wait."""

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.launch import Launch, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch
from arrowgpu.backends.cuda.runtime.transfer import read_into
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache

_workspaces = WorkspaceCache()


def even_span(offsets: cupy.ndarray) -> tuple[int, int] | None:
    """The first and last of these int32 offsets, or None unless they are evenly spaced."""
    lists, key = len(offsets) - 1, WorkspaceCache.key()
    launch, report = prepared = _workspaces.take(key) or _prepared()
    fill_bytes(report, 0)
    launch(blocks_for(lists, 256), offsets=offsets, lists=lists)
    first, last, uneven = read_into(np.empty(3, np.int32), report).tolist()
    _workspaces.keep(key, prepared, report.nbytes)
    return None if uneven else (first, last)


def _prepared() -> tuple[Launch, cupy.ndarray]:
    report = scratch(3, np.int32)
    return kernel(variant("ops/even_spacing.cu")).bind(0, 256, offsets=None, report=report, lists=0), report
