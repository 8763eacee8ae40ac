"""What is added to Dask once `dask.dataframe` and arrowgpu are both imported, on a client or a worker."""

from importlib import import_module
from typing import Any

import dask.dataframe as dd

from arrowgpu.dask import patches
from arrowgpu.frames.partitioned import HOOK

_EXAMPLES = "dtypes.register_examples"
# Each patch, and what refuses in its place if it fails. Those with None only save time or memory.
_PATCHES = {
    "dtypes.register_rows": "refusals.instead_of_rows",
    "dtypes.register_arrow": "refusals.instead_of_arrow",
    "dtypes.register_tokens": None,
    "dtypes.register_device_columns": None,
    "groupby.register": "refusals.instead_of_groupby",
}


def attach() -> None:
    # Dask cannot hold a vector column without example rows, so its readers must then make none.
    if patches.apply(_EXAMPLES):
        patches.apply("readers.register")
    for patch, instead in _PATCHES.items():
        if not patches.apply(patch) and instead is not None:
            patches.apply(instead)
    for collection, accessor in ((dd.DataFrame, "DaskFrameAccessor"), (dd.Series, "DaskSeriesAccessor")):
        collection.gpuvec = _Attribute(accessor)
        setattr(collection, HOOK, _partitioned)


class _Attribute:
    """Imports the accessor at its first use: a worker that is importing it may be what loads Dask."""

    def __init__(self, accessor: str) -> None:
        self._accessor = accessor

    def __get__(self, data: Any, owner: type | None = None) -> Any:
        accessor = getattr(import_module("arrowgpu.dask.accessor"), self._accessor)
        if data is None:
            return accessor
        patches.require(_EXAMPLES, ".gpuvec", patches.LOCALLY)
        return accessor(data)


def _partitioned(data: Any) -> Any:
    patches.require(_EXAMPLES, "a vector column", patches.LOCALLY)
    return import_module("arrowgpu.dask.column").DaskColumn(data)
