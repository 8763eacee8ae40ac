"""Checks on the batches that clients send, and bringing appended ones into their table's types."""

from contextlib import suppress

import pyarrow as pa

from arrowgpu.errors import Advice, InvalidTypeError, InvalidValueError, about, warn
from arrowgpu.extensions.arrow.spark import is_spark_vector
from arrowgpu.extensions.arrow.sparse import is_sparse_layout
from arrowgpu.extensions.text.numbers import is_text
from arrowgpu.flight.protocol import arrow_types, limits
from arrowgpu.flight.protocol.errors import LimitError, first_line
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.frames import arrow_columns, range_labels
from arrowgpu.frames.adapter import Shape, as_array
from arrowgpu.frames.categories import with_wide_codes
from arrowgpu.vectors.kinds import Vectors

_FAMILIES = (
    arrow_columns.is_number,
    is_text,
    lambda kind: kind in (pa.binary(), pa.large_binary()),
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_date,
    pa.types.is_time,
    pa.types.is_duration,
)


class NarrowCodesError(Exception):
    """A batch has more categories than the codes of the table's column `name` can tell apart."""

    def __init__(self, name: str) -> None:
        self.name = name


def check_schema(schema: pa.Schema) -> pa.Schema:
    if not len(schema):
        raise InvalidValueError("expected a batch with one column or more, and found none")
    if len(schema) > limits.COLUMNS:
        raise LimitError(
            f"the batch has {len(schema):,} columns and the limit is {limits.COLUMNS:,}; "
            "join the dimensions into one column with ag.tensor(frame[[...]])"
        )
    try:
        names, _ = schema.names, str(schema.remove_metadata())
        # Results carry pandas' notes, brought up to date.
        pa.schema([], arrow_columns.without_range_index(schema, names))
        arrow_columns.without_range_index(schema, ())
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InvalidValueError(
            "the schema's names are not UTF-8, or its pandas metadata is damaged; send it without metadata"
        ) from None
    if len(set(names)) < len(names):
        repeated = next(name for at, name in enumerate(names) if name in names[:at])
        raise InvalidValueError(f"several columns are called {repeated!r:.60}; rename all but one")
    for field in schema:
        with about(f"column {field.name!r:.60}"):
            arrow_types.check_served(field.type)
    return schema


def size_of(batch: pa.RecordBatch) -> int:
    """The bytes that count against the limits, once every offset and index is seen to be in range."""
    try:
        batch.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise InvalidValueError(
            f"the batch is not valid Arrow data ({first_line(error)}); rebuild it"
        ) from None
    return max(batch.nbytes, len(batch) * limits.LEAST_ROW_BYTES)


def read_vectors(
    column: pa.Array | pa.ChunkedArray, field: pa.Field, bounds: Limits, fallback_shape: Shape | None = None
) -> Vectors:
    """A null list takes no room in Arrow and a whole row here, so the size is checked first."""
    is_sparse = is_sparse_layout(column.type) and not is_spark_vector(column.type)
    if not is_sparse and (column.null_count or pa.null() in arrow_types.within(column.type)):
        chunks = getattr(column, "chunks", [column])
        bounds.check_table(len(column) * max(map(arrow_types.widest_row, chunks), default=0))
    return arrow_columns.read(column, field, fallback_shape)


def widened(schema: pa.Schema, found: pa.Schema) -> pa.Schema:
    """`schema` with `found`'s types where it has none: an object column without a value arrives as nulls."""
    for at, field in enumerate(schema):
        if pa.types.is_null(field.type) and field.name in found.names:
            schema = schema.set(at, found.field(field.name).with_nullable(True))
        elif field.name in found.names and pa.null() in arrow_types.within(field.type):
            # Empty lists, say.
            with suppress(pa.ArrowException):
                both = pa.unify_schemas([pa.schema([field]), pa.schema([found.field(field.name)])])
                schema = schema.set(at, both.field(0))
    return schema


def have_same_types(first: pa.Schema, second: pa.Schema) -> bool:
    """Whether they differ at most in the width of their codes."""
    return first.equals(second) or _with_wide_codes(first).equals(_with_wide_codes(second))


def conformed(batch: pa.RecordBatch, schema: pa.Schema, bounds: Limits) -> pa.RecordBatch:
    """`batch` with the columns of `schema`, in its order and types. No value is changed."""
    if batch.schema.equals(schema):
        return pa.RecordBatch.from_arrays(batch.columns, schema=schema)
    batch = _with_missing_labels(_without_spare_labels(batch, schema), schema)
    if differing := set(batch.schema.names) ^ set(schema.names):
        name = min(differing)
        fault = "has no column" if name in schema.names else "has an extra column"
        raise InvalidValueError(
            f"the batch {fault} {name!r:.60}; an append needs the table's own columns, {schema.names[:20]}. "
            "A pandas index counts as a column unless it is an unnamed range: reset_index(drop=True) "
            "removes it"
        )
    arrays = []
    for field in schema:
        with about(f"column {field.name!r}"):
            arrays.append(_converted(batch.column(field.name), batch.schema.field(field.name), field, bounds))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def other_vectors(own: Vectors, found: Vectors) -> InvalidValueError | InvalidTypeError:
    same_form = (type(own), own.cell_shape) == (type(found), found.cell_shape)
    way_out = f"convert them with .gpuvec.astype({own.dtype.name!r})" if same_form else "use the same model"
    return (InvalidTypeError if same_form else InvalidValueError)(
        f"expected vectors of {as_array(own).dtype.name}, as the table has, and found "
        f"{as_array(found).dtype.name}; {way_out}"
    )


def are_alike(first: Vectors, second: Vectors) -> bool:
    return (type(first), first.cell_shape, first.dtype) == (type(second), second.cell_shape, second.dtype)


def _with_wide_codes(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(with_wide_codes(field.type)) for field in schema])


def _without_spare_labels(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Whole-number labels are let go if the table has none, and has let such labels go before."""
    noted = range_labels.noted_range(schema)
    lost = None if noted is None or noted.name is None else str(noted.name)
    for name in (range_labels.UNNAMED, lost):
        if name in schema.names or name not in batch.schema.names:
            continue
        # Whether pandas keeps a filtered frame's labels as a range depends on the rows that passed.
        if name == range_labels.UNNAMED and pa.types.is_integer(batch.schema.field(name).type):
            batch = batch.drop_columns(name)
        elif name == lost and name in range_labels.label_columns(batch.schema):
            warn(
                Advice(
                    f"the table has lost its index {name!r:.60}, which came as a range, so these labels "
                    "are left out too; put the whole table again with mode='replace' to keep them"
                )
            )
            batch = batch.drop_columns(name)
    return batch


def _with_missing_labels(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Rows without labels may follow a named range, which by now looks like any index of whole numbers."""
    missing = [field for field in schema if field.name not in batch.schema.names]
    if len(missing) != 1 or missing[0].type != pa.int64() or len(batch.schema) != len(schema) - 1:
        return batch
    name = missing[0].name
    if name not in range_labels.label_columns(schema):
        return batch
    warn(
        Advice(
            f"these rows lack the table's index {name!r:.60}, so their labels are null; put rows that have it"
        )
    )
    return batch.append_column(name, pa.nulls(len(batch), pa.int64()))


def _converted(array: pa.Array, field: pa.Field, target: pa.Field, bounds: Limits) -> pa.Array:
    if array.type == target.type:
        return array
    if array.null_count == len(array):
        bounds.check_table(len(array) * arrow_types.widest_row(pa.nulls(1, target.type)))
        return pa.nulls(len(array), target.type)
    if arrow_columns.is_typed(target.type):
        own, rows = (
            arrow_columns.read(pa.nulls(0, target.type), target, None),
            read_vectors(array, field, bounds),
        )
        if not are_alike(own, rows):
            raise other_vectors(own, rows)
        converted = arrow_columns.write(rows)
    else:
        converted, wide = _cast_without_loss(array, field, target.type, bounds), with_wide_codes(target.type)
        if converted is None and wide != target.type and _cast_without_loss(array, field, wide, bounds):
            raise NarrowCodesError(target.name)
    if converted is None or converted.type != target.type:
        raise InvalidTypeError(
            f"the table holds {target.type!s:.100} and the batch {array.type!s:.100}, which does not "
            "convert to it without loss; cast the column, or replace the table"
        )
    return converted


def _cast_without_loss(
    array: pa.Array, field: pa.Field, kind: pa.DataType, bounds: Limits
) -> pa.Array | None:
    if arrow_columns.is_typed(array.type):
        # Its storage is in the order of its cells only if they have one axis.
        rows = read_vectors(array, field, bounds)
        if is_sparse_layout(array.type) or len(rows.cell_shape) > 1 or rows.dtype.kind not in "fiu":
            return None
        array = array.storage
    # Arrow would also drop the fields of a struct that the table's lacks.
    if not _are_related(array.type, kind) or _struct_names(array.type) != _struct_names(kind):
        return None
    try:
        if pa.null() in arrow_types.within(array.type):
            # Nulls can take any type, and Arrow cannot cast them back to check that.
            schemas = [pa.schema({"": own}) for own in (kind, array.type)]
            if pa.unify_schemas(schemas).types == [kind]:
                return array.cast(kind)
        plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if getattr(kind, "ordered", False) and getattr(array.type, "ordered", False):
            converted = array.cast(kind)
        else:
            converted = (plain.dictionary_encode() if pa.types.is_dictionary(kind) else plain).cast(kind)
        back = converted.cast(plain.type)
    except pa.ArrowException:
        return None
    return converted if back.equals(plain) or _leaves(array.type) == _leaves(kind) else None


def _leaves(kind: pa.DataType) -> list[pa.DataType]:
    return [
        part for part in arrow_types.within(kind) if not part.num_fields and not pa.types.is_dictionary(part)
    ]


def _struct_names(kind: pa.DataType) -> list[list[str]]:
    return [part.names for part in arrow_types.within(kind) if pa.types.is_struct(part)]


def _are_related(found: pa.DataType, kind: pa.DataType) -> bool:
    theirs, ours = _family(found), _family(kind)
    return len(theirs) == len(ours) and all(
        one == other or one is None for one, other in zip(theirs, ours, strict=True)
    )


def _family(kind: pa.DataType) -> list[object]:
    """Arrow would cast numbers to text, and back. Within a family, a cast keeps the meaning."""
    return [
        None
        if pa.types.is_null(leaf)
        else next(((test, getattr(leaf, "tz", None) is None) for test in _FAMILIES if test(leaf)), leaf)
        for leaf in _leaves(kind)
    ]
