"""The quantized copy of rows of tokens. maxsim/token_layout.cuh says how it lies."""

from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime.constants import SLAB_BYTES
from arrowgpu.backends.cuda.runtime.launch import Variant, blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import fill_bytes, scratch
from arrowgpu.backends.cuda.runtime.transfer import download, gathered, upload
from arrowgpu.backends.cuda.runtime.workspace_cache import WorkspaceCache
from arrowgpu.backends.cuda.scan.quantize import slabs_for
from arrowgpu.backends.cuda.topk.eligible import settled
from arrowgpu.backends.maxsim import Surveyed
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse_csr import INT32_MAX

BUNDLE_ROWS, STEP_TOKENS, TILE_STEPS, WARP_TOKENS = 4, 8, 4, 16
THREADS = 256
_CENTRE_SAMPLE, _LONGEST_CENTRE = 255, 2.0**200


@dataclass(frozen=True, slots=True)
class TokenCopy:
    """With no codes, every eligible row is measured."""

    column: dict[str, Any]
    """The arguments by which kernels find the rows' tokens."""
    order: cupy.ndarray
    """The usable rows, longest first."""
    bundle_starts: np.ndarray
    workspaces: WorkspaceCache
    half: bool = False
    slabs: int = 0
    centre: cupy.ndarray | None = None
    centre_length: float = 0.0
    starts_on_device: cupy.ndarray | None = None
    codes: cupy.ndarray | None = None
    row_facts: cupy.ndarray | None = None

    @property
    def places(self) -> int:
        return BUNDLE_ROWS * (len(self.bundle_starts) - 1)

    @property
    def tiles(self) -> int:
        return blocks_for(int(self.bundle_starts[-1]), TILE_STEPS)

    @property
    def nbytes(self) -> int:
        return self.tiles * self.slabs * SLAB_BYTES + 33 * self.places


def quantizing(value_type: np.dtype, half: bool) -> Variant:
    return variant("maxsim/quantize_tokens.cu", value_type, HALF=int(half))


def column_of(rows: Surveyed) -> dict[str, Any]:
    tokens, survey = rows
    offsets = upload(survey.offsets.astype(np.int32), tokens.device)
    return {"tokens": tokens.matrix, "members": survey.members, "offsets": offsets, "width": tokens.width}


def token_copy(rows: Surveyed, half: bool | None) -> TokenCopy:
    """In float16, in int8, or for None with no codes. Some row is usable."""
    (tokens, survey), device = rows, rows.tokens.device
    steps = -(-np.diff(survey.offsets)[survey.usable] // STEP_TOKENS)
    # Narrow keys sort faster.
    by_length = np.argsort((steps.max() - steps).astype(np.min_scalar_type(steps.max())), kind="stable")
    starts = np.concatenate([[0], np.cumsum(steps[by_length[::BUNDLE_ROWS]])])
    column, order = column_of(rows), upload(survey.usable[by_length].astype(np.int32), device)
    if half is None:
        return TokenCopy(column, order, starts, WorkspaceCache())

    centre, slabs, places = _centre_of(rows), slabs_for(tokens.width, half), BUNDLE_ROWS * (len(starts) - 1)
    made = {
        "centre": upload(centre, device),
        "codes": scratch(blocks_for(int(starts[-1]), TILE_STEPS) * slabs * SLAB_BYTES, np.uint8),
        "row_facts": scratch((places, 3), np.float64),
        "slabs": slabs,
    }
    fill_bytes(made["codes"][-slabs * SLAB_BYTES :], 0)
    on_device = upload(np.append(starts, [INT32_MAX] * 2).astype(np.int32), device)
    kernel(quantizing(tokens.dtype, half), "quantize_token_rows")(
        places, THREADS, order=order, bundle_starts=on_device, rows=len(order), **column, **made
    )
    length = float(np.linalg.norm(centre)) + 2.0**-500
    return TokenCopy(
        column,
        settled(order),
        starts,
        WorkspaceCache(),
        half,
        centre_length=length,
        starts_on_device=on_device,
        **made,
    )


def _centre_of(rows: Surveyed) -> np.ndarray:
    """Any centre gives a true bound, and a typical token a tight one."""
    tokens, (members, offsets, usable, _) = rows
    random = np.random.default_rng(0)
    sampled = random.choice(usable, _CENTRE_SAMPLE)
    places = upload(random.integers(offsets[sampled], offsets[sampled + 1]), tokens.device)
    sample = gathered(Dense(tokens.matrix), places if members is None else members[places], tokens.device)
    centre = np.median(download(sample).astype(np.float64), axis=0)
    return centre if np.abs(centre).max() < _LONGEST_CENTRE else np.zeros_like(centre)
