"""PCA and Ridge on a column several times the memory that they may use."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import arrowgpu as ag
from tests.estimators.linear_cases import graded, terms
from tests.libraries import tensors_of
from tests.peaks import peak_on

LIMIT = 4 << 20
FITS = {
    "axes": lambda rows, y: ag.PCA(3).fit(rows).components_,
    "axes by passes": lambda rows, y: ag.PCA(3, svd_solver="arpack").fit(rows).components_,
    "coordinates": lambda rows, y: ag.PCA(1).fit_transform(rows),
    "coefficients": lambda rows, y: ag.Ridge().fit(rows, y).coef_,
}


@pytest.fixture(scope="module")
def rows():
    return graded(50_000, 96, decay=0.7)


@pytest.fixture(scope="module")
def mapped(rows, tmp_path_factory):
    path, table = str(tmp_path_factory.mktemp("linear") / "rows.arrow"), pa.table({"v": tensors_of(rows)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=7001)
    return pa.ipc.open_file(pa.memory_map(path)).read_all()


@pytest.mark.parametrize("fit", FITS)
def test_a_mapped_file_of_many_batches_stays_inside_the_limit(backend, rows, mapped, fit):
    y = rows[:, 0].astype(np.float64)
    expected = FITS[fit](rows, y)
    with ag.option_context(memory_limit=LIMIT), peak_on(backend) as peak:
        found = FITS[fit](mapped, y)
    assert_allclose(found, expected, atol=1e-6 if fit == "coordinates" else 1e-9)
    assert 0 < peak.nbytes <= LIMIT


@pytest.mark.gpu
@pytest.mark.parametrize("make", [lambda: graded(200_000, 128, decay=0.7), lambda: terms(200_000, 1000)])
def test_solving_on_the_device_stays_inside_the_limit(make):
    rows, limit = make(), 48 << 20
    for fit in ("axes", "axes by passes"):
        with ag.option_context(device="cuda", memory_limit=limit), peak_on("cuda") as peak:
            found = FITS[fit](rows, None)
        assert_allclose(found, FITS[fit](rows, None), atol=1e-7)
        assert 0 < peak.nbytes <= limit


@pytest.mark.gpu
@pytest.mark.parametrize("fit", FITS)
def test_a_full_device_means_smaller_blocks(rows, fit):
    with ag.option_context(device="cuda"):
        with peak_on("cuda", pool_limit=rows.nbytes // 2):
            found = FITS[fit](rows, rows[:, 0])
        assert_allclose(found, FITS[fit](rows, rows[:, 0]), atol=1e-6)
