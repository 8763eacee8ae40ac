"""Warnings across the wire: where a server puts them in an answer, and how a client raises them."""

import json
from typing import Any

import pyarrow as pa

from arrowgpu.errors import Advice, warn
from arrowgpu.flight.protocol.errors import shortened

# For each kind of message, its key in a JSON answer and in a schema's metadata.
_KEYS = {str: ("warnings", b"arrowgpu:warnings"), Advice: ("advice", b"arrowgpu:advice")}


def warnings_as_json(warnings: list[str]) -> dict[str, Any]:
    """What to add to an answer that is a JSON object."""
    answer: dict[str, list[str]] = {}
    for message in dict.fromkeys(warnings):
        answer.setdefault(_KEYS[type(message)][0], []).append(shortened(message))
    return answer


def heard_in_json(answer: dict[str, Any]) -> dict[str, Any]:
    """`answer` without its warnings, which are raised."""
    for kind, (key, _) in _KEYS.items():
        for message in answer.pop(key, ()):
            warn(kind(message))
    return answer


def with_warnings(table: pa.Table, warnings: list[str]) -> pa.Table:
    """A ticket's answer has only its schema in which to carry them."""
    if not warnings:
        return table
    answer = warnings_as_json(warnings)
    noted = {in_schema: json.dumps(answer[key]) for key, in_schema in _KEYS.values() if key in answer}
    return table.replace_schema_metadata({**(table.schema.metadata or {}), **noted})


def heard_in_table(table: pa.Table) -> pa.Table:
    """`table` without its warnings, which are raised."""
    metadata = table.schema.metadata or {}
    answer = {key: json.loads(metadata.pop(noted)) for key, noted in _KEYS.values() if noted in metadata}
    if not answer:
        return table
    heard_in_json(answer)
    return table.replace_schema_metadata(metadata or None)


def unwarned(schema: pa.Schema) -> pa.Schema:
    """A search's answer may be put as a table, and its warnings are not that table's."""
    metadata = schema.metadata or {}
    dropped = [metadata.pop(noted) for _, noted in _KEYS.values() if noted in metadata]
    return schema.with_metadata(metadata) if dropped else schema
