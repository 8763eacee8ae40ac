"""Triples on a Dask frame, whose metadata may lack the categories and whose objects may have become text."""

import re
from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Any

import pandas as pd
from dask import is_dask_collection
from dask.dataframe.utils import UNKNOWN_CATEGORIES

from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.dask.partitions import dtypes_of
from arrowgpu.errors import InvalidTypeError
from arrowgpu.filters.triples import Alternatives, read_triples
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.vectors.arrays import Array

_AS_TEXT = (
    "Dask turns a column of objects, such as lists, dates or decimals, into text; to keep them, set Dask's "
    "'dataframe.convert-string' to False before making the frame, or give the column a pd.ArrowDtype"
)
_BRACKETED = re.compile(r"[\[({].*[\])}]|set\(\)", re.DOTALL)
# How Python prints a list, a tuple, a set or an array of text, or of objects such as dates, at any depth.
# JSON has no single quotes.
_PRINTED_LIST = (
    r"""[\[({]([\[\](){},\s]|None|nan|<NA>)*"""
    r"""(b?'|"[^"]*'|(np\.\w+|datetime\.\w+|array|list|Decimal|Timestamp|Timedelta|UUID)\()"""
)


def checked_triples(sample: Adapter, where: Any) -> Alternatives:
    """Read, and tried on a sample of the frame. What that cannot tell, the partitions will."""
    _refuse_lazy_values(where)
    alternatives = read_triples(where)
    if alternatives is None:
        raise InvalidTypeError(
            "where on a Dask frame must be a Dask series of booleans or (column, op, value) triples, and "
            f"found {type(where).__name__} {where!r:.60}; compare one of the frame's columns with something"
        )
    for triple in chain.from_iterable(alternatives):
        dtype = dtypes_of(sample)[column_named(sample, triple.column, "where")]
        if _lacks_categories(dtype):
            continue
        try:
            allowed_rows(sample, triple)
        except InvalidTypeError as error:
            if isinstance(dtype, pd.StringDtype):
                raise InvalidTypeError(f"{error}. {_AS_TEXT}") from error
            raise
    return alternatives


def allowed_in_shard(shard: Adapter, alternatives: Alternatives | None, mask: Any) -> Array | None:
    for triple in chain.from_iterable(alternatives or ()):
        refuse_printed_lists(shard, triple.column, "where", triple.literals)
    return allowed_rows(shard, alternatives if mask is None else mask)


def _refuse_lazy_values(where: Any) -> None:
    if is_dask_collection(where):
        raise InvalidTypeError("where: a triple's value must be local; compute it, or give a Dask mask")
    for part in where if isinstance(where, list | tuple) else ():
        _refuse_lazy_values(part)


def _lacks_categories(dtype: Any) -> bool:
    categories = getattr(dtype, "categories", None)
    return categories is not None and len(categories) == 1 and categories[0] == UNKNOWN_CATEGORIES


def refuse_printed_lists(
    shard: Adapter, name: Hashable, argument: str, literals: Iterable[Any] | None = None
) -> None:
    """As text, "['private', 'hr']" is not in ["private"], and the row would pass."""
    at = column_named(shard, name, argument)
    if shard.library != "pandas" or not isinstance(dtypes_of(shard)[at], pd.StringDtype):
        return
    column = shard.data if shard.is_series else shard.data.iloc[:, at]
    first = column.iloc[:1].dropna()
    first = first if len(first) else column.dropna()
    if not len(first) or not _BRACKETED.fullmatch(first.iloc[0]):
        return
    means_text = literals is not None and all(_BRACKETED.fullmatch(str(value)) for value in literals)
    if not means_text and column.str.match(_PRINTED_LIST).any():
        raise InvalidTypeError(
            f"{argument}: {shard.describe(at)} holds lists as text, such as {first.iloc[0]!r:.60}. {_AS_TEXT}"
        )
