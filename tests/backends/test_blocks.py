"""Blocks are the column's rows, in order, inside the budget; and running out of memory means smaller ones."""

import numpy as np
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.backends import placement
from arrowgpu.backends.blocks import Blocks, blocks_to_fill
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.selection import backend_for
from arrowgpu.errors import OutOfMemoryError
from arrowgpu.vectors import cache
from arrowgpu.vectors.dense import Dense
from tests.peaks import peak_on
from tests.reference import host, normal

MIB = 1 << 20
VALUES = normal(30_001, 32)
VALID = np.arange(len(VALUES)) % 7 != 0


@pytest.fixture
def work(backend):
    device = placement.work_device("cpu")
    with backend_for(device).activate():
        yield device


def dense_column(layout):
    if layout == "chunks":
        cuts = [1, 10, 5000, 5001, 22_222]
        parts = zip(np.split(VALUES, cuts), np.split(VALID, cuts), strict=True)
        return Dense.of_chunks([Dense(*part) for part in parts])
    if layout == "reversed":
        return Dense(VALUES[::-1].copy(), VALID[::-1].copy())[::-1]
    return Dense(VALUES, VALID)


@pytest.mark.parametrize("align", [1, 1024])
@pytest.mark.parametrize("layout", ["plain", "reversed", "chunks"])
def test_each_pass_gives_every_row_once(work, layout, align):
    blocks = Blocks(dense_column(layout), Budget(work, MIB, MIB), 64, align=align)
    assert not blocks.whole
    assert not blocks.allowance.keep_copies
    for _ in range(2):
        seen = 0
        for start, block in blocks:
            assert (start, start % align, block.device) == (seen, 0, work)
            assert len(block) <= blocks.longest
            seen += len(block)
            np.testing.assert_array_equal(host(block.values), VALUES[start:seen])
            assert np.all((True if block.valid is None else block.valid) == VALID[start:seen])
        assert seen == len(VALUES)


def test_sparse_blocks_follow_the_entries(work):
    dense = np.where(np.abs(VALUES) > np.linspace(0, 5, len(VALUES))[:, None], VALUES, 0)
    rows = ag.sparse(scipy.sparse.csr_array(dense))._vectors[3:]
    parts = [
        placement.move(block, "cpu").to_scipy().toarray()
        for _, block in Blocks(rows, Budget(work, MIB, MIB), 8, extra_per_entry=24, align=8)
    ]
    np.testing.assert_array_equal(np.concatenate(parts), dense[3:])
    assert len(parts[-1]) > 2 * len(parts[0])


def test_a_column_that_fits_is_one_block_with_its_caches(work):
    rows = dense_column("plain")
    ((start, block),) = Blocks(rows, Budget.on(work), 64)
    ((_, again),) = Blocks(rows, Budget.on(work), 64)
    assert (start, len(block)) == (0, len(rows))
    assert again.cache is block.cache
    assert list(Blocks(rows[:0], Budget.on(work))) == []


def test_blocks_stay_inside_the_budget(work):
    with peak_on(work) as peak:
        for _, block in Blocks(dense_column("chunks"), Budget(work, MIB, MIB), reserved=MIB // 2):
            assert len(block)
    assert 0 < peak.nbytes <= MIB // 2 + 64_000


def test_other_columns_make_way_before_one_is_brought_whole(work):
    first, second = (Dense(VALUES.copy()) for _ in range(2))
    with ag.option_context(memory_limit=8 * MIB):
        first.derived("copy", work, VALUES.copy)
        assert Blocks(second, Budget.on(work), 64 if work != "cpu" else 192).whole
        assert first.already_derived("copy") is None


def test_filled_blocks_arrive_in_the_result(work):
    out, edges = np.zeros_like(VALUES), [0, 9000, 9001, 20_000, 29_000, len(VALUES)]
    for at, target in enumerate(blocks_to_fill(out, edges, work)):
        target[...] = placement.move_array(VALUES[edges[at] : edges[at + 1]], work)
    np.testing.assert_array_equal(out, VALUES)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_pass_that_is_cut_short_holds_nothing_and_the_next_is_whole(work, error):
    blocks = Blocks(dense_column("chunks"), Budget(work, MIB, MIB))

    def cut_short():
        for start, _ in blocks:
            if start:
                raise error

    # A pool with room for one pass's buffers alone.
    with peak_on(work, pool_limit=MIB + 4096):
        for _ in range(3):
            try:
                cut_short()
            except error:
                continue
            pytest.fail("the error was lost")
        passed = np.concatenate([host(block.values).copy() for _, block in blocks])
    np.testing.assert_array_equal(passed, VALUES)


def test_running_out_of_memory_evicts_and_offers_less():
    rows, offered = Dense(VALUES), []
    rows.derived("copy", "cpu", VALUES.copy)

    def attempt(budget):
        offered.append(budget)
        if budget.work_bytes > 16 * MIB:
            raise MemoryError
        return cache.cached_bytes("cpu")

    assert within_memory(backend_for("cpu"), attempt) == 0
    assert [budget.row_bytes for budget in offered] == [None, 1024 * MIB, 256 * MIB, 64 * MIB]


def test_no_memory_at_all_is_our_error():
    with pytest.raises(OutOfMemoryError, match="out of memory"):
        within_memory(backend_for("cpu"), lambda _: np.empty(1 << 60, np.uint8))
