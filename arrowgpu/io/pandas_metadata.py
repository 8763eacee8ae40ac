"""The record of its index and dtypes that pandas keeps in a schema."""

import json
from typing import Any

KEY = b"pandas"


def as_objects(metadata: dict[bytes, bytes] | None, names: set[str]) -> dict[bytes, bytes]:
    """A schema's `metadata` with the columns `names` recorded as plain objects."""
    others = {key: value for key, value in (metadata or {}).items() if key != KEY}
    record = _record(metadata)
    if record is None:
        return others
    for column in record["columns"]:
        if column.get("field_name", column.get("name")) in names:
            column.update(pandas_type="object", numpy_type="object", metadata=None)
    return {**others, KEY: json.dumps(record).encode()}


def index_names(metadata: dict[bytes, bytes] | None) -> set[str]:
    """The columns that hold the index."""
    record = _record(metadata)
    return set() if record is None else {level for level in record["index_columns"] if isinstance(level, str)}


def _record(metadata: dict[bytes, bytes] | None) -> dict[str, Any] | None:
    """None if there is none, or none that pandas could use: the columns are worth having without it."""
    try:
        record = json.loads((metadata or {})[KEY])
        usable = all(isinstance(column, dict) for column in record["columns"])
        return record if usable and isinstance(record["index_columns"], list) else None
    except (ValueError, KeyError, TypeError):
        return None
