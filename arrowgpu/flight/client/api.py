"""`ag.connect`: the client of `arrowgpu serve`."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from typing import Any, Self

import pyarrow as pa

from arrowgpu.accessor.arguments.conditions import check_in_step, excluded_columns
from arrowgpu.accessor.arguments.queries import Queries
from arrowgpu.accessor.verbs.hybrid import check_counts, read_fusion
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.flight.client import outgoing
from arrowgpu.flight.client.connection import Connection
from arrowgpu.flight.protocol import commands, filters, limits, messages
from arrowgpu.flight.protocol.messages import Unit
from arrowgpu.flight.protocol.values import write_values
from arrowgpu.frames.libraries import adapt
from arrowgpu.metrics import DEFAULT_METRIC, is_unstated


def connect(
    uri: str,
    token: str | None = None,
    *,
    tls_cert: str | bytes | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> "Client":
    """A client of the server that ``arrowgpu serve`` started. It connects at its first call.

    Threads may share it. Close it, or use it in a ``with`` block.

    Parameters
    ----------
    uri : str
        As the server printed it: ``grpc://HOST:PORT``, or ``grpc+tls://HOST:PORT``.
    token : str, optional
        The content of the server's ``--token-file``.
    tls_cert : path or PEM text, optional
        A certificate to trust in place of the system's: the server's own, or its private authority's.
    timeout : float, optional
        The seconds that any one call may take. Streams are exempt.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> words = pd.DataFrame({"word": ["east", "north"], "vector": ag.tensor([[1.0, 0.0], [0.0, 1.0]])})
    >>> with ag.connect(address) as client:
    ...     rows = client.put("words", words)
    ...     client.search("words", [0, 2], k=1, columns=["word"]).to_pylist()
    [{'word': 'north', '_distance': 1.0}]
    """
    return Client(Connection(uri, token, tls_cert, timeout))


class Client:
    """What `connect` returns. Rows come back as Arrow tables, which `ag.to_pandas` converts."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def put(
        self, name: str, frame: Any, mode: str = "replace", *, key: str | Sequence[str] | None = None
    ) -> int:
        """Send a table, and give the rows that it has afterwards. A put that fails changes nothing.

        Parameters
        ----------
        name : str
        frame
            A frame of any supported library, or an iterable of them, which is sent as it is read.
        mode : {"replace", "append", "upsert"}
            Each makes the table if need be. An upsert removes the rows whose keys it brings, and appends its
            own. Indexes follow an append or an upsert, and are dropped by a replace.
        key : str or list of str, optional
            For an upsert, the columns that identify a row. A null key is refused, as is one that comes twice.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> client.put("points", pa.table({"id": [7], "vector": [[0.0, 0.0]]}))
        1
        >>> client.put("points", pa.table({"id": [8], "vector": [[3.0, 4.0]]}), mode="append")
        2
        >>> client.put("points", pa.table({"id": [7], "vector": [[1.0, 1.0]]}), mode="upsert", key="id")
        2
        """
        units, sizes = outgoing.units_of(frame), {}
        first = next(units, None)
        if first is None and isinstance(frame, pa.RecordBatchReader):
            first = outgoing.unit_of(messages.empty_batch(frame.schema))
        if first is None:
            raise InvalidValueError("expected one frame or more, to tell the table's columns, and found none")
        if outgoing.is_frame(frame):
            # They let the server set room aside, or refuse, before any row is sent.
            sizes = {"rows": sum(map(len, first)), "nbytes": sum(map(messages.own_bytes, first))}
        command = commands.encode("put", table=name, mode=mode, key=_listed(key), **sizes)
        return self._connection.put(command, first, units)["rows"]

    def delete(self, name: str, where: Any) -> int:
        """Remove the rows that pass `where`, which takes triples as in `search`, and give their number.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("points", pa.table({"id": [7, 8], "vector": [[0.0, 0.0], [3.0, 4.0]]}))
        >>> client.delete("points", [("id", "in", [7, 9])])
        1
        """
        return self._connection.act("delete", table=name, where=filters.to_json(where))["removed"]

    def get(self, name: str, *, columns: str | Sequence[str] | None = None, where: Any = None) -> pa.Table:
        """A table's rows, or those that pass `where`, in the order in which they were last written.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("points", pa.table({"id": [7], "vector": [[3.0, 4.0]]}))
        >>> client.get("points").to_pylist()
        [{'id': 7, 'vector': [3.0, 4.0]}]
        """
        fields = {"table": name, "columns": _listed(columns), "where": filters.to_json(where)}
        return self._connection.get(commands.encode("get", **fields, fragments=True))

    def tables(self) -> list[str]:
        """The tables' names, sorted.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.connect(address).tables()
        []
        """
        return self._connection.act("tables")["tables"]

    def describe(self, name: str) -> dict[str, Any]:
        """A table's ``rows``, ``nbytes`` and ``vectors``: each vector column's form, and its index.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("points", pa.table({"vector": [[3.0, 4.0]]}))
        >>> client.describe("points")["vectors"]
        {'vector': {'kind': 'tensor', 'dtype': 'float64', 'shape': [2], 'index': None}}
        """
        return self._connection.act("describe", table=name)

    def drop(self, name: str) -> None:
        """Remove a table, with its indexes. Searches that have begun on it finish.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("points", pa.table({"vector": [[3.0, 4.0]]}))
        >>> client.drop("points")
        >>> client.tables()
        []
        """
        self._connection.act("drop", table=name)

    def build_index(
        self,
        name: str,
        kind: str = "ivf",
        *,
        on: str | None = None,
        metric: str = "euclidean",
        recall: float | None = None,
        n_lists: int | None = None,
        bits: int | None = None,
        graph_degree: int | None = None,
        random_state: int | None = None,
        originals: str | None = None,
    ) -> None:
        """Index a vector column. From then on, searches and joins under the same metric use the index.

        A column has one index at a time. `recall` tunes it, as `Index.tune` does; the other arguments are
        those of ``df.gpuvec.build_index``.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("points", pa.table({"vector": [[0.0, 1.0], [3.0, 4.0]]}))
        >>> client.build_index("points", "flat", metric="cosine")
        >>> client.describe("points")["vectors"]["vector"]["index"]
        {'kind': 'flat', 'metric': 'cosine', 'effort': 1}
        """
        sizes = {"n_lists": n_lists, "bits": bits, "graph_degree": graph_degree}
        rest = {"recall": recall, "random_state": random_state, "originals": originals}
        self._connection.act("build_index", table=name, kind=kind, on=on, metric=metric, **sizes, **rest)

    def drop_index(self, name: str, *, on: str | None = None) -> None:
        """Remove a column's index, so that its searches are exact again.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("points", pa.table({"vector": [[3.0, 4.0]]}))
        >>> client.build_index("points", "flat")
        >>> client.drop_index("points")
        """
        self._connection.act("drop_index", table=name, on=on)

    def search(
        self,
        name: str,
        query: Any,
        k: int | None = None,
        *,
        on: str | None = None,
        metric: str = DEFAULT_METRIC,
        where: Any = None,
        max_distance: float | None = None,
        columns: str | Sequence[str] | None = None,
        exact: bool = False,
        effort: int | None = None,
        exclude: Mapping[str, Any] | None = None,
        distinct: str | Sequence[str] | None = None,
        per_group: int = 1,
        min_distance: float | None = None,
        diversity: float | None = None,
        candidates: int | None = None,
    ) -> pa.Table:
        """The rows nearest to a query or a batch of them, as ``df.gpuvec.search`` gives them.

        `where` takes ``(column, op, value)`` triples only. If the column has an index under this `metric`,
        it is used, with its default `effort` or this one, unless `exact` is true. `exclude` takes up to
        100,000 values of a column for each query.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("points", pa.table({"year": [2019, 2024], "vector": [[0.0, 0.0], [3.0, 4.0]]}))
        >>> client.search("points", [[0, 0]], where=[("year", ">", 2020)], columns=["year"]).to_pylist()
        [{'year': 2024, '_query': 0, '_rank': 0, '_distance': 5.0}]
        """
        fields = _finding(name, k, where, columns, distinct, per_group, exact)
        fields |= {"on": on, "metric": _stated(metric), "effort": effort}
        fields |= {"max_distance": max_distance, "min_distance": min_distance}
        fields |= {"diversity": diversity, "candidates": candidates}
        command = commands.encode("search", **fields, fragments=True)
        fits_a_ticket = exclude is None and not outgoing.is_maxsim(metric)
        single: Any = outgoing.flat_values(query) if fits_a_ticket else None
        if single is None or len(command) + len(single) >= limits.COMMAND_BYTES:
            queries = outgoing.queries_for(query, lambda: self.describe(name)["vectors"], on, metric)
            single = None
            if fits_a_ticket and not queries.is_batch:
                single = outgoing.single(queries.rows, limits.COMMAND_BYTES - len(command))
        if isinstance(single, bytes):
            return self._connection.get(b"%s\0%s" % (command, single))
        if single is not None:
            return self._connection.get(commands.encode("search", **fields, fragments=True, query=single))
        check_in_step(exclude, queries.is_batch, query)
        return self._ask("search", fields, {"query": queries}, exclude)

    def hybrid_search(
        self,
        name: str,
        queries: Mapping[str, Any],
        k: int = 10,
        *,
        metrics: Any = None,
        weights: Any = None,
        where: Any = None,
        candidates: int | None = None,
        columns: str | Sequence[str] | None = None,
        exact: bool = False,
        exclude: Mapping[str, Any] | None = None,
        distinct: str | Sequence[str] | None = None,
        per_group: int = 1,
    ) -> pa.Table:
        """The best rows of several searches, as ``df.gpuvec.hybrid_search`` gives them.

        Each column's index, `exact`, `where` and `exclude` apply as in `search`.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("posts", pa.table({"id": [7, 8], "text": [[0.0], [1.0]], "image": [[9.0], [0.0]]}))
        >>> client.hybrid_search("posts", {"text": [0], "image": [0]}, weights={"image": 2})["id"].to_pylist()
        [8, 7]
        """
        names = (
            [outgoing.column_name(on, "queries") for on in queries] if isinstance(queries, Mapping) else []
        )
        header = adapt(pa.table({on: [] for on in names}))
        fusion = read_fusion(header, queries, k, metrics=metrics, weights=weights, candidates=candidates)
        fields, asked = _finding(name, k, where, columns, distinct, per_group, exact), {}
        vectors = cache(lambda: self.describe(name)["vectors"])
        for on, metric in zip(names, fusion.metrics, strict=True):
            with about(f"column {on!r}"):
                asked[on] = outgoing.queries_for(queries[on], vectors, on, metric)
        check_counts(dict.fromkeys(queries), [len(own.rows) for own in asked.values()])
        stated = {on: metric for on, metric in zip(names, fusion.metrics, strict=True) if _stated(metric)}
        fields |= {"queries": names, "metrics": stated, "weights": fusion.weights, "candidates": candidates}
        check_in_step(exclude, any(own.is_batch for own in asked.values()), *queries.values())
        return self._ask("hybrid_search", fields, asked, exclude)

    def stream_join(
        self,
        name: str,
        batches: Any,
        k: int | None = None,
        *,
        on: str | None = None,
        left_on: str | None = None,
        right_on: str | None = None,
        by: str | Sequence[str] | None = None,
        metric: str = DEFAULT_METRIC,
        max_distance: float | None = None,
        how: str = "inner",
        suffixes: tuple[str | None, str | None] = ("_left", "_right"),
        exact: bool = False,
        effort: int | None = None,
        where: Any = None,
        columns: str | Sequence[str] | None = None,
        one_to_one: bool = False,
        exclude: Any = None,
        distinct: str | Sequence[str] | None = None,
        per_group: int = 1,
        min_distance: float | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Yield each of `batches` joined to its neighbours in a table, as ``join_nearest`` joins them.

        `batches` is an iterable of frames of any supported library. One is read and sent each time that a
        result is asked for, and meets the table as it is then. Indexes and `where` apply as in `search`.
        `one_to_one` holds within each batch, and takes no index.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> client = ag.connect(address)
        >>> _ = client.put("centres", pa.table({"label": ["low", "high"], "centre": [[0.0], [10.0]]}))
        >>> batches = [pa.table({"vector": [[1.0], [8.0]]}), pa.table({"vector": [[9.0]]})]
        >>> [batch["label"].to_pylist() for batch in client.stream_join("centres", batches)]
        [['low', 'high'], ['high']]
        """
        fields = _finding(name, k, where, columns, distinct, per_group, exact)
        fields |= {"on": on, "left_on": left_on, "right_on": right_on, "by": _listed(by)}
        fields |= {"metric": _stated(metric), "effort": effort, "how": how, "suffixes": suffixes}
        fields |= {"max_distance": max_distance, "min_distance": min_distance}
        fields["one_to_one"] = None if one_to_one is False else one_to_one
        fields["exclude"] = excluded_columns(exclude) or None
        return self._stream("join", batches, **fields)

    def stream_eval(
        self, batches: Any, expression: str, into: str, values: Mapping[str, Any] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield each of `batches` with the value of an expression in the column `into`, new or replaced.

        The expression is one that ``df.gpuvec.eval`` takes. `values` maps further names to numbers or
        vectors. Batches are read as in `stream_join`.

        Examples
        --------
        >>> import arrowgpu as ag, pyarrow as pa
        >>> batches = [pa.table({"vector": [[3.0, 4.0]]})]
        >>> for batch in ag.connect(address).stream_eval(batches, "w * norm(vector)", "size", {"w": 2}):
        ...     print(batch.to_pylist())
        [{'vector': [3.0, 4.0], 'size': 10.0}]
        """
        return self._stream("eval", batches, expression=expression, into=into, values=write_values(values))

    def health(self) -> dict[str, Any]:
        """The server's status, version, device, memory, limits and counters.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.connect(address).health()["status"]
        'ok'
        """
        return self._connection.act("health")

    def close(self) -> None:
        """End any open streams, and hang up.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.connect(address).close()
        """
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<arrowgpu client of {self._connection.address}>"

    def _ask(self, name: str, fields: dict[str, Any], asked: Mapping[str, Queries], exclude: Any) -> pa.Table:
        unit, excluded = outgoing.unit_of_queries(asked, exclude)
        single = None if any(own.is_batch for own in asked.values()) else True
        command = commands.encode(name, **fields, exclude=excluded, single=single, fragments=True)
        (found,) = self._connection.exchange(command, [unit], is_stream=False)
        return pa.Table.from_batches(found)

    def _stream(self, name: str, batches: Any, **fields: Any) -> Iterator[pa.RecordBatch]:
        command = commands.encode(name, **fields, fragments=True)
        # A mistake in the arguments shows here, and not at the first batch.
        commands.parse(command, (name,))
        return _joined(self._connection.exchange(command, outgoing.units_of(batches), is_stream=True))


def _joined(answers: Generator[Unit, None, None]) -> Iterator[pa.RecordBatch]:
    with closing(answers):
        for pieces in answers:
            yield messages.as_one(pieces)


def _finding(
    name: str, k: Any, where: Any, columns: Any, distinct: Any, per_group: Any, exact: Any
) -> dict[str, Any]:
    """The fields of every kind of search. Defaults are left out, for servers that lack those fields."""
    return {
        "table": name,
        "k": k,
        "where": filters.to_json(where),
        "columns": _listed(columns),
        "distinct": _listed(distinct),
        "per_group": None if type(per_group) is int and per_group == 1 else per_group,
        "exact": exact,
    }


def _stated(metric: Any) -> Any:
    return None if is_unstated(metric) else metric


def _listed(names: Any) -> Any:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str | bytes) else names
