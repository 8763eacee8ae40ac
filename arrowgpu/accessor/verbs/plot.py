"""A map of a column's rows in two dimensions: markers for a few, and one image for many."""

from typing import TYPE_CHECKING, Any

import numpy as np

from arrowgpu.accessor.verbs.row_values import row_values
from arrowgpu.backends.placement import move, move_array
from arrowgpu.errors import InvalidTypeError, MissingPackageError
from arrowgpu.estimators.inputs import samples_in
from arrowgpu.estimators.parameters import flag
from arrowgpu.estimators.pca import PCA
from arrowgpu.estimators.samples import Samples
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import vector_column
from arrowgpu.vectors.kinds import densified

if TYPE_CHECKING:
    from arrowgpu.accessor.verbs.plot_colours import Colouring

_MOST_MARKERS = 20_000
_ROWS_PER_CELL = 4
_MOST_CELLS_ACROSS = 600
_FAINTEST = 0.3
_STRAY_SHARE = 0.001


def plot(frame: Adapter, on: Any, color: Any, ax: Any, categorical: bool | None) -> Any:
    try:
        from matplotlib.axes import Axes

        from arrowgpu.accessor.verbs import plot_colours
    except ImportError as error:
        raise MissingPackageError(
            f"plot needs Matplotlib ({error}); install the extra with: pip install 'arrowgpu[plot]'"
        ) from None
    if ax is not None and not isinstance(ax, Axes):
        raise InvalidTypeError(f"ax must be one set of Matplotlib axes, not a {type(ax).__name__}")
    samples = samples_in(frame, vector_column(frame, on))
    values, name = (
        (None, None) if color is None else row_values(frame, color, "color", "for vectors, pass their norm")
    )
    if values is not None:
        values = values.infer_objects()
        categorical = (
            plot_colours.looks_categorical(values)
            if categorical is None
            else flag("categorical", categorical)
        )
        if not categorical and plot_colours.kind_of(values) not in "biufMm":
            raise InvalidTypeError(
                f"color: a colour bar needs numbers, not {values.dtype}; leave out categorical"
            )
    points, labels = _points(samples)
    drawn = np.ones(len(points), bool) if samples.live is None else samples.live.copy()
    extent = None
    if drawn.sum() > _MOST_MARKERS:
        ranges = [plot_colours.usual_range(axis[drawn], _STRAY_SHARE) for axis in points.T]
        extent, everything = (*ranges[0], *ranges[1]), int(drawn.sum())
        for axis, (low, high) in zip(points.T, ranges, strict=True):
            drawn &= (axis >= low) & (axis <= high)
        if strays := everything - int(drawn.sum()):
            labels[0] += f"\n{strays:,} far-off row(s) not shown"
    colouring: Colouring = plot_colours.Plain(int(drawn.sum()))
    if values is not None:
        colouring = (plot_colours.Categories if categorical else plot_colours.Scale)(values[drawn])
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(8, 6), layout="constrained").add_subplot()
    if extent is None:
        _draw_markers(ax, points[drawn], colouring)
    else:
        _draw_image(ax, points[drawn], colouring, extent)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    colouring.explain(ax, "" if name is None else str(name))
    if isinstance(colouring, plot_colours.Categories):
        colouring.name(ax, points[drawn])
    return ax


def _points(samples: Samples) -> tuple[np.ndarray, list[str]]:
    """Two host coordinates for each row, and the names of the axes."""
    rows, points, labels = samples.rows, np.zeros((len(samples), 2)), ["", ""]
    if rows.width <= 2:
        samples.find_missing()
        points[:, : rows.width] = move(densified(rows), "cpu").matrix
    elif (len(rows) if (live := samples.find_missing()) is None else live.sum()) > 1:
        pca = PCA(2, center=True, tol=1e-4).fit(samples)
        points[:] = move_array(pca._coordinates(samples), "cpu")
        labels = [
            f"principal axis {at} ({share:.1%} of the variance)"
            for at, share in enumerate(pca.explained_variance_ratio_, 1)
        ]
    return points, labels


def _draw_markers(ax: Any, points: np.ndarray, colouring: "Colouring") -> None:
    # In the rows' own order, the last category would cover the rest.
    order = np.random.default_rng(0).permutation(len(points))
    area = float(np.clip(30_000 / max(1, len(points)), 2, 36))
    ax.scatter(*points[order].T, s=area, color=colouring.of_rows()[order], alpha=0.8, linewidths=0)


def _draw_image(ax: Any, points: np.ndarray, colouring: "Colouring", extent: tuple[float, ...]) -> None:
    across = int(np.clip(np.sqrt(len(points) / _ROWS_PER_CELL), 200, _MOST_CELLS_ACROSS))
    low, high = np.array(extent[::2]), np.array(extent[1::2])
    x, y = np.minimum(((points - low) / (high - low) * across).astype(np.int64), across - 1).T
    cells = y * across + x
    counts = np.bincount(cells, minlength=across**2)
    # By the rank of its count, so that both thin and crowded regions show their structure.
    cells_up_to = np.cumsum(np.bincount(counts[counts > 0], minlength=2))
    rank = (cells_up_to[counts] - cells_up_to[1]) / max(1, cells_up_to[-1] - cells_up_to[1])
    opacity = np.where(counts > 0, _FAINTEST + (1 - _FAINTEST) * rank, 0)
    image = np.column_stack([colouring.of_cells(cells, across**2), opacity]).reshape(across, across, 4)
    ax.imshow(image, origin="lower", extent=extent, aspect="auto")
