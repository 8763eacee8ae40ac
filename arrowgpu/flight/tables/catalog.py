"""The named tables of one server. A change is prepared aside, written to the disk, and only then shown."""

import threading
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from weakref import WeakValueDictionary

import pyarrow as pa

from arrowgpu.accessor.index import Index
from arrowgpu.errors import InvalidValueError, about, collecting_warnings
from arrowgpu.flight.protocol import limits
from arrowgpu.flight.protocol.errors import LimitError, UnknownTableError
from arrowgpu.flight.protocol.limits import Limits
from arrowgpu.flight.protocol.messages import batches_of
from arrowgpu.flight.tables import memory
from arrowgpu.flight.tables.put import Arrived, gather
from arrowgpu.flight.tables.store import Store
from arrowgpu.flight.tables.table import Table
from arrowgpu.flight.tables.validation import have_same_types
from arrowgpu.frames.columns import vector_column

_WORTH_GIVING_BACK = 256 << 20


class Catalog:
    def __init__(self, device: str, bounds: Limits, store: Store | None) -> None:
        self.device, self.limits, self._store = device, bounds, store
        self._tables: dict[str, Table] = {}
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._finding_a_turn = threading.Lock()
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
        self, name: str, batches: Iterable[pa.RecordBatch], appending: bool, expected_rows: int = 0
    ) -> int:
        """The rows that the table has afterwards. Nothing changes unless `batches` run to their end."""
        schema = self._schema_of(name) if appending else None
        check_size = self.size_check(name, appending)
        check_size(expected_rows * limits.LEAST_ROW_BYTES)
        arrived = gather(batches, schema, self.device, self.limits, check_size, expected_rows)
        with self._turn(name):
            self.size_check(name, appending)(arrived.table.nbytes)
            if appending and name in self._tables:
                freed = arrived.table.nbytes
                self._append(name, arrived)
            else:
                freed = self._tables[name].nbytes if name in self._tables else 0
                self._replace(name, arrived)
            rows = len(self._tables[name])
        del arrived
        if freed >= _WORTH_GIVING_BACK:
            memory.give_back(self.device)
        return rows

    def drop(self, name: str) -> None:
        with self._turn(name):
            self[name]
            if self._store is not None:
                self._store.drop(name)
            del self._tables[name]
        for device in {self.device, "cpu"}:
            memory.give_back(device)

    def set_index(self, name: str, on: str | None, build: Callable[[Table, int], Index] | None) -> None:
        """Searches go on meanwhile; puts to this table wait. With no `build`, the index is dropped."""
        with self._turn(name):
            table = self[name]
            at = vector_column(table, on)
            indexes = {other: index for other, index in table.indexes.items() if other != at}
            if build is not None:
                indexes[at] = build(table, at)
            elif at not in table.indexes:
                raise InvalidValueError(f"{table.describe(at)} has no index; build_index makes one")
            if self._store is not None:
                self._store.set_index(name, table.data.schema.names[at], indexes.get(at))
            self._tables[name] = table.with_indexes(indexes)

    def _replace(self, name: str, arrived: Arrived) -> None:
        if self._store is not None:
            self._store.replace(name, arrived.batches, arrived.table.data)
        self._tables[name] = arrived.table

    def _append(self, name: str, arrived: Arrived) -> None:
        table = self._tables[name]
        if not have_same_types(arrived.table.data.schema, table.data.schema):
            # The table was made or replaced while the rows were arriving, or they give a column its type.
            check_size = self.size_check(name, appending=True)
            arrived = gather(arrived.batches, table.data.schema, self.device, self.limits, check_size)
        if len(arrived.table) and not have_same_types(arrived.table.data.schema, table.data.schema):
            self._retype(name, arrived)
        elif len(arrived.table):
            table = table.followed_by(arrived.table)
            if self._store is not None:
                self._store.append(name, arrived.batches, table.data)
            self._tables[name] = table

    def _retype(self, name: str, arrived: Arrived) -> None:
        """An append that brings the first values of a column of nulls writes the table anew."""
        table = self._tables[name]
        if table.indexes:
            raise InvalidValueError(
                "these rows give a type to a column that has held only nulls, which rewrites the table; "
                "call drop_index first, and build_index afterwards"
            )
        batches, check_size = [*batches_of(table.data), *arrived.batches], self.size_check(name, False)
        self._replace(name, gather(batches, arrived.table.data.schema, self.device, self.limits, check_size))

    def _schema_of(self, name: str) -> pa.Schema | None:
        table = self._tables.get(name)
        return None if table is None else table.data.schema

    def _turn(self, name: str) -> threading.Lock:
        with self._finding_a_turn:
            return self._turns.setdefault(name, threading.Lock())

    def _load(self, store: Store) -> None:
        for name, batches, rows in store.tables():
            # Whoever searches will hear of unusable rows.
            with about(f"table {name!r}"), collecting_warnings():
                table = gather(
                    batches, None, self.device, self.limits, self.size_check(name, False), rows
                ).table
                indexes = {}
                for column, index, covered in store.indexes(name):
                    at = vector_column(table, column)
                    indexes[at] = table.caught_up(index, at, covered)
                self._tables[name] = table.with_indexes(indexes)
        store.tidy()
