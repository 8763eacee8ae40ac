"""The kind of index that has no structure: its originals are searched exactly."""

from typing import Any, ClassVar, Self

from arrowgpu.index.stored import Stored
from arrowgpu.index.structure import Answer, SearchTask
from arrowgpu.metrics import Metric


class Flat:
    kind: ClassVar[str] = "flat"
    options: ClassVar[tuple[str, ...]] = ()
    most_effort = 1
    largest_k = 0
    wants_originals_near = True
    nbytes = 0

    @classmethod
    def build(cls, rows: Any, metric: Metric, device: str, **options: Any) -> Self:
        return cls()

    @classmethod
    def restored(cls, stored: Stored, rows: Any, metric: Metric, device: str) -> Self:
        return cls()

    def stored(self) -> Stored:
        return Stored({}, {})

    def extended(self, rows: Any, start: int) -> Self:
        return self

    def thinned(self, rows: Any, kept: Any) -> Self:
        return self

    def search(self, originals: Any, task: SearchTask) -> Answer:
        raise AssertionError("every k is past largest_k")

    def default_effort(self, k: int) -> int:
        return 1

    def share_scanned(self, effort: int) -> float:
        return 1.0

    @property
    def settings(self) -> dict[str, Any]:
        return {}
