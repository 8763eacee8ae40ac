"""Moving each partition's vectors between the host and its worker's GPU."""

from collections.abc import Callable, Hashable
from typing import Any

from arrowgpu.accessor.verbs import to_device
from arrowgpu.dask import metadata
from arrowgpu.dask.partitions import typed_rows
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.columns import no_vector_column, selected_columns
from arrowgpu.frames.convert import to_pandas
from arrowgpu.frames.libraries import adapt


def to_gpu(data: Any, on: Any = None) -> Any:
    meta, dtypes = adapt(data._meta), _dtypes(data, on)
    if not dtypes:
        raise no_vector_column(meta)
    return data if meta.library == "cudf" else _moved(data, "to_gpu", _to_gpu, dtypes, _typed(meta, dtypes))


def to_cpu(data: Any, on: Any = None) -> Any:
    meta = adapt(data._meta)
    if meta.library == "pandas":
        stated = {} if on is None else dict.fromkeys(_names(data, on))
        return _moved(data, "to_cpu", _to_cpu, stated, data._meta)
    _names(data, on)
    # A pandas frame can hold none of cuDF's columns, so all of them move.
    dtypes = _dtypes(data, None)
    return _moved(data, "to_cpu", _from_cudf, dtypes, _from_cudf(data._meta, dtypes=dtypes))


def _typed(frame: Adapter, dtypes: dict[Hashable, Any]) -> Any:
    named = ((at, name) for at, name in enumerate(frame.names()) if name in dtypes)
    return frame.replace({at: typed_rows(frame, at, dtypes[name]) for at, name in named})


def _names(data: Any, on: Any) -> list[Hashable]:
    meta = adapt(data._meta)
    if meta.is_series:
        return [metadata.vector_name(data, None)]
    if on is None:
        return metadata.vector_names(data)
    return [metadata.vector_name(data, meta.names()[at]) for at in selected_columns(meta, on, "on")]


def _dtypes(data: Any, on: Any) -> dict[Hashable, Any]:
    return {name: metadata.dtype_of(data, name) for name in _names(data, on)}


def _moved(
    data: Any, label: str, function: Callable[..., Any], dtypes: dict[Hashable, Any], meta: Any
) -> Any:
    task = TaskFunction(function, dtypes=dtypes)
    return data.map_partitions(task, meta=meta, enforce_metadata=False, token=f"gpuvec-{label}")


def _to_gpu(partition: Any, *, dtypes: dict[Hashable, Any]) -> Any:
    return to_device.to_gpu(adapt(_typed(adapt(partition), dtypes)), list(dtypes))


def _to_cpu(partition: Any, *, dtypes: dict[Hashable, Any]) -> Any:
    return to_device.to_cpu(adapt(partition), list(dtypes) or None)


def _from_cudf(partition: Any, *, dtypes: dict[Hashable, Any]) -> Any:
    frame = adapt(partition)
    named = {at: dtypes[name] for at, name in enumerate(frame.names()) if name in dtypes}
    columns = {at: as_array(typed_rows(frame, at, dtype)) for at, dtype in named.items()}
    vectors = {at: column.to_device("cpu")._vectors for at, column in columns.items()}
    return adapt(to_pandas(frame.without(named))).replace(vectors)
