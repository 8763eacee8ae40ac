"""Labels that pandas noted as a range in an Arrow schema, where they take no column.

pandas makes a range of any evenly spaced ids. The note is true only of all the rows in their order, so ids
must become a column before rows are picked or added. An unnamed range is taken for row numbers.
"""

import json
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

UNNAMED = "__index_level_0__"


class NotedRange(NamedTuple):
    name: Hashable
    labels: range


def noted_range(schema: pa.Schema) -> NotedRange | None:
    note = (schema.metadata or {}).get(b"pandas")
    return None if note is None else _range_in(note)


def label_columns(schema: pa.Schema) -> list[str]:
    """The columns that pandas noted as its index. There are none in a damaged note."""
    try:
        return [name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str)]
    except (ValueError, TypeError, KeyError, RecursionError):
        return []


def with_named_range(table: Any) -> Any:
    """A table or a record batch with a named range as its last column, as any other index would be."""
    noted = noted_range(table.schema)
    if noted is None or noted.name is None or len(noted.labels) != len(table):
        return table
    return with_labels(table, noted)


def with_labels(table: Any, noted: NotedRange) -> Any:
    """`noted` has a label for each row of `table`, whose schema notes a range."""
    name, labels = noted
    note, taken = table.schema.pandas_metadata, table.schema.names
    spare = (f"__index_level_{level}__" for level in range(len(taken) + 1))
    field = next(field for field in (*([] if name is None else [str(name)]), *spare) if field not in taken)
    note["index_columns"] = [field]
    note["columns"].append(
        {"name": name, "field_name": field, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    )
    # `arange` would count the labels in floating point.
    values = np.arange(len(labels), dtype=np.int64) * labels.step + labels.start
    metadata = {**table.schema.metadata, b"pandas": json.dumps(note).encode()}
    return table.append_column(field, pa.array(values)).replace_schema_metadata(metadata)


@lru_cache(maxsize=16)
def _range_in(note: bytes) -> NotedRange | None:
    """None for a damaged note too: the columns are worth having without it."""
    try:
        record = json.loads(note)
        (index,) = record["index_columns"]
        labels = range(index["start"], index["stop"], index["step"])
        np.array([labels.start, labels.step, len(labels), *labels[-1:]], np.int64)
        return NotedRange(index["name"], labels) if isinstance(record["columns"], list) else None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
