"""`expand` of each partition, in the types of the whole column."""

from collections.abc import Hashable
from typing import Any

from arrowgpu.accessor.verbs.expand import expanded
from arrowgpu.dask import metadata
from arrowgpu.dask.partitions import typed_rows
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.extensions.tensor_array import TensorDtype
from arrowgpu.frames.columns import no_vector_column, selected_columns
from arrowgpu.frames.libraries import adapt


def expand(data: Any, on: Any) -> Any:
    meta = adapt(data._meta)
    if on is not None:
        names = [metadata.vector_name(data, meta.names()[at]) for at in selected_columns(meta, on, "on")]
    elif not (names := metadata.vector_names(data)):
        raise no_vector_column(meta)
    dtypes = {name: metadata.dtype_of(data, name) for name in names}
    dtypes = {name: own for name, own in dtypes.items() if on is not None or isinstance(own, TensorDtype)}
    with metadata.rehearsal():
        result = _expand(data._meta, dtypes=dtypes)
    task = TaskFunction(_expand, dtypes=dtypes)
    return data.map_partitions(task, meta=result, enforce_metadata=False, token="gpuvec-expand")


def _expand(partition: Any, *, dtypes: dict[Hashable, Any]) -> Any:
    frame = adapt(partition)
    named = ((at, name) for at, name in enumerate(frame.names()) if name in dtypes)
    # Any other partition may hold a null.
    return expanded(
        frame, {at: typed_rows(frame, at, dtypes[name]) for at, name in named}, always_nullable=True
    )
