"""Warnings across the wire: where a server puts them in an answer, and how a client raises them."""

import json
from typing import Any

import pyarrow as pa

from arrowgpu.errors import warn
from arrowgpu.flight.protocol.errors import shortened

_IN_JSON, _IN_SCHEMA = "warnings", b"arrowgpu:warnings"


def warnings_as_json(warnings: list[str]) -> dict[str, Any]:
    """What to add to an answer that is a JSON object."""
    return {_IN_JSON: list(map(shortened, dict.fromkeys(warnings)))} if warnings else {}


def heard_in_json(answer: dict[str, Any]) -> dict[str, Any]:
    """`answer` without its warnings, which are raised."""
    for warning in answer.pop(_IN_JSON, ()):
        warn(warning)
    return answer


def with_warnings(table: pa.Table, warnings: list[str]) -> pa.Table:
    """A ticket's answer has only its schema in which to carry them."""
    if not warnings:
        return table
    noted = json.dumps(list(map(shortened, warnings)))
    return table.replace_schema_metadata({**(table.schema.metadata or {}), _IN_SCHEMA: noted})


def heard_in_table(table: pa.Table) -> pa.Table:
    """`table` without its warnings, which are raised."""
    metadata = table.schema.metadata
    if not metadata or _IN_SCHEMA not in metadata:
        return table
    for warning in json.loads(metadata.pop(_IN_SCHEMA)):
        warn(warning)
    return table.replace_schema_metadata(metadata or None)


def unwarned(schema: pa.Schema) -> pa.Schema:
    """A search's answer may be put as a table, and its warnings are not that table's."""
    metadata = schema.metadata or {}
    return schema if metadata.pop(_IN_SCHEMA, None) is None else schema.with_metadata(metadata)
