"""The launches that take queries to their candidates in inverted lists. None waits for the one before."""

from collections.abc import Iterator
from math import sqrt
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.ivf.quantize import IvfCodes, quantizer
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.constants import SEGMENT_BYTES, SLAB_BYTES, TILE
from arrowgpu.backends.cuda.runtime.launch import Launch, Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.scan.plan import plan_scan, stages_of
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.ivf import CODE_ERROR, GROUP, SLAB_VALUES, standard_errors

CENTRE_SCAN = "CentreEpilogue", "ivf/ivf_centres.cu"

QUARTER = GROUP // 4

_PROBES = variant("ivf/ivf_probes.cu")
_TILE_GROUPS = TILE // GROUP
_MOST_ITEM_TILES = 16
_ITEMS_PER_BLOCK = 8
_MANY_GROUPS = 1 << 15
_CENTRES_PER_THREAD = 16
_CHOOSING_SHARED_BYTES = 4096
# ivf/ivf_scan.cu
_HOPPER_RING = 3
_STAGE_BYTES = 2 * SLAB_BYTES + 8 * _TILE_GROUPS * (GROUP + 4)


def list_scan_source(path: str, bits: int, slabs: int) -> Variant:
    hopper, tensor_cores = int(path == "hopper"), int(path != "plain")
    return variant(
        "ivf/ivf_scan.cu", HALF=0, HOPPER=hopper, TENSOR_CORES=tensor_cores, BITS=bits, SLABS=slabs
    )


def shortlist_source(bits: int) -> Variant:
    return variant("ivf/ivf_shortlist.cu", HALF=0, TENSOR_CORES=0, BITS=bits)


class IvfPlan(NamedTuple):
    card: Card
    path: str
    k: int
    effort: int
    probed_groups: int
    """The most groups that one query can probe."""
    most_opened: int
    """The quarters of groups that one query may open."""
    capacity: int
    """The candidates that one query may have."""

    def bytes_per_query(self, codes: IvfCodes) -> int:
        scores = 4 * max(self.probed_groups, codes.centre_tiles * TILE)
        quantized = 8 * codes.width + (codes.layout.slabs + codes.half_slabs) * SEGMENT_BYTES + 24
        shortlisted = (4 + 8 * QUARTER) * self.most_opened + 4 * self.capacity
        ranked = plan_ranking(self.card, self.k, 1).spill_bytes
        return scores + quantized + 25 * self.effort + shortlisted + ranked


class Masks(NamedTuple):
    """The biases of the rows and of the centres, which are -inf where a filter leaves nothing to find."""

    biases: cupy.ndarray
    centre_biases: cupy.ndarray

    @classmethod
    def of(cls, codes: IvfCodes, allowed: cupy.ndarray | None) -> "Masks":
        if allowed is None:
            return cls(codes.biases, codes.centre_biases)
        masks = cls(scratch(codes.biases.shape, np.float32), scratch(codes.centre_biases.shape, np.float32))
        kernel(_PROBES, "restrict_lists")(
            codes.lists,
            256,
            group_starts=codes.group_starts,
            positions=codes.positions,
            allowed=allowed,
            biases=codes.biases,
            centre_biases=codes.centre_biases,
            restricted=masks.biases,
            restricted_centres=masks.centre_biases,
        )
        return masks


BoundLaunch = tuple[Launch, tuple[str, ...]]
"""A launch, and those of its arguments that change from one run to the next."""


class IvfPipeline:
    """Working memory and packed launches for a number of queries of one value type.

    After `run`, `exact` holds the queries in float64, and each has `counts` of `candidates`, in any order.
    A count past the capacity means that there was no room for them.
    """

    def __init__(self, codes: IvfCodes, plan: IvfPlan, count: int, dtype: np.dtype) -> None:
        self._codes, self.plan, self.count, self._dtype = codes, plan, count, dtype
        self._steps: list[BoundLaunch] = []

    def run(self, queries: cupy.ndarray, masks: Masks) -> None:
        given: dict[str, Any] = {
            "queries": queries,
            "biases": masks.biases,
            "centre_biases": masks.centre_biases,
        }
        # At the first run, each launch is packed while the GPU is busy with those before it.
        steps = []
        for step in self._steps or self._packed():
            launch, changing = step
            launch(**{name: given[name] for name in changing})
            steps.append(step)
        self._steps = steps

    def _packed(self) -> Iterator[BoundLaunch]:
        codes, plan, count = self._codes, self.plan, self.count
        yield from self._score_centres()
        yield self._choose_lists(), ()
        stages = stages_of(plan.card, plan.path)
        blocks = plan.card.multiprocessors * stages
        yield from self._group_probes(blocks)

        shared = {
            "codes": codes.codes,
            "scales": codes.scales,
            "biases": None,
            "query_codes": self._query_codes,
            "facts": self._facts,
            "probes": self._probes,
            "scores": self._scores,
            "stride": plan.probed_groups,
            "effort": plan.effort,
        }
        scan = kernel(list_scan_source(plan.path, codes.layout.bits, codes.layout.slabs), "scan_lists").bind(
            min(blocks, len(self._items)),
            256,
            (_HOPPER_RING if plan.path == "hopper" else stages) * _STAGE_BYTES + 16,
            probers=self._probers,
            items=self._items,
            tally=self._tally,
            place_bits=plan.effort.bit_length(),
            **shared,
        )
        yield scan, ("biases",)

        self.candidates, self.counts = scratch((count, plan.capacity), np.int32), scratch(count, np.int32)
        shortlist = kernel(shortlist_source(codes.layout.bits), "shortlist").bind(
            count,
            # The groups that are opened first depend on this, so it must not depend on the batch.
            128 if plan.k <= 32 and plan.probed_groups <= _MANY_GROUPS else 256,
            positions=codes.positions,
            group_starts=codes.group_starts,
            centre_lengths=codes.centre_lengths,
            group_counts=self._group_counts,
            quarters=scratch((count, plan.most_opened), np.int32),
            opened=scratch((count, 2, plan.most_opened, QUARTER), np.float32),
            candidates=self.candidates,
            counts=self.counts,
            most_opened=plan.most_opened,
            capacity=plan.capacity,
            metric=codes.metric,
            k=plan.k,
            slabs=codes.layout.slabs,
            **shared,
        )
        yield shortlist, ("biases",)

    def _score_centres(self) -> Iterator[BoundLaunch]:
        codes, plan, count, layout = self._codes, self.plan, self.count, self._codes.layout
        padded_count = blocks_for(count, TILE) * TILE
        half_codes = scratch(padded_count * codes.half_slabs * SEGMENT_BYTES, np.uint8)
        self.exact = scratch((count, codes.width), np.float64)
        self._query_codes = scratch((count, layout.slabs * SLAB_VALUES), np.uint8)
        self._facts, self._prober_counts = scratch((count, 4), np.float32), scratch(codes.lists, np.int32)
        quantize = kernel(quantizer(self._dtype, layout.bits), "quantize_ivf_queries").bind(
            padded_count // 4,
            128,
            queries=None,
            origin=codes.origin,
            exact=self.exact,
            half_codes=half_codes,
            codes=self._query_codes,
            facts=self._facts,
            prober_counts=self._prober_counts,
            gain=layout.frame.gain,
            count=count,
            lists=codes.lists,
            width=codes.width,
            slabs=layout.slabs,
            half_slabs=codes.half_slabs,
            metric=codes.metric,
        )
        yield quantize, ("queries",)

        # The centres' scores are done with before the groups' are written, so they share their memory.
        self._scores = scratch(count * max(plan.probed_groups, codes.centre_tiles * TILE), np.float32)
        epilogue, file = CENTRE_SCAN
        scan = plan_scan(
            plan.card, plan.path, epilogue, True, codes.half_slabs, codes.centre_tiles, count, file=file
        )
        score = scan.bind(
            row_codes=codes.centre_codes,
            tile_bounds=codes.unused,
            live=codes.unused.view(np.uint32),
            query_codes=half_codes,
            steps=codes.centre_steps,
            centre_biases=None,
            facts=self._facts,
            scores=self._scores,
        )
        yield score, ("centre_biases",)

    def _choose_lists(self) -> Launch:
        codes, effort, bits = self._codes, self.plan.effort, self._codes.layout.bits
        self._probes = scratch((self.count, effort, 4), np.int32)
        self._turns, self._group_counts = (
            scratch((self.count, effort), np.int32),
            scratch(self.count, np.int32),
        )
        # One value of an int8 code is 127, and the others are usually a third to a half of that.
        code_length = 127 * sqrt(1 + codes.width / 6) if bits == 8 else sqrt(codes.layout.slabs * SLAB_VALUES)
        stride = codes.centre_tiles * TILE
        staged = 4 * stride + _CHOOSING_SHARED_BYTES <= self.plan.card.shared_bytes
        return kernel(_PROBES, "choose_lists").bind(
            self.count,
            min(1024, 128 * blocks_for(stride, 128 * _CENTRES_PER_THREAD)),
            4 * stride * staged,
            staged=staged,
            scores=self._scores,
            facts=self._facts,
            group_starts=codes.group_starts,
            probes=self._probes,
            turns=self._turns,
            prober_counts=self._prober_counts,
            group_counts=self._group_counts,
            stride=stride,
            query_doubt=standard_errors(8, effort / codes.lists) * CODE_ERROR[8] * code_length,
            row_doubt=standard_errors(bits, effort / codes.lists) * CODE_ERROR[bits],
            lists=codes.lists,
            effort=effort,
            metric=codes.metric,
        )

    def _group_probes(self, blocks: int) -> Iterator[BoundLaunch]:
        codes, plan, count = self._codes, self.plan, self.count
        groups, probes = len(codes.scales) // GROUP, count * plan.effort
        # Long items gather their queries less often; short ones spread a little work over the whole card.
        tiles = (
            max(count * plan.probed_groups // TILE, min(count * plan.probed_groups, groups)) // _TILE_GROUPS
        )
        item_groups = _TILE_GROUPS * max(1, min(_MOST_ITEM_TILES, tiles // (blocks * _ITEMS_PER_BLOCK)))
        # Each run of a list has an item for every 128 of its probers, and one for those left over.
        runs_probed = count * (plan.probed_groups // item_groups + plan.effort)
        most_items = min(runs_probed, runs_probed // TILE + groups // item_groups + codes.lists)

        starts, self._tally = scratch((codes.lists, 2), np.int32), scratch(2, np.int32)
        shared = {
            "group_starts": codes.group_starts,
            "prober_counts": self._prober_counts,
            "starts": starts,
            "item_groups": item_groups,
        }
        yield kernel(_PROBES, "count_work").bind(1, 1024, tally=self._tally, lists=codes.lists, **shared), ()
        self._probers, self._items = scratch(probes, np.int32), scratch((most_items, 4), np.int32)
        place = kernel(_PROBES, "place_probes").bind(
            blocks_for(probes, 256),
            256,
            probes=self._probes,
            turns=self._turns,
            probers=self._probers,
            items=self._items,
            count=probes,
            effort=plan.effort,
            place_bits=plan.effort.bit_length(),
            **shared,
        )
        yield place, ()
