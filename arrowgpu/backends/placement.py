"""Which device does the work, and moving data there."""

import os
from functools import cache
from typing import Any, TypeVar

import numpy as np

from arrowgpu import options
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.tokens import Tokens

Rows = TypeVar("Rows", Dense, Sparse)
AnyRows = TypeVar("AnyRows", Dense, Sparse, Tokens)


def work_device(data_device: str) -> str:
    """Where the options send work on data that lives on `data_device`: "cpu" or "cuda:N"."""
    chosen = options.device()
    if chosen == "cpu":
        return "cpu"
    if chosen == "auto" and data_device == "cpu" and not availability.auto_takes_gpu():
        return "cpu"
    return _gpu(chosen, data_device)


def target_gpu(data_device: str = "cpu") -> str:
    """The GPU that the options name, else the one that holds the data, else CuPy's current one."""
    return _gpu(options.device(), data_device)


def _gpu(chosen: str, data_device: str) -> str:
    if chosen.startswith("cuda:"):
        return availability.require(chosen)
    return availability.require("cuda" if data_device == "cpu" else data_device)


def move_array(array: Array, device: str) -> Array:
    """`array` itself if it is on `device` already, else a C-contiguous copy there."""
    if device_of(array) == device:
        return array
    transfer = _transfer()
    if device == "cpu":
        return transfer.download(array)
    return transfer.upload(array, device) if isinstance(array, np.ndarray) else transfer.across(array, device)


@cache
def _transfer() -> Any:
    availability.require()
    from arrowgpu.backends.cuda.runtime import transfer

    return transfer


if hasattr(os, "register_at_fork"):
    # So that a forked child which touches a device column is told why it cannot.
    os.register_at_fork(after_in_child=_transfer.cache_clear)


def lies_on(rows: Dense | Sparse | Tokens, device: str) -> bool:
    """Whether a back end on `device` can read `rows` as they are."""
    return rows.device == device and not (isinstance(rows, Dense) and rows.in_chunks)


def move(rows: AnyRows, device: str) -> AnyRows:
    """`rows` itself if it is on `device` already, else a column of its own there. Chunks are joined."""
    if lies_on(rows, device):
        return rows
    if isinstance(rows, Sparse | Tokens):
        return rows.map_arrays(lambda array: move_array(array, device))
    if rows.device == device:
        return rows.copy()
    values = (
        _transfer().upload_joined(rows.runs(), device) if rows.in_chunks else move_array(rows.values, device)
    )
    valid = rows.valid
    return Dense(values, None if valid is None else valid.copy())


def resident(rows: AnyRows, device: str) -> AnyRows:
    """`rows` on `device`, for reading only. The copy is made once, and views share it."""
    found = already_on(rows, device)
    return rows.derived(("on", device), device, lambda: move(rows, device)) if found is None else found


def already_on(rows: AnyRows, device: str) -> AnyRows | None:
    """What `resident` gives, if that takes no copy."""
    if lies_on(rows, device):
        return rows
    whole, part = rows.whole()
    moved = whole.already_derived(("on", device))
    return rows.already_derived(("on", device)) if moved is None else moved[part]
