"""The launches that take queries to their candidates in inverted lists. None waits for the one before."""

from collections.abc import Iterator
from math import sqrt
from typing import Any, NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.codes import SLAB_BYTES, TILE
from arrowgpu.backends.cuda.launch import Launch, Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.lists_codes import ListCodes, encoder
from arrowgpu.backends.cuda.lists_plan import TILE_GROUPS, Plan, Workspace
from arrowgpu.backends.cuda.memory import scratch
from arrowgpu.backends.cuda.scan import plan_scan
from arrowgpu.backends.lists import CODE_ERROR, GROUP, SLAB_VALUES, standard_errors

CENTRE_SCAN = "CentreEpilogue", "lists_centres.cu"

_VISITS = variant("lists_visits.cu")
_LONG_LINE = 1 << 15
_CENTRES_PER_THREAD = 32
_CHOOSING_SHARED_BYTES = 4096
# kernels/lists_scan.cu
_RING = {"hopper": 3, "portable": 2, "plain": 1}
_STAGE_BYTES = 2 * SLAB_BYTES + 8 * TILE_GROUPS * (GROUP + 4)


def list_scan_source(path: str, bits: int, slabs: int) -> Variant:
    hopper, tensor_cores = int(path == "hopper"), int(path != "plain")
    return variant("lists_scan.cu", HALF=0, HOPPER=hopper, TENSOR_CORES=tensor_cores, BITS=bits, SLABS=slabs)


def shortlist_source(bits: int) -> Variant:
    return variant("lists_shortlist.cu", HALF=0, TENSOR_CORES=0, BITS=bits)


class Masks(NamedTuple):
    """The biases of the rows and of the centres, which are -inf where a filter leaves nothing to find."""

    biases: cupy.ndarray
    centre_biases: cupy.ndarray

    @classmethod
    def of(cls, codes: ListCodes, allowed: cupy.ndarray | None) -> "Masks":
        if allowed is None:
            return cls(codes.biases, codes.centre_biases)
        masks = cls(scratch(codes.biases.shape, np.float32), scratch(codes.centre_biases.shape, np.float32))
        kernel(_VISITS, "restrict_lists")(
            len(codes.centre_biases),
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


Step = tuple[Launch, tuple[str, ...]]
"""A launch, and those of its arguments that change from one run to the next."""


class ListPipeline:
    """Working memory and packed launches for a number of queries of one value type.

    After `run`, the workspace's `exact` holds the queries in float64, and each has `counts` of `candidates`.
    A count past the capacity means that there was no room for them.
    """

    def __init__(self, codes: ListCodes, plan: Plan, count: int, dtype: np.dtype) -> None:
        self._codes, self.plan, self.count, self._dtype = codes, plan, count, dtype
        self.workspace = Workspace(plan.shapes(codes, count))
        self._steps: list[Step] = []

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

    def _packed(self) -> Iterator[Step]:
        yield self._code_queries(), ("queries",)
        yield self._score_centres(), ("centre_biases",)
        yield self._choose_lists(), ()
        yield from self._group_visits()
        yield from self._scan_and_shortlist()

    def _code_queries(self) -> Launch:
        codes, layout = self._codes, self._codes.layout
        return kernel(encoder(self._dtype, layout.bits), "code_queries").bind(
            len(self.workspace["half_codes"]) // 4,
            128,
            queries=None,
            origin=codes.origin,
            codes=self.workspace["query_codes"],
            **self.workspace.named("exact", "half_codes", "facts", "visitor_counts"),
            gain=layout.frame.gain,
            count=self.count,
            lists=codes.lists,
            width=codes.width,
            slabs=layout.slabs,
            half_slabs=codes.half_slabs,
            metric=codes.metric,
        )

    def _score_centres(self) -> Launch:
        codes, plan, (epilogue, file) = self._codes, self.plan, CENTRE_SCAN
        sizes = codes.half_slabs, codes.centre_tiles, self.count
        return plan_scan(plan.card, plan.path, epilogue, True, *sizes, file=file).bind(
            row_codes=codes.centre_codes,
            tile_bounds=codes.unused,
            live=codes.unused.view(np.uint32),
            query_codes=self.workspace["half_codes"],
            steps=codes.centre_steps,
            centre_biases=None,
            **self.workspace.named("facts", "scores"),
        )

    def _choose_lists(self) -> Launch:
        codes, effort, layout = self._codes, self.plan.effort, self._codes.layout
        # One value of an int8 code is 127, and the others are usually a third to a half of that.
        length = 127 * sqrt(1 + codes.width / 6) if layout.bits == 8 else sqrt(layout.slabs * SLAB_VALUES)
        stride, share = codes.centre_tiles * TILE, effort / codes.lists
        staged = 4 * stride + _CHOOSING_SHARED_BYTES <= self.plan.card.shared_bytes
        return kernel(_VISITS, "choose_lists").bind(
            self.count,
            min(1024, 128 * blocks_for(stride, 128 * _CENTRES_PER_THREAD)),
            4 * stride * staged,
            **self.workspace.named("scores", "facts", "visits", "turns", "visitor_counts", "line_lengths"),
            group_starts=codes.group_starts,
            stride=stride,
            query_doubt=standard_errors(8, share) * CODE_ERROR[8] * length,
            row_doubt=standard_errors(layout.bits, share) * CODE_ERROR[layout.bits],
            effort=effort,
            metric=codes.metric,
            staged=staged,
        )

    def _group_visits(self) -> Iterator[Step]:
        codes, plan, named = self._codes, self.plan, self.workspace.named
        shared = {
            "group_starts": codes.group_starts,
            "item_groups": plan.item_groups(codes, self.count),
            **named("visitor_counts", "starts"),
        }
        yield kernel(_VISITS, "count_work").bind(1, 1024, **named("tally"), lists=codes.lists, **shared), ()
        place = kernel(_VISITS, "place_visits").bind(
            blocks_for(self.count * plan.effort, 256),
            256,
            **named("visits", "turns", "visitors", "items"),
            count=self.count * plan.effort,
            effort=plan.effort,
            place_bits=plan.effort.bit_length(),
            **shared,
        )
        yield place, ()

    def _scan_and_shortlist(self) -> Iterator[Step]:
        codes, plan, layout, named = self._codes, self.plan, self._codes.layout, self.workspace.named
        shared = {
            "codes": codes.codes,
            "scales": codes.scales,
            "biases": None,
            **named("query_codes", "facts", "visits", "scores"),
            "stride": plan.line_groups,
            "effort": plan.effort,
        }
        scan = kernel(list_scan_source(plan.path, layout.bits, layout.slabs), "scan_lists").bind(
            min(plan.scan_blocks, len(self.workspace["items"])),
            256,
            _RING[plan.path] * _STAGE_BYTES + 16,
            **named("visitors", "items", "tally"),
            place_bits=plan.effort.bit_length(),
            **shared,
        )
        yield scan, ("biases",)
        shortlist = kernel(shortlist_source(layout.bits), "shortlist").bind(
            self.count,
            # The groups that are opened first depend on this, so it must not depend on the batch.
            128 if plan.k <= 32 and plan.line_groups <= _LONG_LINE else 256,
            positions=codes.positions,
            group_starts=codes.group_starts,
            centre_lengths=codes.centre_lengths,
            **named("line_lengths", "quarters", "opened", "candidates", "counts"),
            most_opened=plan.most_opened,
            capacity=plan.capacity,
            slabs=layout.slabs,
            metric=codes.metric,
            k=plan.k,
            **shared,
        )
        yield shortlist, ("biases",)
