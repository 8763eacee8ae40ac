import gc
import weakref

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.processes import run, run_python

SEARCH = """
frame = library.DataFrame({"id": [7, 8, 9], "v": [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]})
hits = frame.gpuvec.search([4, 5], k=2, where=frame["id"] > 7)
assert type(hits) is type(frame), type(hits)
assert hits["_distance"].to_numpy()[0] == 0
print(hits["id"].to_numpy().tolist(), frame["v"].gpuvec.to_numpy().shape)
"""
FOUND = "[9, 8] (3, 2)"


@pytest.mark.parametrize("name", ["polars", pytest.param("cudf", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("order", ["arrowgpu, {} as library", "{} as library, arrowgpu"])
def test_either_import_order(name, order):
    pytest.importorskip(name)
    untouched = "assert 'arrowgpu' not in type(library.__spec__.loader).__module__"
    assert run_python(f"import {order.format(name)}\n{untouched}\n{SEARCH}") == FOUND


@pytest.mark.gpu
@pytest.mark.parametrize("first", ["", "import arrowgpu"], ids=["cudf.pandas first", "arrowgpu first"])
def test_under_cudf_pandas(first):
    pytest.importorskip("cudf")
    program = f"""
{first}
import cudf, cudf.pandas
cudf.pandas.install()
import arrowgpu as ag, pandas as library
{SEARCH}
print(frame["v"].gpuvec.device, cudf.pandas.is_proxy_object(ag.to_pandas(frame)), ag.to_arrow(frame).num_rows)
typed = library.DataFrame({{"id": [7, 8], "v": ag.tensor([[0, 1], [4, 5]])}})
hits = typed.gpuvec.to_gpu().gpuvec.search([4, 5], where=typed["id"] > 0)
print(hits["id"].tolist(), cudf.pandas.is_proxy_object(hits))
from tests.catalogue.under_cudf_pandas import print_faults
print_faults()
"""
    found = run_python(program, CUDF_PANDAS_RMM_MODE="cuda")
    assert found.splitlines() == [FOUND, "cuda:0 True 3", "[8, 7] True"], found


def test_a_frame_is_freed_without_the_garbage_collector():
    frame = pd.DataFrame({"embedding": ag.tensor(np.eye(3))})
    gc.disable()
    try:
        frame.gpuvec.search([1, 0, 0])
        alive = weakref.ref(frame)
        del frame
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("order", ["arrowgpu, {}", "{}, arrowgpu"])
@pytest.mark.parametrize("name", ["polars", "cudf"])
def test_a_library_whose_classes_take_no_attribute_still_imports(tmp_path, name, order):
    (tmp_path / f"{name}.py").write_text("DataFrame = Series = int")
    finished = run("-W", "error::UserWarning", "-c", f"import {order.format(name)}", PYTHONPATH=str(tmp_path))
    assert finished.returncode == 0, finished.stderr
    assert f"could not add .gpuvec to {name}" in finished.stderr


def test_a_cudf_without_its_private_modules_is_refused_at_the_first_use(tmp_path):
    (tmp_path / "cudf.py").write_text("__version__ = '24.04.00'\nclass DataFrame: pass")
    program = """
import cudf, arrowgpu as ag
try:
    cudf.DataFrame().gpuvec.search([0])
except ag.ArrowGpuError as error:
    print(error)
"""
    said = run_python(program, PYTHONPATH=str(tmp_path))
    assert "cannot work with cudf 24.04.00" in said and ".to_pandas()" in said and "26.2 to 26.10" in said


@pytest.mark.gpu
def test_a_cudf_without_an_interface_is_refused_by_name():
    pytest.importorskip("cudf")
    program = """
import cudf, arrowgpu as ag
frame = cudf.DataFrame({"v": [[0.0]]})
del cudf.core.column_accessor.ColumnAccessor._pad_key
try:
    frame.gpuvec.search([0])
except ag.ArrowGpuError as error:
    print(cudf.__version__ in str(error), error)
"""
    said = run_python(program)
    assert said.startswith("True") and "ColumnAccessor._pad_key" in said
