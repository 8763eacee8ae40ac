"""Inverted lists: each row lies with its nearest k-means centre, and a query scans its nearest lists."""

from math import ceil, sqrt
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.ivf import GROUP, LARGEST_FRAMED, IvfFrame, IvfRequest, Layout, QuantizedIvf
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import InvalidValueError
from arrowgpu.index import ivf_training
from arrowgpu.index.kinds import is_whole, whole_option
from arrowgpu.index.originals import count_present, present
from arrowgpu.index.stored import Stored, damaged
from arrowgpu.index.structure import Answer, SearchTask
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

_MOST_LISTS = 1 << 20
# Products of int8 codes fit 32 bits up to this width, and slots are numbered in 32.
_WIDEST, _MOST_ROWS = 32_768, (1 << 31) - GROUP * _MOST_LISTS
_LARGEST_SEED = (1 << 63) - 1
_LARGEST_K = 2048
# Shorter lists would leave most of each tile empty, and their centres would outweigh their codes.
_FEWEST_ROWS_PER_LIST = 128
_RETRAINED_AT_GROWTH = 4
# A row costs this much more in a list than in an exact scan.
_COST_OF_A_PROBE = 2


class _Recipe(NamedTuple):
    n_lists: int
    """As the user asked, or 0 if it follows the number of rows."""
    bits: int
    seed: int


class Ivf:
    kind: ClassVar[str] = "ivf"
    options: ClassVar[tuple[str, ...]] = "n_lists", "bits", "random_state"

    def __init__(self, layout: Layout, rows: Dense, device: str, recipe: _Recipe, trained_on: int) -> None:
        self._layout, self._device, self._recipe, self._trained_on = layout, device, recipe, trained_on
        self._listed, self.most_effort = int(layout.sizes.sum()), max(1, int(np.count_nonzero(layout.sizes)))
        self.largest_k = min(_LARGEST_K, self._listed)
        self.wants_originals_near = layout.bits == 8
        backend = backend_for(device)

        def quantize(budget: Budget) -> QuantizedIvf:
            held = len(rows) * (layout.slabs * 16 * layout.bits + 12) + 2 * layout.centres.nbytes
            return backend.ivf.quantized(layout, ivf_training.in_blocks(rows, budget, "coding", held))

        self._quantized = within_memory(backend, quantize) if self._listed else None

    @classmethod
    def build(cls, rows: Dense, metric: Metric, device: str, **options: Any) -> Self:
        n_lists, bits, seed = options.get("n_lists"), options.get("bits", 8), options.get("random_state", 0)
        if not is_whole(bits) or bits not in (8, 1):
            raise InvalidValueError(f"bits must be 8 or 1, not {bits!r}")
        n_lists = 0 if n_lists is None else whole_option("n_lists", n_lists, 1, _MOST_LISTS)
        recipe = _Recipe(n_lists, int(bits), whole_option("random_state", seed, 0, _LARGEST_SEED))
        return cls._trained(rows, metric, device, recipe)

    @classmethod
    def _trained(cls, rows: Dense, metric: Metric, device: str, recipe: _Recipe) -> Self:
        _check_size(rows)
        backend, random, count = backend_for(device), np.random.default_rng(recipe.seed), count_present(rows)
        lists = min(recipe.n_lists or _default_lists(count), count)
        frame = ivf_training.frame_for(rows, metric, random)
        if count:
            centres = ivf_training.centres_for(rows, frame, lists, backend, random)
            labels = ivf_training.labels_for(rows, frame, centres, backend)
        else:
            centres, labels = np.zeros((1, rows.width), np.float32), np.full(len(rows), -1, np.int32)
        return cls(Layout(frame, recipe.bits, centres, labels), rows, device, recipe, count)

    @classmethod
    def restored(cls, stored: Stored, rows: Dense, metric: Metric, device: str) -> Self:
        _check_size(rows)
        recipe = _Recipe(
            stored.integer("asked_lists", 0, _MOST_LISTS),
            stored.choice("bits", (8, 1)),
            stored.integer("seed", 0, _LARGEST_SEED),
        )
        lists = stored.integer("n_lists", 1, _MOST_LISTS)
        centres = stored.finite("centres", np.float32, (lists, rows.width))
        if np.abs(centres).max() > LARGEST_FRAMED:
            raise damaged("'centres' holds values past 2**40")
        labels = stored.bounded("labels", np.int32, (len(rows),), -1, lists - 1)
        if not np.array_equal(labels >= 0, present(rows)):
            raise damaged("'labels' does not give a list to exactly the rows that are not missing")
        origin = stored.finite("origin", np.float64, (rows.width,)).copy()
        frame = IvfFrame(metric, origin, 2.0 ** stored.integer("gain_exponent", -1000, 1000))
        layout = Layout(frame, recipe.bits, ivf_training.rounded(centres), labels.copy())
        return cls(layout, rows, device, recipe, stored.integer("trained_on", 0, len(rows)))

    def stored(self) -> Stored:
        layout = self._layout
        parameters = {
            "n_lists": len(layout.centres),
            "asked_lists": self._recipe.n_lists,
            "bits": layout.bits,
            "seed": self._recipe.seed,
            "trained_on": self._trained_on,
            "gain_exponent": int(np.frexp(layout.frame.gain)[1]) - 1,
        }
        return Stored(
            parameters, {"origin": layout.frame.origin, "centres": layout.centres, "labels": layout.labels}
        )

    def extended(self, rows: Dense, start: int) -> Self:
        return self._labelled(rows, self._layout.labels, self._trained_on)

    def thinned(self, rows: Dense, kept: np.ndarray) -> Self:
        is_listed = self._layout.labels >= 0
        # It was trained on its first rows. Once most of those are gone, its centres may no longer suit.
        was_trained_on = is_listed & (np.cumsum(is_listed) <= self._trained_on)
        return self._labelled(rows, self._layout.labels[kept], int(np.count_nonzero(was_trained_on[kept])))

    def _labelled(self, rows: Dense, labels: np.ndarray, trained_on: int) -> Self:
        """The first of `rows` have `labels`."""
        layout = self._layout
        if count_present(rows) > _RETRAINED_AT_GROWTH * trained_on:
            return self._trained(rows, layout.frame.metric, self._device, self._recipe)
        _check_size(rows)
        if len(later := rows[len(labels) :]):
            more = ivf_training.labels_for(later, layout.frame, layout.centres, backend_for(self._device))
            labels = np.concatenate([labels, more])
        layout = Layout(layout.frame, layout.bits, layout.centres, labels)
        return type(self)(layout, rows, self._device, self._recipe, trained_on)

    def search(self, originals: Dense, task: SearchTask) -> Answer:
        assert self._quantized is not None, "largest_k is 0"
        request = IvfRequest(task.k, task.effort, task.allowed, task.work_bytes, task.retries)
        return Answer(*self._quantized.search(originals, task.queries, request))

    def default_effort(self, k: int) -> int:
        for_recall = 2 * sqrt(self.most_effort) * (max(k, 10) / 10) ** 0.25
        for_room = 8 * k * self.most_effort / max(1, self._listed)
        return max(1, min(self.most_effort, ceil(max(for_recall, for_room))))

    def share_scanned(self, effort: int) -> float:
        return _COST_OF_A_PROBE * effort / self.most_effort

    @property
    def settings(self) -> dict[str, Any]:
        return {"n_lists": len(self._layout.centres), "bits": self._layout.bits}

    @property
    def nbytes(self) -> int:
        return 0 if self._quantized is None else self._quantized.nbytes


def _default_lists(count: int) -> int:
    return max(1, min(round(40 * count ** (1 / 3)), count // _FEWEST_ROWS_PER_LIST))


def _check_size(rows: Dense) -> None:
    if rows.width > _WIDEST or len(rows) > _MOST_ROWS:
        raise InvalidValueError(
            f"an ivf index takes up to {_MOST_ROWS:,} rows of up to {_WIDEST:,} values, and these are "
            f"{len(rows):,} of {rows.width:,}; use build_index('flat')"
        )
