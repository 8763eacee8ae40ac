"""What is added to Dask once `dask.dataframe` and arrowgpu are both imported, on a client or a worker."""

from importlib import import_module
from typing import Any

import dask.dataframe as dd

from arrowgpu.dask import dtypes
from arrowgpu.dask.patches import groupby, readers
from arrowgpu.frames.partitioned import HOOK


def attach(name: str) -> None:
    dtypes.register()
    groupby.register()
    readers.register()
    for collection, accessor in ((dd.DataFrame, "DaskFrameAccessor"), (dd.Series, "DaskSeriesAccessor")):
        setattr(collection, name, _Attribute(accessor))
        setattr(collection, HOOK, _partitioned)


class _Attribute:
    """Imports the accessor at its first use: a worker that is importing it may be what loads Dask."""

    def __init__(self, accessor: str) -> None:
        self._accessor = accessor

    def __get__(self, data: Any, owner: type | None = None) -> Any:
        accessor = getattr(import_module("arrowgpu.dask.accessor"), self._accessor)
        return accessor if data is None else accessor(data)


def _partitioned(data: Any) -> Any:
    return import_module("arrowgpu.dask.column").DaskColumn(data)
