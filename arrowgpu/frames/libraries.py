"""Which adapter serves an object. No library is imported here to find out."""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

from arrowgpu.errors import InvalidTypeError, unsupported_release
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.partitioned import is_partitioned

# (library, class) -> (adapter's module, adapter, whether the class is a series)
_ADAPTERS = {
    ("pandas", "DataFrame"): ("pandas.adapter", "PandasAdapter", False),
    ("pandas", "Series"): ("pandas.adapter", "PandasAdapter", True),
    ("polars", "DataFrame"): ("polars_adapter", "PolarsAdapter", False),
    ("polars", "Series"): ("polars_adapter", "PolarsAdapter", True),
    ("cudf", "DataFrame"): ("cudf.adapter", "CudfAdapter", False),
    ("cudf", "Series"): ("cudf.adapter", "CudfAdapter", True),
    ("pyarrow", "Table"): ("arrow_adapter", "ArrowAdapter", False),
    ("pyarrow", "RecordBatch"): ("arrow_adapter", "ArrowAdapter", False),
    ("pyarrow", "Array"): ("arrow_adapter", "ArrowAdapter", True),
    ("pyarrow", "ChunkedArray"): ("arrow_adapter", "ArrowAdapter", True),
}


def try_adapt(data: Any) -> Adapter | None:
    """The adapter for a frame or a series of a supported library, else None."""
    data = unwrap(data)
    kind: type = type(data)
    found = _adapter_for(kind)
    return None if found is None else found[0](data, found[1])


def adapt(data: Any) -> Adapter:
    adapter = try_adapt(data)
    if adapter is None:
        kind = type(data)
        way_out = "; call .collect() first" if hasattr(kind, "collect") else ""
        if _is_lazy_frame(kind):
            way_out += ", or stay lazy with a verb of one row, such as pl.col(name).gpuvec.normalize()"
        if hasattr(kind, "__dask_graph__"):
            way_out = "; call .compute() first"
        elif hasattr(kind, "__dlpack__") or isinstance(data, list):
            way_out = "; make a series of it with pd.Series(ag.tensor(data))"
        raise InvalidTypeError(
            "expected a frame or a series of pandas, Polars or cuDF, or a pyarrow table or array, "
            f"and found {kind.__module__.partition('.')[0]}.{kind.__name__}{way_out}"
        )
    return adapter


def is_deferred(data: Any) -> bool:
    """Whether `data` is a frame or a series whose rows are yet to be computed."""
    return is_partitioned(data) or _is_lazy_frame(type(data))


def _is_lazy_frame(kind: type) -> bool:
    return hasattr(kind, "collect_schema") and hasattr(kind, "collect")


@lru_cache(maxsize=256)
def _adapter_for(kind: type) -> tuple[Callable[[Any, bool], Adapter], bool] | None:
    for base in kind.__mro__:
        library = base.__module__.partition(".")[0]
        found = _ADAPTERS.get((library, base.__name__))
        if found is not None:
            module, adapter, is_series = found
            try:
                return getattr(import_module(f"arrowgpu.frames.{module}"), adapter), is_series
            except (ImportError, AttributeError) as error:
                raise unsupported_release(
                    library, error, "convert the data with its .to_arrow() or .to_pandas()"
                ) from error
    return None
