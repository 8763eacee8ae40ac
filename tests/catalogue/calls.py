"""One small call of each public verb, estimator method and `Index` method.

An entry takes `Inputs` and prepares a call of no arguments, which gives the same answer each time.
"""

import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import arrowgpu as ag
from tests.catalogue.inputs import BLOBS

NEAR_COPY, WITHIN_A_BLOB = 0.01, 15.0
# The back ends draw other samples, so their maps agree only at the start.
_BARELY_MOVED = {"init": "random", "n_epochs": 1, "learning_rate": 1e-7}


def _shared_verbs(name, verbs):
    return {
        f"{name}.build_index": lambda x: partial(verbs(x).build_index, **_index_options(x)),
        f"{name}.dbscan": lambda x: partial(verbs(x).dbscan, WITHIN_A_BLOB),
        f"{name}.hdbscan": lambda x: partial(verbs(x).hdbscan, x.count // 6, min_samples=5),
        f"{name}.kmeans": lambda x: partial(verbs(x).kmeans, BLOBS, init=x.centres),
        f"{name}.kneighbors": lambda x: partial(verbs(x).kneighbors, x.queries, 3),
        f"{name}.pca": lambda x: partial(verbs(x).pca, 2, center=True),
        f"{name}.plot": lambda x: partial(_points, verbs(x).plot),
        f"{name}.silhouette": lambda x: partial(verbs(x).silhouette, x.scalars["blob"], metric="sqeuclidean"),
        f"{name}.to_cpu": lambda x: verbs(x).to_cpu,
        f"{name}.umap": lambda x: partial(verbs(x).umap, y=x.scalars["blob"], **_BARELY_MOVED),
        f"{name}.to_gpu": lambda x: verbs(x).to_gpu,
    }


def _points(plot):
    from matplotlib.figure import Figure

    return sum(len(drawn.get_offsets()) for drawn in plot(ax=Figure().add_subplot()).collections)


def _index_options(x):
    return {"kind": "flat"} if x.kind == "sparse" else {"n_lists": 2 * BLOBS, "random_state": 0}


def _index(x):
    return x.on_frame.build_index(**_index_options(x))


def _changed(index, change, *arguments):
    """The copy shares all its arrays with `index`, so a fault in them would show in the next call."""
    index = copy.copy(index)
    getattr(index, change)(*arguments)
    return index


def _saved_and_loaded(index):
    with tempfile.TemporaryDirectory() as folder:
        index.save(Path(folder, "index"))
        return ag.load_index(Path(folder, "index"))


def _kmeans(x):
    return ag.KMeans(BLOBS, init=x.centres)


def _pca():
    return ag.PCA(2, center=True)


def _ridge(x):
    return ag.Ridge(100.0).fit(x.series, x.frame["y"])


def _neighbours(x):
    return ag.NearestNeighbors(3, radius=NEAR_COPY).fit(x.series)


def _read(method, attribute, *arguments):
    return lambda: getattr(method(*arguments), attribute)


VERBS = {
    "frame.search": lambda x: partial(x.on_frame.search, x.queries, 3, where=("id", ">", 2)),
    "frame.hybrid_search": lambda x: partial(
        x.on_frame.hybrid_search,
        {"v": x.queries[0]},
        3,
        metrics="euclidean",
        exclude={"id": [0, 4]},
        distinct="blob",
        per_group=2,
    ),
    "frame.join_nearest": lambda x: partial(ag.gpuvec(x.few).join_nearest, x.frame, 2),
    "frame.duplicated": lambda x: partial(x.on_frame.duplicated, NEAR_COPY),
    "frame.duplicate_of": lambda x: partial(x.on_frame.duplicate_of, NEAR_COPY, keep="last"),
    "frame.drop_duplicates": lambda x: partial(x.on_frame.drop_duplicates, NEAR_COPY, by="blob"),
    "frame.knn_feature": lambda x: partial(x.on_frame.knn_feature, "y", 3, cv=2),
    "frame.eval": lambda x: partial(x.on_frame.eval, "tanh(v / norm(v)) * w", {"w": 2}),
    "frame.expand": lambda x: x.on_frame.expand,
    "frame.aggregate": lambda x: partial(x.on_frame.aggregate, "blob", weights="y"),
    "frame.rolling_mean": lambda x: partial(x.on_frame.rolling_mean, 3, by="blob", order_by="y"),
    **_shared_verbs("frame", lambda x: x.on_frame),
    **_shared_verbs("series", lambda x: x.on_series),
    "series.pairwise": lambda x: partial(x.on_series.pairwise, x.few["v"]),
    "series.gather": lambda x: partial(
        x.on_series.gather, [x.positions, [1]], reduce="mean", weights=[x.weights, [2]]
    ),
    "series.scatter": lambda x: partial(x.on_series.scatter, x.positions, x.series, "add"),
    "series.gather_elements": lambda x: partial(x.on_series.gather_elements, x.pattern),
    "series.scatter_elements": lambda x: partial(x.on_series.scatter_elements, x.pattern, "add"),
    "series.row_sum": lambda x: x.on_series.row_sum,
    "series.row_mean": lambda x: x.on_series.row_mean,
    "series.row_min": lambda x: x.on_series.row_min,
    "series.row_max": lambda x: x.on_series.row_max,
    "series.row_argmax": lambda x: x.on_series.row_argmax,
    "series.norm": lambda x: x.on_series.norm,
    "series.dot": lambda x: partial(x.on_series.dot, x.series),
    "series.distance": lambda x: partial(x.on_series.distance, x.queries[0]),
    "series.normalize": lambda x: x.on_series.normalize,
    "series.matmul": lambda x: partial(x.on_series.matmul, x.matrix),
    "series.reshape": lambda x: partial(x.on_series.reshape, (2, -1)),
    "series.astype": lambda x: partial(x.on_series.astype, "float64"),
    "series.pack_bits": lambda x: x.on_series.pack_bits,
    "series.to_dense": lambda x: x.on_series.to_dense,
    "series.to_sparse": lambda x: x.on_series.to_sparse,
    "series.to_numpy": lambda x: x.on_series.to_numpy,
    "series.to_scipy": lambda x: x.on_series.to_scipy,
    "series.to_cupy": lambda x: x.on_series.to_cupy,
    "series.device": lambda x: lambda: x.on_series.device == ("cuda:0" if x.library == "cuDF" else x.device),
}

MODELS = {
    "KMeans.fit": lambda x: _read(ag.KMeans(BLOBS, random_state=0).fit, "inertia_", x.series),
    "KMeans.fit_transform": lambda x: partial(_kmeans(x).fit_transform, x.series),
    "KMeans.predict": lambda x: partial(_kmeans(x).fit(x.series).predict, x.series),
    "KMeans.score": lambda x: partial(_kmeans(x).fit(x.series).score, x.series),
    "KMeans.transform": lambda x: partial(_kmeans(x).fit(x.series).transform, x.series),
    "KMeans.get_feature_names_out": lambda x: _kmeans(x).fit(x.series).get_feature_names_out,
    "DBSCAN.fit": lambda x: _read(ag.DBSCAN(WITHIN_A_BLOB).fit, "components_", x.series),
    "DBSCAN.fit_predict": lambda x: partial(ag.DBSCAN(WITHIN_A_BLOB).fit_predict, x.series, None, x.weights),
    "HDBSCAN.fit": lambda x: _read(ag.HDBSCAN(x.count // 6, 5).fit, "probabilities_", x.series),
    "HDBSCAN.predict": lambda x: partial(ag.HDBSCAN(x.count // 6, 5).fit(x.series).predict, x.series),
    "HDBSCAN.predict_strength": lambda x: partial(
        ag.HDBSCAN(x.count // 6, 5).fit(x.series).predict_strength, x.series
    ),
    "HDBSCAN.dbscan_clustering": lambda x: partial(
        ag.HDBSCAN().fit(x.series).dbscan_clustering, WITHIN_A_BLOB
    ),
    "PCA.fit": lambda x: _read(_pca().fit, "components_", x.series),
    "PCA.fit_transform": lambda x: partial(_pca().fit_transform, x.series),
    "PCA.transform": lambda x: partial(_pca().fit(x.series).transform, x.series),
    "PCA.inverse_transform": lambda x: partial(
        _pca().fit(x.series).inverse_transform, x.held(x.rows[:, :2].copy(), x.kind, {})["v"]
    ),
    "PCA.get_feature_names_out": lambda x: _pca().fit(x.series).get_feature_names_out,
    "UMAP.fit": lambda x: _read(ag.UMAP(**_BARELY_MOVED).fit, "graph_", x.series),
    "UMAP.fit_transform": lambda x: partial(ag.UMAP(**_BARELY_MOVED).fit_transform, x.series),
    "UMAP.transform": lambda x: partial(ag.UMAP(**_BARELY_MOVED).fit(x.series).transform, x.series),
    "UMAP.get_feature_names_out": lambda x: ag.UMAP(**_BARELY_MOVED).fit(x.series).get_feature_names_out,
    "Ridge.fit": lambda x: _read(ag.Ridge(100.0).fit, "coef_", x.series, x.frame["y"]),
    "Ridge.predict": lambda x: partial(_ridge(x).predict, x.series),
    "Ridge.score": lambda x: partial(_ridge(x).score, x.series, x.frame["y"]),
    "NearestNeighbors.fit": lambda x: _read(ag.NearestNeighbors().fit, "n_samples_fit_", x.series),
    "NearestNeighbors.kneighbors": lambda x: _neighbours(x).kneighbors,
    "NearestNeighbors.kneighbors_graph": lambda x: partial(_neighbours(x).kneighbors_graph, symmetric=True),
    "NearestNeighbors.radius_neighbors": lambda x: partial(_neighbours(x).radius_neighbors, x.rows[:7]),
    "NearestNeighbors.radius_neighbors_graph": lambda x: _neighbours(x).radius_neighbors_graph,
}

INDEXES = {
    "Index.search": lambda x: partial(
        _index(x).search, x.few["v"], 3, where=x.scalars["id"] > 2, effort=5, exclude=np.arange(7) + 4
    ),
    "Index.add": lambda x: partial(_changed, _index(x), "add", x.few["v"]),
    "Index.remove": lambda x: partial(_changed, _index(x), "remove", np.arange(0, x.count, 3)),
    "Index.tune": lambda x: partial(_changed, _index(x), "tune", 0.9, 3),
    "Index.save": lambda x: partial(_saved_and_loaded, _index(x)),
    "Index.kind": lambda x: partial(lambda index: index.kind in ("flat", "ivf"), _index(x)),
    "Index.metric": lambda x: partial(getattr, _index(x), "metric"),
    "Index.effort": lambda x: partial(lambda index: index.effort >= 1, _index(x)),
    "Index.nbytes": lambda x: partial(lambda index: index.nbytes >= x.rows.size // 2, _index(x)),
}

CALLS = VERBS | MODELS | INDEXES
OTHER_WAYS = {
    "search by maxsim": lambda x: partial(
        ag.gpuvec(x.on_series.reshape((2, -1))).kneighbors, x.queries.reshape(7, 2, -1), 3, metric="maxsim"
    ),
    "search with diversity": lambda x: partial(
        x.on_frame.search, x.queries, 3, diversity=0.5, min_distance=1
    ),
    "join that excludes": lambda x: partial(x.on_frame.join_nearest, x.frame, exclude="blob"),
    "join one to one": lambda x: partial(ag.gpuvec(x.few).join_nearest, x.frame, one_to_one=True),
    "rolling_mean by half-life": lambda x: partial(x.on_frame.rolling_mean, halflife=3, order_by="y"),
    "indexing within cells": lambda x: partial(x.on_series.__getitem__, slice(1, 9, 2)),
    "Flatten": lambda x: partial(ag.Flatten().fit_transform, x.frame),
}
"""Arguments that take other code, for the tests of memory. Their own tests try each library."""
DISTINCT = [name for name in CALLS if name[:7] != "series." or f"frame.{name[7:]}" not in CALLS]
"""Without the verbs of a series that a frame has too."""
NEED_A_GPU = {"frame.to_gpu", "series.to_gpu", "series.to_cupy"}
NEED_DENSE_ROWS = {
    "frame.rolling_mean",
    "series.gather_elements",
    "series.scatter_elements",
    "series.reshape",
}
