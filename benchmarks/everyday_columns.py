"""Columns of the kinds that people have: repeated rows, unscaled tables, flags, coordinates and more.

`make(name, xp, count, seed, base)` builds one with `xp`, which is NumPy or CuPy.
"""

from collections.abc import Callable
from typing import Any

Array = Any


class _Draws:
    """Random arrays of `count` rows."""

    def __init__(self, xp: Any, count: int, seed: int) -> None:
        self.xp, self.count, self._random = xp, count, xp.random.default_rng(seed)

    def normal(self, width: int, count: int | None = None) -> Array:
        return self._random.standard_normal((count or self.count, width), dtype=self.xp.float32)

    def uniform(self, width: int, count: int | None = None) -> Array:
        return self._random.random((count or self.count, width), dtype=self.xp.float32)

    def choice(self, kinds: int, skew: float = 0.0) -> Array:
        """One of `kinds` for each row. Kind i has weight (i + 1) ** -skew."""
        edges = self.xp.cumsum((self.xp.arange(kinds) + 1.0) ** -skew)
        return self.xp.searchsorted(edges[:-1], self._random.random(self.count) * edges[-1])

    def unit(self, rows: Array) -> Array:
        rows /= self.xp.linalg.norm(rows, axis=1, keepdims=True)
        return rows

    def beside(self, *parts: Array) -> Array:
        return self.xp.concatenate(parts, axis=1)


def _embeddings(draw: _Draws, width: int) -> Array:
    """Unit rows around topics, with a decaying spectrum that lies along no axis."""
    rows = draw.normal(width)
    rows += draw.normal(width, 2000)[draw.choice(2000, 0.5)]
    rows *= (draw.xp.arange(width, dtype=rows.dtype) + 8) ** -0.5
    return draw.unit(rows @ draw.xp.linalg.qr(draw.normal(width, width))[0])


def _offset_embeddings(draw: _Draws) -> Array:
    return draw.unit(_embeddings(draw, 384) + 2 * draw.unit(draw.normal(384, 1)))


def _outlier_embeddings(draw: _Draws) -> Array:
    rows = 10 * _embeddings(draw, 768)
    rows[:, 5::256] += (1 + 0.25 * draw.normal(3)) * draw.xp.asarray([200, 80, -40], rows.dtype)
    return rows


def _repeats(draw: _Draws, base: Array, jitter: float) -> Array:
    """Three rows in ten repeat one of the first thousand, some far more often than others."""
    rows, repeated = base.copy(), draw.xp.flatnonzero(draw.uniform(1) < 0.3)
    rows[repeated] = base[draw.choice(min(1000, len(base)), 1.0)[repeated]]
    if jitter:
        rows[repeated] += jitter * draw.normal(base.shape[1], len(repeated))
    return rows


def _zeros(draw: _Draws) -> Array:
    return draw.unit(draw.normal(384)) * (draw.xp.arange(draw.count) % 100 > 0)[:, None]


def _blobs(draw: _Draws, width: int, blobs: int) -> Array:
    return draw.normal(width) + 20 * (draw.uniform(width, blobs) - 0.5)[draw.choice(blobs)]


def _table(draw: _Draws) -> Array:
    """A sum of money, five counts, ten scores and sixteen flags, none of them scaled."""
    money, counts = draw.xp.exp(draw.normal(1) + 10), draw.xp.floor(80 * draw.uniform(5))
    return draw.beside(money, counts, draw.normal(10), draw.uniform(16) < 0.1)


def _places(draw: _Draws) -> Array:
    """Latitude and longitude around towns of very different sizes."""
    towns = draw.uniform(2, 3000) * draw.xp.asarray([120.0, 360.0]) - draw.xp.asarray([50.0, 180.0])
    return towns[draw.choice(3000, 1.0)] + 0.05 * draw.normal(2)


def _one_hot(draw: _Draws) -> Array:
    fields = [draw.choice(kinds, 1.0)[:, None] == draw.xp.arange(kinds) for kinds in (2, 5, 7, 12, 30, 72)]
    return draw.beside(*fields)


def _ratings(draw: _Draws) -> Array:
    """Answers from 1 to 5 to twenty questions, driven by three traits."""
    opinions = 3 + 0.5 * draw.normal(3) @ draw.normal(20, 3) + 0.6 * draw.normal(20)
    return draw.xp.clip(draw.xp.rint(opinions), 1, 5)


def _point_cloud(draw: _Draws) -> Array:
    """A scan of rolling ground, densest near the scanner, in map coordinates."""
    ground = draw.normal(2) * draw.xp.exp(2 + draw.normal(1))
    height = draw.xp.sin(ground / 7).sum(axis=1, keepdims=True) + 0.01 * draw.normal(1)
    return draw.beside(ground, height) + draw.xp.asarray([4.5e5, 5.4e6, 300.0])


def _events(draw: _Draws) -> Array:
    """A year of Unix times, beside features of unit scale."""
    seconds = 1.7e9 + 3.15e7 * draw.uniform(1).astype(draw.xp.float64)
    return draw.beside(seconds, draw.normal(15))


def _scales(draw: _Draws) -> Array:
    """Clusters whose radii run from a ten-thousandth to ten."""
    cluster = draw.choice(60, 0.5)
    radii = 10 ** (5 * draw.uniform(1, 60) - 4)
    return 30 * draw.normal(96, 60)[cluster] + radii[cluster] * draw.normal(96)


def _far_groups(draw: _Draws) -> Array:
    return draw.normal(128) + 1000 * draw.normal(128, 2)[draw.choice(2)]


# Each of these takes the place of a real model's embeddings where those are not at hand.
STAND_INS: dict[str, Callable[[_Draws], Array]] = {
    "glosses": lambda draw: _embeddings(draw, 384),
    "e5": _offset_embeddings,
    "gpt2": _outlier_embeddings,
}
_FROM_GLOSSES: dict[str, Callable[[_Draws, Array], Array]] = {
    "copies": lambda draw, base: _repeats(draw, base, 0),
    "near_copies": lambda draw, base: _repeats(draw, base, 1e-4),
    "items": lambda draw, base: base[:, :128] * draw.xp.exp(draw.normal(1)),
}
_DRAWN: dict[str, Callable[[_Draws], Array]] = {
    "zeros": _zeros,
    "blobs_384": lambda draw: _blobs(draw, 384, 100),
    "blobs_32": lambda draw: _blobs(draw, 32, 10),
    "table": _table,
    "flags": lambda draw: draw.uniform(64) * (draw.xp.arange(64) + 1) < 0.3,
    "places": _places,
    "layout": lambda draw: 6 * draw.normal(5, 300)[draw.choice(300, 0.7)] + 0.15 * draw.normal(5),
    "all_equal": lambda draw: draw.xp.repeat(draw.normal(128, 1), draw.count, axis=0),
    "far_groups": _far_groups,
    "one_hot": _one_hot,
    "ratings": _ratings,
    "point_cloud": _point_cloud,
    "events": _events,
    "scales": _scales,
    "low_rank": lambda draw: draw.normal(6) @ draw.normal(256, 6) + 1e-3 * draw.normal(256),
}
_FLOAT64 = {"places", "point_cloud", "events"}

METRICS = {
    **dict.fromkeys([*STAND_INS, *_FROM_GLOSSES], "cosine"),
    **dict.fromkeys(_DRAWN, "euclidean"),
    "items": "dot",
}
"""Every column's name, and the metric that it is searched by."""


def make(name: str, xp: Any, count: int, seed: int = 0, base: Array | None = None) -> Array:
    """`count` contiguous rows of the column `name`.

    `base` holds real embeddings in an array of `xp`: the column itself for a name in `STAND_INS`, and
    glosses for "copies", "near_copies" and "items". Without it a stand-in is drawn. Other columns ignore it.
    """
    draw = _Draws(xp, count, seed)
    if name in _DRAWN:
        rows = _DRAWN[name](draw)
    else:
        rows = STAND_INS.get(name, STAND_INS["glosses"])(draw) if base is None else base[:count]
        if len(rows) < count:
            raise ValueError(f"{name} needs {count} base rows, not {len(rows)}")
        if name in _FROM_GLOSSES:
            rows = _FROM_GLOSSES[name](draw, rows)
    return xp.ascontiguousarray(rows, xp.float64 if name in _FLOAT64 else xp.float32)
