"""The signatures and docstrings of `.gpuvec`, as mixins."""

from collections.abc import Callable
from functools import partial
from typing import Any

from arrowgpu.accessor.verbs.to_device import on_quickest_device
from arrowgpu.errors import about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import vectors_in
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.results import series_like
from arrowgpu.vectors.kinds import Vectors


class Verbs:
    """What the families of verbs share."""

    __slots__ = ("_data",)

    def __init__(self, data: Any) -> None:
        self._data = data

    def _series_of(
        self, compute: Callable[[Adapter, Vectors], Any], out: Any = None, aligned: bool = True
    ) -> Any:
        """What `compute` makes of this series and its rows, as a series; or `out`, which it has filled."""
        series = adapt(self._data)
        with about(series.describe(0)):
            rows = vectors_in(series, 0)
            work = partial(compute, series, rows)
            if out is not None:
                work()
                return out

            def on_gpu() -> Any:
                # Rows that keep a copy go up whole if they fit, which beats sending blocks both ways at once.
                return compute(series, rows if rows.keeps_copies else rows.apart())

            result = on_quickest_device(series, [rows], work, reads_every_row=aligned, on_gpu=on_gpu)
            return wrap_like(self._data, series_like(series, result, series.names()[0], aligned=aligned))
