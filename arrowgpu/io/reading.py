"""`ag.read`: a pandas frame from a file of any known format."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.filters.tables import table_mask
from arrowgpu.filters.triples import columns_tested, read_triples
from arrowgpu.frames.convert import to_arrow
from arrowgpu.io.columns import frame_of_columns, frame_of_table
from arrowgpu.io.formats import format_of
from arrowgpu.io.paths import about_file
from arrowgpu.io.request import Request
from arrowgpu.io.source import source_at, source_behind


def read(
    path: str | os.PathLike[str],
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
    .fbin and svmlight. A file that is only a matrix gives one column, ``vector``; svmlight adds ``label``.

    Parameters
    ----------
    path : str or path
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

    Examples
    --------
    >>> import arrowgpu as ag, pathlib
    >>> _ = pathlib.Path("papers.csv").write_text('id,embedding\\n7,"[0.5, 1.5]"\\n8,\\n')
    >>> ag.read("papers.csv").embedding
    0    [0.5, 1.5]
    1          <NA>
    Name: embedding, dtype: tensor[float32, 2]
    """
    request = Request.checked(
        vectors, dim, index_base, dtype, encoding, delimiter, header, memory_map, columns, column_types
    )
    alternatives = None if filters is None else read_triples(filters, "filters")
    if filters is not None and alternatives is None:
        raise InvalidTypeError(f"filters must be (column, op, value) triples, not {filters!r:.80}")
    shown = request.columns
    if shown is not None:
        request = replace(request, columns=(*shown, *columns_tested(alternatives or [])))
    source = source_behind(path) if hasattr(path, "read") else source_at(path, filesystem)
    with about_file(source.path):
        kind = format_of(source, format, request)
        if memory_map and not kind.can_map:
            raise InvalidValueError(
                "memory_map=True needs Arrow IPC, .npy or .fbin, whose values lie in the file as they "
                "would in memory; leave it out, or save the frame as .arrow with ag.write"
            )
        content = kind.read(source, request)
        if isinstance(content, pa.Table):
            frame = frame_of_table(content, request, kind.is_text)
        else:
            frame = frame_of_columns(content, request)
        if alternatives is not None:
            table = content if isinstance(content, pa.Table) else to_arrow(frame)
            frame = frame[table_mask(table, alternatives, "filters")]
        return frame if shown is None else frame[list(shown)]
