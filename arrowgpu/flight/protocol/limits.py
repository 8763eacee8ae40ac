"""What a server refuses to take on."""

from dataclasses import dataclass, field

from arrowgpu.flight.protocol.errors import LimitError
from arrowgpu.vectors.host_memory import physical_memory

COMMAND_BYTES = 1 << 20
FILTER_TERMS = 4096
EXCLUDED_VALUES = 100_000
COLUMNS = 4096
TABLES = 10_000
# A row of null columns takes no bytes in Arrow, and still needs a position.
LEAST_ROW_BYTES = 8


@dataclass(frozen=True)
class Limits:
    table_bytes: int = field(default_factory=lambda: physical_memory() // 4)
    total_bytes: int = field(default_factory=lambda: physical_memory() // 2)
    result_bytes: int = 1 << 30
    k: int = 10_000

    def check_table(self, nbytes: int, others: int = 0) -> None:
        """`others` is the size of the server's other tables."""
        if nbytes > self.table_bytes:
            raise LimitError(
                f"the table would take {nbytes:,} bytes or more, and this server's limit is "
                f"{self.table_bytes:,}; put fewer rows, or raise its --max-table-bytes"
            )
        if nbytes + others > self.total_bytes:
            raise LimitError(
                f"the tables together would take {nbytes + others:,} bytes or more, and this server's limit "
                f"is {self.total_bytes:,}; drop one, or raise its --max-total-bytes"
            )

    def check_batch(self, nbytes: int) -> None:
        if nbytes > self.result_bytes:
            raise LimitError(
                f"the batch takes {nbytes:,} bytes or more, and this server's limit is "
                f"{self.result_bytes:,}; send fewer rows at once, or raise its --max-result-bytes"
            )

    def check_result(self, nbytes: float) -> None:
        if nbytes > self.result_bytes:
            raise LimitError(
                f"the result would take {int(nbytes):,} bytes or more, and this server's limit is "
                f"{self.result_bytes:,}; ask for fewer hits or columns, or raise its --max-result-bytes"
            )

    def check_k(self, k: int | None, argument: str = "k") -> None:
        if k is not None and k > self.k:
            raise LimitError(
                f"{argument} is {k:,} and this server's limit is {self.k:,}; lower it, or raise --max-k"
            )


def check_terms(count: int) -> None:
    if count > FILTER_TERMS:
        raise LimitError(
            f"where has {count:,} triples and the limit is {FILTER_TERMS:,}; one triple can test many "
            "values, as ('id', 'in', ids) does"
        )


def check_excluded(count: int) -> None:
    if count > EXCLUDED_VALUES:
        raise LimitError(
            f"exclude lists {count:,} values of a column for one query, and the limit is "
            f"{EXCLUDED_VALUES:,}; mark those rows in a column, and filter on it with where="
        )


def check_command(nbytes: int) -> None:
    if nbytes > COMMAND_BYTES:
        raise LimitError(
            f"the command takes {nbytes:,} bytes and the limit is {COMMAND_BYTES:,}; shorten its filter or "
            "its values"
        )
