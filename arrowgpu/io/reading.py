"""`ag.read`: a pandas frame from a file of any known format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.filters.tables import table_mask
from arrowgpu.filters.triples import Alternatives, columns_tested, read_triples
from arrowgpu.io import joining
from arrowgpu.io.column_types import with_stated_types
from arrowgpu.io.columns import frame_of_columns, frame_of_table
from arrowgpu.io.listing import Listing, list_files
from arrowgpu.io.parts import Part, as_table, names_in, open_parts, read_parts
from arrowgpu.io.paths import about_file
from arrowgpu.io.request import Request, check_known
from arrowgpu.vectors.mapped_file import MappedFile


def read(
    path: Any,
    vectors: Sequence[str] | str | None = None,
    dim: int | Mapping[str, int] | None = None,
    index_base: int | Mapping[str, int] | None = None,
    *,
    dtype: Any = None,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    memory_map: bool = False,
    columns: Sequence[str] | str | None = None,
    filters: Any = None,
    filesystem: Any = None,
    column_types: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """A pandas frame from a file, with its vector columns typed. Nothing in it is evaluated or unpickled.

    It reads Parquet (a file or a folder of parts), Arrow IPC, CSV, TSV, JSON Lines, .npy, .npz, .fvecs,
    .fbin, svmlight, and GloVe or word2vec text. A file that is only a matrix gives one column, ``vector``;
    svmlight adds ``label``, and word vectors ``word``.

    Parameters
    ----------
    path : str, path, list or file object
        A file, a folder of Parquet parts, a glob such as ``"parts/*.csv"``, a URI that pyarrow opens, a
        binary file object, or a list of these. Several files become one frame, with columns matched by name.
    vectors : list of str, optional
        Columns that must hold vectors. Others are then typed if they can be, and never refused.
    dim : int or dict, optional
        The width of sparse vectors, where the file does not state it. A dict gives one for each column.
    index_base : {0, 1} or dict, optional
        The first index of sparse vectors. svmlight needs it; pgvector's text is 1-based; the default is 0.
    dtype : optional
        The value type of every vector column. By default that of the file, and float32 for text.
    format : str, optional
        Such as "csv" or "fvecs", where neither the suffix nor the first bytes tell.
    encoding : str, optional
        Of a text file that is not UTF-8, UTF-16 or UTF-32.
    delimiter, header : optional
        A CSV file's delimiter, and whether a line names its columns. Both are found if left out.
    memory_map : bool
        Leave dense vectors in the file, which may then be larger than memory, and read them as they are
        needed. For uncompressed Arrow IPC, .npy and .fbin. The file must not be cut short while it is in use.
    columns : list of str, optional
        The columns to return, in this order. The index comes too. Parquet and Arrow IPC files read no others.
    filters : optional
        A ``(column, op, value)`` triple, a list of them that must all hold, or a list of such lists of which
        one must, as in a search's ``where``. In Parquet, row groups without a match are skipped.
    filesystem : optional
        A file system of pyarrow's or fsspec's, on which `path` lies.
    column_types : dict, optional
        The types of columns that are not vectors, such as ``{"zip": "string"}``: pyarrow types, their names,
        or pandas dtypes.

    Examples
    --------
    >>> import arrowgpu as ag, pathlib
    >>> _ = pathlib.Path("papers.csv").write_text('id,embedding\\n7,"[0.5, 1.5]"\\n8,\\n')
    >>> ag.read("papers.csv").embedding
    0    [0.5, 1.5]
    1          <NA>
    Name: embedding, dtype: tensor[float32, 2]
    >>> ag.read("pap*.csv", columns=["id"], filters=("id", ">", 7))
       id
    0   8
    """
    request = Request.checked(
        vectors, dim, index_base, dtype, encoding, delimiter, header, memory_map, columns, column_types
    )
    alternatives = _read_filters(filters)
    listing = list_files(path, filesystem)
    format = listing.format if format is None else format
    with about_file(listing.title):
        _check_mappable(listing, request)
        mapped = MappedFile(listing.files[0].source.path) if request.memory_map else None
        tested = columns_tested(alternatives or [])
        shown = request.columns
        needed = request if shown is None else replace(request, columns=(*dict.fromkeys([*shown, *tested]),))
        parts = open_parts(listing.files, format, needed, alternatives)
        if shown is not None and not {*request.names(), *tested} <= set(_names_in(parts)):
            # A reader may have left out the columns that were not asked for.
            parts = open_parts(listing.files, format, replace(request, columns=None), alternatives)
        check_known([*request.names(), *tested], _names_in(parts))
        if (ready := _ready_columns(parts)) is not None:
            frame = _from_columns(ready, request, alternatives)
        else:
            frame = _from_parts(parts, request, needed, alternatives)
    if mapped is not None and mapped.is_untouched():
        for _, column in frame.items():
            if isinstance(column.array, TensorArray):
                column.array._vectors.watch(mapped)
    return frame


def _read_filters(filters: Any) -> Alternatives | None:
    if filters is None or (isinstance(filters, list | tuple) and not filters):
        return None
    alternatives = read_triples(filters, "filters")
    if alternatives is None:
        raise InvalidTypeError(
            f"filters must be triples such as ('year', '>=', 2020), or lists of them, not {filters!r:.80}"
        )
    # Files keep every column name as text.
    return [[triple._replace(column=str(triple.column)) for triple in all_of] for all_of in alternatives]


def _check_mappable(listing: Listing, request: Request) -> None:
    if request.memory_map and (len(listing.files) > 1 or not listing.files[0].source.is_local):
        raise InvalidValueError(
            "memory_map=True needs the path of one file on this machine; leave it out, or save the frame "
            "there as .arrow with ag.write"
        )


def _ready_columns(parts: list[Part]) -> dict[str, Any] | None:
    """Those of a lone file whose format says which are vectors. They need no detour through Arrow."""
    content = parts[0].content
    return content if len(parts) == 1 and not parts[0].keys and isinstance(content, dict) else None


def _names_in(parts: list[Part]) -> list[str]:
    ready = _ready_columns(parts)
    return names_in(parts) if ready is None else list(ready)


def _from_columns(
    columns: dict[str, Any], request: Request, alternatives: Alternatives | None
) -> pd.DataFrame:
    count = len(next(iter(columns.values())))
    shown = columns if request.columns is None else {name: columns[name] for name in request.columns}
    frame = (
        frame_of_columns(shown, request.about_only(shown))
        if shown
        else pd.DataFrame(index=pd.RangeIndex(count))
    )
    if alternatives is None:
        return frame
    tested = as_table({name: columns[name] for name in columns_tested(alternatives)})
    passes = table_mask(with_stated_types(tested, request.column_types), alternatives, "filters")
    return _passing(frame, passes, is_labelled=False)


def _from_parts(
    parts: list[Part], request: Request, needed: Request, alternatives: Alternatives | None
) -> pd.DataFrame:
    table, index, count = read_parts(parts, needed)
    passes = (
        None
        if alternatives is None
        else table_mask(_testable(table, index, alternatives), alternatives, "filters")
    )
    if request.columns is not None:
        table = table.select(
            [at for name in request.columns for at in table.schema.get_all_field_indices(name)]
        )
    if table.num_columns:
        # The rows are picked afterwards, so that a filter has no say in which columns are vectors.
        is_text = all(part.is_text for part in parts)
        frame = frame_of_table(
            joining.with_united_categories(table), request.about_only(set(table.column_names)), is_text
        )
    else:
        frame = pd.DataFrame(index=pd.RangeIndex(count))
    if index is not None:
        frame.index = index
    return frame if passes is None else _passing(frame, passes, index is not None)


def _testable(table: pa.Table, index: pd.Index | None, alternatives: Alternatives) -> pa.Table:
    """`table` with the levels of the index that are tested, unless a column has their name."""
    names, columns = table.column_names, table.columns
    for at, name in enumerate(() if index is None else map(str, index.names)):
        if index is not None and name not in names and name in columns_tested(alternatives):
            try:
                columns.append(pa.array(index.get_level_values(at)))
            except (pa.ArrowException, OverflowError) as error:
                raise InvalidTypeError(
                    f"filters: the index {name!r} is of several types ({error}); state one in column_types"
                ) from None
            names.append(name)
    return pa.table(columns, names)


def _passing(frame: pd.DataFrame, passes: np.ndarray, is_labelled: bool) -> pd.DataFrame:
    if not passes.all():
        frame = frame.take(np.flatnonzero(passes))
    if not is_labelled:
        frame.index = pd.RangeIndex(len(frame))
    return frame
