"""`where` as an expression of Polars or pyarrow."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrowgpu as ag
from tests.filters.carriers import Arrow, Parquet, Polars, line, table_of

pl = pytest.importorskip("polars")

YEARS = pa.array([2019, 2021, None, 2022, 2020])
OWN = [pytest.param(Polars, pl.col, id="Polars"), pytest.param(Arrow, pc.field, id="pyarrow")]


@pytest.mark.parametrize(("kind", "field"), OWN)
def test_on_its_own_frame_and_null_is_false(kind, field, backend):
    passing = kind().load(YEARS)
    assert passing(field("x") > 2020) == [1, 3]
    assert passing(~(field("x") > 2020) | field("x").is_null()) == [0, 2, 4]
    positions = ag.gpuvec(kind().frame(YEARS)).kneighbors([[9]], k=1, where=field("x") < 2022)[1]
    assert positions.tolist() == [[4]]


def test_a_constant_holds_for_every_row():
    assert Polars().load(YEARS)(pl.lit(True)) == Arrow().load(YEARS)(pc.scalar(True)) == [0, 1, 2, 3, 4]


def test_many_chunks_keep_their_order():
    keys = np.random.default_rng(0).integers(1000, size=100_000)
    table = pa.Table.from_batches(table_of(pa.array(keys)).to_batches(997))
    hits = ag.gpuvec(table).search([0], k=1000, where=pc.field("x") == 7)
    assert hits["id"].to_pylist() == np.flatnonzero(keys == 7).tolist()


def test_a_record_batch_and_a_table_of_no_rows():
    (batch,) = table_of(YEARS).to_batches()
    assert ag.gpuvec(batch).search([0], where=pc.field("x") > 2020)["id"].to_pylist() == [1, 3]
    assert len(ag.gpuvec(table_of(YEARS)[:0]).search([0], where=pc.field("x") > 2020)) == 0


@pytest.mark.parametrize(("kind", "field"), OWN)
def test_mistakes(kind, field):
    passing = kind().load(YEARS)
    with pytest.raises(ag.ArrowGpuError, match=r"cannot evaluate the expression.*month"):
        passing(field("month") > 1)
    with pytest.raises(ag.ArrowGpuError, match="compare it with something"):
        passing(field("x"))


def test_polars_must_give_one_boolean_a_row():
    passing = Polars().load(YEARS)
    with pytest.raises(ag.ArrowGpuError, match="2 columns"):
        passing(pl.col("id", "x") > 1)
    with pytest.raises(ag.ArrowGpuError, match="4 values and the frame has 5 rows"):
        passing(pl.col("x").drop_nulls() > 1)


@pytest.mark.parametrize(("kind", "field"), OWN)
def test_elsewhere_the_refusal_names_triples_which_work(carrier, kind, field):
    if type(carrier) in (kind, Parquet):
        pytest.skip("the expression's own library, or no search")
    passing = carrier.load(YEARS)
    with pytest.raises(TypeError, match=r"\(column, op, value\) triples") as caught:
        passing(field("x") > 2020)
    assert isinstance(caught.value, ag.ArrowGpuError)
    assert passing(("x", ">", 2020)) == [1, 3]


@pytest.mark.parametrize("field", [pl.col, pc.field])
def test_a_series_and_an_index_have_no_frame(field):
    series = pd.Series(ag.tensor(line(5)))
    for search in (series.gpuvec.kneighbors, series.gpuvec.build_index("flat").search):
        with pytest.raises(ag.ArrowGpuError, match=r"no frame.*boolean mask"):
            search([[0]], where=field("x") > 1)
