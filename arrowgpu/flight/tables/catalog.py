"""The named tables of one server. A change is prepared aside, written to the disk, and only then shown."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.index import Index
from arrowgpu.errors import InvalidValueError, about, collecting_warnings
from arrowgpu.flight.protocol import limits
from arrowgpu.flight.protocol.errors import LimitError, UnknownTableError, log
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.protocol.messages import batches_of
from arrowgpu.flight.tables import keys, memory, merging
from arrowgpu.flight.tables.loading import loaded
from arrowgpu.flight.tables.pauses import PauseWatcher
from arrowgpu.flight.tables.put import Arrived, gather
from arrowgpu.flight.tables.segment import Segment
from arrowgpu.flight.tables.store import Store
from arrowgpu.flight.tables.table import Table
from arrowgpu.flight.tables.validation import have_same_types
from arrowgpu.frames.columns import vector_column

_WORTH_GIVING_BACK, _RECLAIMED_WORTH_GIVING_BACK = 256 << 20, 64 << 20
_RETRY_SECONDS = 10
_NO_ROWS = np.empty(0, np.int64)


class Catalog:
    def __init__(self, device: str, bounds: Limits, store: Store | None) -> None:
        self.device, self.limits, self._store = device, bounds, store
        self._tables: dict[str, Table] = {}
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._finding_a_turn = threading.Lock()
        self._put_off: dict[str, float] = {}
        self._unsettled: Counter[str] = Counter()
        """The rows changed since a table was last compacted in a pause."""
        self._pauses = PauseWatcher(self._settle)
        if store is not None:
            self._load(store)

    def __getitem__(self, name: str) -> Table:
        try:
            return self._tables[name]
        except KeyError:
            names = sorted(self.tables())
            close = get_close_matches(name, names[:100], n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the tables are {names[:10]}"
            raise UnknownTableError(f"there is no table {name!r}; {hint}") from None

    def close(self) -> None:
        self._pauses.close()

    def tables(self) -> dict[str, Table]:
        return self._tables.copy()

    def size_check(self, name: str, appending: bool) -> Callable[[int], None]:
        """Refuses a put of so many bytes, if the tables as they are now leave no room for it."""
        tables = self.tables()
        own = tables.pop(name, None)
        if own is None and len(tables) >= limits.TABLES:
            raise LimitError(f"this server has {limits.TABLES:,} tables, which is the limit; drop one")
        kept = own.nbytes if appending and own is not None else 0
        others = sum(table.nbytes for table in tables.values())
        return lambda nbytes: self.limits.check_table(kept + nbytes, others)

    def put(
        self,
        name: str,
        batches: Iterable[pa.RecordBatch],
        mode: str = "replace",
        expected_rows: int = 0,
        key: Sequence[str] = (),
    ) -> int:
        """The rows that the table has afterwards. Nothing changes unless `batches` run to their end."""
        schema = None if mode == "replace" else self._schema_of(name)
        # Until its keys are known, an upsert may replace every row.
        check_size = self.size_check(name, mode == "append")
        check_size(expected_rows * limits.LEAST_ROW_BYTES)
        arrived = gather(batches, schema, self.device, self.limits, check_size, expected_rows)
        with self._turn(name):
            if mode != "replace" and name in self._tables:
                self._add(name, arrived, key)
                freed = arrived.rows.nbytes
            else:
                _checked_key(arrived.rows, key)
                freed = self._tables[name].nbytes if name in self._tables else 0
                self._replace(name, arrived)
            del arrived
            self._after_change(name)
            rows = self._tables[name].live_rows
        if freed >= _WORTH_GIVING_BACK:
            memory.give_back(self.device)
        return rows

    def delete(self, name: str, where: Any) -> int:
        with self._turn(name):
            removed = self[name].matching(where)
            if len(removed):
                self._change(name, self[name].less(removed), removed, [])
            self._after_change(name)
        return len(removed)

    def drop(self, name: str) -> None:
        with self._turn(name):
            self[name]
            if self._store is not None:
                self._store.drop(name)
            del self._tables[name]
            self._put_off.pop(name, None)
            del self._unsettled[name]
        self._give_back(_WORTH_GIVING_BACK)

    def set_index(self, name: str, on: str | None, build: Callable[[Table, int], Index] | None) -> None:
        """Searches go on meanwhile; changes to this table wait. With no `build`, the index is dropped."""
        with self._turn(name):
            table = self[name]
            at = vector_column(table, on)
            if build is None and at not in table.indexes:
                raise InvalidValueError(f"{table.describe(at)} has no index; build_index makes one")
            indexes = {other: index for other, index in table.indexes.items() if other != at}
            freed, table = 0 if table.is_compact else table.nbytes, table.with_indexes(indexes)
            if build is not None:
                with collecting_warnings():
                    table = merging.compacted(table)
                table = table.with_indexes({**table.indexes, at: build(table, at)})
            if self._store is not None and build is not None and self._store.has_removed(name):
                table = self._rewritten(name, table)
            elif self._store is not None:
                self._store.set_index(name, table.data.schema.names[at], table.indexes.get(at))
            self._tables[name] = table
        self._give_back(freed)

    def _replace(self, name: str, arrived: Arrived) -> None:
        rows, batches = arrived
        self.size_check(name, appending=False)(rows.nbytes)
        if self._store is not None:
            # The table's codes may be wider than those of the batches.
            batches = batches if batches[0].schema.equals(rows.data.schema) else batches_of(rows.data)
            self._store.replace(name, batches, rows.nbytes, {})
            rows = rows.numbered_from(0)
        self._tables[name] = Table([rows], self.limits)
        del self._unsettled[name]

    def _add(self, name: str, arrived: Arrived, key: Sequence[str]) -> None:
        """Append the rows, and remove those that have their `key`, if there is one."""
        table = self._tables[name]
        if not have_same_types(arrived.rows.data.schema, table.data.schema):
            # The table was made or replaced while the rows were arriving, or they give a column its type.
            check_size = self.size_check(name, appending=False)
            arrived = gather(arrived.batches, table.data.schema, self.device, self.limits, check_size)
        rows, key_at = arrived.rows, _checked_key(arrived.rows, key)
        if not len(rows):
            return
        removed = table.with_keys_of(rows, key_at) if key_at else _NO_ROWS
        table = table.less(removed)
        self.size_check(name, appending=False)(table.nbytes + rows.nbytes)
        if have_same_types(rows.data.schema, table.data.schema):
            rows = rows if self._store is None else rows.numbered_from(self._store.rows(name))
            self._change(name, table.followed_by(rows), removed, arrived.batches)
        else:
            self._retype(name, table, arrived)

    def _change(self, name: str, table: Table, removed: np.ndarray, added: list[pa.RecordBatch]) -> None:
        """`table` is the present one without the rows at `removed`, and with those `added`."""
        if self._store is not None:
            if self._store.takes(name, table.data.schema, *(batch.schema for batch in added[:1])):
                self._store.change(name, table.places_in_file(removed), added)
            else:
                table = self._rewritten(name, merging.compacted(table))
        self._tables[name] = table
        self._unsettled[name] += max(len(removed), sum(map(len, added)))

    def _retype(self, name: str, table: Table, arrived: Arrived) -> None:
        """An append that brings the first values of a column of nulls writes the table anew."""
        if table.indexes:
            raise InvalidValueError(
                "these rows give a type to a column that has held only nulls, which rewrites the table; "
                "call drop_index first, and build_index afterwards"
            )
        batches, check_size = [*batches_of(table.selected()), *arrived.batches], self.size_check(name, False)
        self._replace(name, gather(batches, arrived.rows.data.schema, self.device, self.limits, check_size))

    def _rewritten(self, name: str, table: Table) -> Table:
        """A compact `table`, once it is the whole of a new file."""
        assert self._store is not None
        indexes = {table.data.schema.names[at]: index for at, index in table.indexes.items()}
        # Chunks without rows are not written, and may be alone in knowing the order of some categories.
        self._store.replace(name, batches_of(table.data.unify_dictionaries()), table.nbytes, indexes)
        return Table([table.segments[0].numbered_from(0)], self.limits, table.indexes)

    def _after_change(self, name: str) -> None:
        self._give_back(self._reclaim(name))
        if self._is_worth_settling(name):
            self._pauses.note(name)

    def _reclaim(self, name: str) -> int:
        """Merge segments and rewrite the file, where that is due. About how many bytes this frees."""
        table, store, freed = self._tables[name], self._store, 0
        is_put_off = time.monotonic() < self._put_off.get(name, 0)
        with self._compacting(name):
            if not is_put_off and store is not None and store.is_wasteful(name, table.nbytes):
                freed = sum(segment.nbytes for segment in table.segments)
                self._tables[name] = table = merging.compacted(table)
                self._tables[name] = self._rewritten(name, table)
            elif (start := merging.first_due(table, int(is_put_off))) is not None:
                freed = sum(segment.nbytes for segment in table.segments[start:])
                self._tables[name] = merging.merged(table, start)
        return freed

    def _is_worth_settling(self, name: str) -> bool:
        """Whether enough rows have changed to pay for one more copy of the table."""
        table = self._tables.get(name)
        if table is None or table.is_compact:
            return False
        return self._unsettled[name] >= table.live_rows * merging.SHARE

    def _settle(self, name: str) -> None:
        """After many changes, leave the table as quick to search as a fresh one."""
        with self._turn(name), self._compacting(name):
            if self._is_worth_settling(name):
                del self._unsettled[name]
                self._tables[name] = merging.compacted(self._tables[name])
                self._give_back(self._tables[name].nbytes)

    @contextmanager
    def _compacting(self, name: str) -> Iterator[None]:
        """The changes that led to it stand already, so a failure only puts off the largest merges."""
        try:
            with collecting_warnings():
                yield
        except Exception as error:
            is_expected = isinstance(error, MemoryError | OSError)
            log.error(
                "table %r could not be compacted, and will be later: %s",
                name,
                error,
                exc_info=not is_expected,
            )
            self._put_off[name] = time.monotonic() + _RETRY_SECONDS

    def _give_back(self, freed: int) -> None:
        if freed >= _RECLAIMED_WORTH_GIVING_BACK:
            for device in {self.device, "cpu"}:
                memory.give_back(device)

    def _schema_of(self, name: str) -> pa.Schema | None:
        table = self._tables.get(name)
        return None if table is None else table.data.schema

    def _turn(self, name: str) -> threading.Lock:
        with self._finding_a_turn:
            return self._turns.setdefault(name, threading.Lock())

    def _load(self, store: Store) -> None:
        for stored in store.tables():
            # Whoever searches will hear of unusable rows.
            with about(f"table {stored.name!r}"), collecting_warnings():
                check_size = self.size_check(stored.name, appending=False)
                table = loaded(stored, store.indexes(stored.name), self.device, self.limits, check_size)
            self._tables[stored.name] = table
        store.tidy()
        self._give_back(sum(map(self._reclaim, self.tables())))


def _checked_key(rows: Segment, names: Sequence[str]) -> tuple[int, ...]:
    """The positions of an upsert's key columns, once each of `rows` is seen to have a key of its own."""
    key = keys.key_columns(rows, rows.data.schema, names)
    if key:
        keys.check_keys(rows, key, rows.finder(key))
    return key
