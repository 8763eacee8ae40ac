import numpy as np

import arrowgpu as ag
from arrowgpu.vectors.cache import Cache, cached_bytes

MIB = 1 << 20


def megabytes(count):
    return lambda: np.empty(count * MIB, np.uint8)


def test_the_least_recently_used_copy_makes_way():
    first, second, third = Cache(), Cache(), Cache()
    with ag.option_context(memory_limit=8 * MIB):
        for cache in (first, second, first, third):
            cache.get("copy", "somewhere", megabytes(3))
    assert [cache.peek("copy") is not None for cache in (first, second, third)] == [True, False, True]
    assert cached_bytes("somewhere") == 6 * MIB


def test_a_copy_past_the_limit_is_given_but_not_kept_and_evicts_nothing():
    cache = Cache()
    with ag.option_context(memory_limit=8 * MIB):
        cache.get("small", "somewhere", megabytes(1))
        assert cache.get("large", "somewhere", megabytes(7)).nbytes == 7 * MIB
    assert cache.peek("large") is None and cache.peek("small") is not None


def test_a_copy_begun_before_a_write_is_not_kept():
    cache = Cache()
    cache.get("copy", "somewhere", lambda: cache.drop() or "stale")
    assert cache.peek("copy") is None


def test_nothing_is_kept_until_the_last_loan_ends():
    cache, loans = Cache(), [np.empty(1), np.empty(1)]
    for at in range(2):
        cache.suspend_while(loans[at])
    for expected in ("first", "second", "third"):
        assert cache.get("copy", "somewhere", lambda value=expected: value) == expected
        del loans[:1]
    assert cache.get("copy", "somewhere", lambda: "fourth") == "third"
