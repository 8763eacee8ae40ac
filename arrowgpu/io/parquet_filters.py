"""Which row groups of Parquet files a filter needs. It only spares work: the rows read are tested again."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import ArrowGpuError
from arrowgpu.extensions.arrow.lists import is_list, is_number
from arrowgpu.filters.literals import is_text
from arrowgpu.filters.tables import pushdown, table_mask
from arrowgpu.filters.triples import ORDERINGS, Alternatives, Triple, columns_tested
from arrowgpu.io import stored_form
from arrowgpu.io.parquet import ParquetFooter

Trait = tuple[Any, ...]


def decidable_among(schemas: Sequence[pa.Schema], retyped: Collection[str]) -> Callable[[Triple], bool]:
    """Whether a triple's answer in one part depends neither on the others nor on a type yet to be given."""

    @cache
    def is_decidable(name: Any, is_ordering: bool) -> bool:
        if not isinstance(name, str) or name in retyped:
            return False
        kinds = [schema.field(at).type for schema in schemas for at in schema.get_all_field_indices(name)]
        if is_ordering and any(getattr(kind, "ordered", False) for kind in kinds):
            return False
        # 0.1 is not the same number in float32 as in the float64 that parts may be joined in.
        return len({_family(kind) for kind in kinds} - {"null"}) <= 1

    return lambda triple: is_decidable(triple.column, triple.op in ORDERINGS)


def given_keys(alternatives: Alternatives, keys: pa.Table) -> list[Alternatives]:
    """What is left to test in each part, of which `keys` has a row: no alternative, if no row can pass."""
    left: list[Alternatives] = [[] for _ in range(len(keys))]
    for all_of in alternatives:
        on_keys = [triple for triple in all_of if triple.column in keys.column_names]
        others = [triple for triple in all_of if triple.column not in keys.column_names]
        for part in np.flatnonzero(table_mask(keys, [on_keys], "filters")) if on_keys else range(len(keys)):
            left[part].append(others)
    return left


def matching_groups(
    footer: ParquetFooter, alternatives: Alternatives, labels: pd.RangeIndex | None, wanted: Collection[int]
) -> list[int]:
    """The groups in which a row may pass: first by their statistics, then by the tested columns alone."""
    groups = list(range(footer.metadata.num_row_groups)) if alternatives else []
    stored = set(footer.schema.names)
    in_range = set() if labels is None else {labels.name} - stored
    alternatives = _about(alternatives, stored | in_range)
    if not groups or not all(alternatives):
        return groups
    # What cannot be tested here is refused later, in the same words as for any other format.
    with suppress(ArrowGpuError, pa.ArrowException):
        if all(by_statistics := _about(alternatives, stored)):
            groups = footer.groups_that_may_pass(pushdown(footer.schema, by_statistics, "filters"))
    names = set(columns_tested(alternatives))
    tested = [at for at, name in enumerate(footer.schema.names) if name in names]
    if not groups or set(wanted) <= set(tested):
        return groups
    table = footer.read(tested, groups)
    if labels is not None and names & in_range:
        ids = pa.array(labels.take(footer.positions(groups)))
        table = pa.table([*table.columns, ids], [*table.column_names, labels.name])
    with suppress(ArrowGpuError):
        passing = np.flatnonzero(table_mask(table, alternatives, "filters"))
        ends = np.cumsum([footer.metadata.row_group(group).num_rows for group in groups])
        return [groups[at] for at in np.unique(np.searchsorted(ends, passing, side="right"))]
    return groups


def with_witnesses(traits: list[list[set[Trait]]], chosen: list[list[int]]) -> list[list[int]]:
    """`chosen`, and as few more groups as give each column the type that it has in all the rows.

    Whether lists are vectors, and whether integers need a type that holds nulls, depends on the rows.
    """
    seen: set[Trait] = set().union(
        *(traits[part][group] for part, groups in enumerate(chosen) for group in groups)
    )
    kinds = Counter(trait[:2] for trait in seen)
    result = [set(groups) for groups in chosen]
    for part, groups in enumerate(traits):
        for group, own in enumerate(groups):
            # Two widths show that lists are ragged.
            if any(kinds[trait[:2]] < 2 for trait in own - seen):
                kinds.update(trait[:2] for trait in own - seen)
                seen |= own
                result[part].add(group)
    return [sorted(groups) for groups in result]


def traits_of(footer: ParquetFooter, wanted: Collection[int], lacking: Collection[str]) -> list[set[Trait]]:
    """What each group's statistics tell about the types of the columns `wanted`. Those `lacking` are null."""
    is_ours = stored_form.stated_columns(footer.schema) is not None
    telling = [at for at in wanted if _type_depends_on_rows(footer.schema.field(at).type, is_ours)]
    found = []
    for group in range(footer.metadata.num_row_groups):
        own: set[Trait] = {(name, "nulls") for name in lacking}
        for at in telling:
            own.update(_traits(footer, at, group))
        found.append(own if footer.metadata.row_group(group).num_rows else set())
    return found


def _type_depends_on_rows(kind: pa.DataType, is_ours: bool) -> bool:
    if is_list(kind):
        return not pa.types.is_fixed_size_list(kind)
    is_guessed = not is_ours and (is_text(kind) or pa.types.is_struct(kind) or pa.types.is_map(kind))
    return (
        is_guessed or pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_dictionary(kind)
    )


def _traits(footer: ParquetFooter, at: int, group: int) -> Iterator[Trait]:
    field, described = footer.schema.field(at), footer.metadata.row_group(group)
    chunk, rows = described.column(footer.leaves[at][0]), described.num_rows
    statistics = chunk.statistics
    is_counted = statistics is not None and statistics.has_null_count
    nulls = statistics.null_count if is_counted else 0
    if pa.types.is_integer(field.type) or pa.types.is_boolean(field.type):
        if nulls or (field.nullable and not is_counted and footer.read([at], [group])[0].null_count):
            yield field.name, "nulls"
    elif chunk.num_values > nulls:
        yield field.name, "values"
        if is_list(field.type) and is_number(field.type.value_type) and rows > nulls:
            yield field.name, "width", (chunk.num_values - nulls) / (rows - nulls)


def _about(alternatives: Alternatives, names: Collection[Any]) -> Alternatives:
    return [[triple for triple in all_of if triple.column in names] for all_of in alternatives]


def _family(kind: pa.DataType) -> str:
    """Types of one family compare alike."""
    if pa.types.is_dictionary(kind):
        return _family(kind.value_type)
    return "integer" if pa.types.is_integer(kind) else "text" if is_text(kind) else str(kind)
