"""Seeded data on which an error bound is most likely to fail."""

import numpy as np

from arrowgpu.vectors.value_types import BFLOAT16

SEEDS = range(42)


def hard_case(seed):
    """Rows and queries over many scales, offsets, value types and shapes of distribution."""
    random = np.random.default_rng(seed)
    count, width = (
        int(random.integers(130, 700)),
        int(random.choice([1, 2, 7, 64, 100, 129, 384, 1000, 4000])),
    )
    shape = count + 12, width
    values = [
        lambda: random.standard_normal(shape),
        lambda: random.standard_cauchy(shape),
        # All products have one sign, so rounding in their sum cannot cancel.
        lambda: random.uniform(0.9, 1, shape) * random.choice([-1, 1], (shape[0], 1)),
        # Each value is half a step from a code, on the side that makes the errors add up.
        lambda: np.where(np.arange(width) == 0, 127, 63.499) * random.choice([-1, 1], (shape[0], 1)),
        lambda: random.standard_normal(shape) * 10 ** random.uniform(-6, 6, (shape[0], 1)),
        lambda: random.standard_normal(shape) * (random.random(shape) < 0.05) + 1e-9,
    ][seed % 6]()
    values = values / np.abs(values).max() + random.choice([0, 0, 1, 1e3]) * random.standard_normal(width)
    values /= np.abs(values).max()
    dtype, scale = [
        ("f4", 10 ** random.uniform(-30, 30)),
        ("f8", 10 ** random.uniform(-50, 50)),
        ("f4", 1),
        ("f2", 6e4),
        (BFLOAT16, 1e10),
        ("i2", 3e4),
        ("i8", 9e18),
    ][seed % 7]
    queries = values[count:] * scale * 10 ** random.choice([0, 0, 0, -3, 3], (12, 1)).astype(float)
    rows = (values[:count] * scale).astype(dtype)
    return rows, np.concatenate([queries, rows[:4].astype(np.float64)])


def in_groups(seed):
    """The same rows, shrunk towards a few of their number by very different factors, some to exact copies.

    Half of the queries lie midway between two rows, where the bound on a cell is tightest.
    """
    (rows, queries), random = hard_case(seed), np.random.default_rng(seed)
    wide, group = rows.astype(np.float64), random.integers(0, 6, len(rows))
    factors = random.choice([0, 1e-7, 1e-4, 1e-2, 0.3], 6)[group, None]
    rows = (wide[group] * (1 - factors) + wide * factors).astype(rows.dtype)
    queries[:8] = rows[:8].astype(np.float64) / 2 + rows[8:16].astype(np.float64) / 2
    queries[-4:] = rows[:4].astype(np.float64)
    return rows, queries
