"""Triples on an Arrow table, and as an expression by which a file reader can skip rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError, UnknownColumnError
from arrowgpu.filters.conditions import condition_for
from arrowgpu.filters.masks import REFUSALS, column_mask
from arrowgpu.filters.triples import COMPARISONS, ORDERINGS, Alternatives, Triple, combined


def table_mask(table: pa.Table | pa.RecordBatch, alternatives: Alternatives, argument: str) -> np.ndarray:
    def passes(triple: Triple) -> np.ndarray:
        column = table.column(_position(table.schema, triple.column, argument))
        try:
            return column_mask(column, triple)
        except REFUSALS as error:
            raise triple.refusal(f"{argument}: column {triple.column!r}", str(column.type), error) from error

    return combined(alternatives, passes)


def pushdown(schema: pa.Schema, alternatives: Alternatives, argument: str) -> pc.Expression:
    """True for every row that passes, and perhaps for others: `table_mask` still decides."""

    def may_pass(triple: Triple) -> pc.Expression:
        kind = schema.field(_position(schema, triple.column, argument)).type
        if not _has_statistics(kind):
            return pc.scalar(True)
        try:
            op, values = condition_for(kind, triple)
            if op == "not in" or not values:
                return pc.scalar(op == "not in")
            least, most = (_scalar(value, kind) for value in (min(values), max(values)))
        except REFUSALS as error:
            raise triple.refusal(f"{argument}: column {triple.column!r}", str(kind), error) from error
        field = pc.field(triple.column)
        if op in ORDERINGS:
            return COMPARISONS[op](field, least)
        within = (field >= least) & (field <= most)
        # Arrow's sets tell the two zeros apart, and a file's statistics may not.
        if len(values) == 1 or pa.types.is_floating(kind):
            return within
        return within & field.isin(pa.array([_scalar(value, kind) for value in values], kind))

    return combined(alternatives, may_pass)


def _has_statistics(kind: pa.DataType) -> bool:
    """Whether Arrow compares the type as triples do. It ignores the order of categories."""
    types = pa.types
    is_number = types.is_integer(kind) or types.is_decimal128(kind) or kind in (pa.float32(), pa.float64())
    is_moment = types.is_timestamp(kind) or types.is_date32(kind)
    return is_number or is_moment or kind in (pa.string(), pa.large_string(), pa.bool_())


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    return pa.scalar(bool(value) if pa.types.is_boolean(kind) else value, kind)


def _position(schema: pa.Schema, name: Any, argument: str) -> int:
    found = schema.get_all_field_indices(name) if isinstance(name, str) else []
    if not found:
        raise UnknownColumnError(
            f"{argument}: there is no column {name!r}; the columns are {schema.names!r:.400}"
        )
    if len(found) > 1:
        raise InvalidValueError(f"{argument}: {len(found)} columns are called {name!r}; rename all but one")
    return found[0]
