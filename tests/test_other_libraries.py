"""Each library that knows no vector column takes ours after one call, and gets the right values."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import arrowgpu as ag
from tests.frames.test_plain import PLAIN, SPARSE, in_library
from tests.libraries import Arrow, Cudf, Pandas, PandasOnDevice, Polars, _fixture_over
from tests.reference import normal

library = _fixture_over(Pandas, PandasOnDevice, Polars, Arrow, Cudf)

ROWS, PRICE = normal(200, 3), normal(1, 200, seed=1)[0]
MATRIX, TARGET = np.column_stack([PRICE, ROWS]), PRICE + 5 * ROWS[:, 1]
NAMES = ["price", "v_0", "v_1", "v_2"]


@pytest.fixture
def features(library):
    return in_library(library, pd.DataFrame({"price": PRICE, "v": ag.tensor(ROWS)}))


@pytest.fixture
def mixed(library):
    vectors = ag.tensor([[0.5, 1], [2, 3], None, [4, 5]])
    frame = pd.DataFrame({"id": [7, 8, 9, 2**62 + 1], "v": vectors, "s": ag.sparse(SPARSE, dim=9)})
    return in_library(library, frame)


MIXED = {"id": [7, 8, 9, 2**62 + 1], "v": [[0.5, 1], [2, 3], None, [4, 5]], "s": PLAIN}


def on_host(frame):
    """These libraries take no cuDF frame, whatever its columns."""
    return frame.to_arrow() if type(frame).__module__.startswith("cudf") else frame


@pytest.fixture(params=["xgboost", "lightgbm"])
def booster(request):
    module = pytest.importorskip(request.param)
    if request.param == "xgboost":
        return lambda: module.XGBRegressor(n_estimators=5, n_jobs=1)
    return lambda: module.LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1)


def test_boosters_take_an_expanded_frame(booster, features):
    wide = on_host(ag.gpuvec(features).expand())
    model = booster().fit(wide, TARGET)
    assert list(model.feature_names_in_) == NAMES
    np.testing.assert_array_equal(model.predict(wide), booster().fit(MATRIX, TARGET).predict(MATRIX))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("sparse", [False, True])
def test_boosters_follow_flatten(booster, library, sparse):
    vectors = ag.sparse(ROWS) if sparse else ag.tensor(ROWS)
    features = in_library(library, pd.DataFrame({"price": PRICE, "v": vectors}))
    model = make_pipeline(ag.Flatten(), booster()).fit(features, TARGET)
    np.testing.assert_allclose(model.predict(features), booster().fit(MATRIX, TARGET).predict(MATRIX), 1e-6)


@pytest.mark.parametrize("selection", [["price", "v"], "v"])
def test_column_transformer(library, selection):
    if isinstance(library, Cudf | Arrow):
        pytest.skip("ColumnTransformer takes pandas and Polars")
    shops = np.arange(200) % 2
    frame = in_library(library, pd.DataFrame({"shop": shops, "price": PRICE, "v": ag.tensor(ROWS)}))
    columns = ColumnTransformer([("hot", OneHotEncoder(), ["shop"]), ("flat", ag.Flatten(), selection)])
    model = make_pipeline(columns, LinearRegression()).fit(frame, 5 * ROWS[:, 1])
    first = int(selection == "v")
    np.testing.assert_array_equal(
        columns.transform(frame), np.column_stack([1 - shops, shops, MATRIX[:, first:]])
    )
    assert columns.get_feature_names_out()[2:].tolist() == [f"flat__{name}" for name in NAMES[first:]]
    np.testing.assert_allclose(model[-1].coef_[-3:], [0, 5, 0], atol=1e-6)


def test_hugging_face_datasets(mixed):
    datasets = pytest.importorskip("datasets")
    plain = on_host(ag.to_plain(mixed))
    library = type(plain).__module__.partition(".")[0]
    dataset = getattr(datasets.Dataset, f"from_{library}", datasets.Dataset)(plain)
    assert dataset.to_dict() == MIXED
    assert dataset.with_format("numpy")[1]["v"].tolist() == [2, 3]


def test_duckdb(mixed):
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect() as database:
        database.register("plain", on_host(ag.to_plain(mixed)))
        assert database.sql("select id, v::float[], s from plain").fetchall() == list(
            zip(*MIXED.values(), strict=True)
        )
        found = database.sql("select 10 * v[1] + v[2], s.indices[1] from plain").fetchall()
    assert found == [(6, 1), (23, None), (None, None), (45, 0)]


def test_a_torch_data_loader(features):
    data = pytest.importorskip("torch.utils.data")
    batches = list(data.DataLoader(ag.Flatten().fit_transform(features), batch_size=64))
    assert [tuple(batch.shape) for batch in batches] == [(64, 4)] * 3 + [(8, 4)]
    np.testing.assert_array_equal(np.concatenate([batch.numpy() for batch in batches]), MATRIX, strict=True)


def test_a_torch_dataset_with_targets(features):
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.from_dlpack(ag.tensor(features)), torch.from_numpy(TARGET))
    rows, targets = next(iter(torch.utils.data.DataLoader(dataset, batch_size=8)))
    np.testing.assert_array_equal(
        np.column_stack([rows.cpu(), targets]), np.column_stack([MATRIX, TARGET])[:8]
    )
