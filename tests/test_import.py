import pytest

from tests.processes import run_python

FORKING = """
import multiprocessing, arrowgpu as ag, pandas as pd
frame = pd.DataFrame({"v": ag.tensor([[0, 1], [2, 3], [4, 5]])})

def search():
    try:
        print(frame.gpuvec.search([4, 5], k=2).index.tolist(), flush=True)
    except ag.ArrowGpuError as error:
        print(error, flush=True)

def in_a_fork():
    child = multiprocessing.get_context("fork").Process(target=search)
    child.start()
    child.join()

in_a_fork()
search()
in_a_fork()
"""


def test_importing_and_searching_on_the_cpu_load_no_optional_or_slow_package():
    program = """
import sys, arrowgpu as ag, pandas as pd
heavy = {"cupy", "cudf", "pylibcudf", "polars", "sklearn", "torch", "jax", "dask", "pyarrow.flight"}
print(sorted(heavy & set(sys.modules)))
pd.DataFrame({"v": ag.tensor([[0, 1]])}).gpuvec.search([0, 1])
print(sorted(heavy & set(sys.modules)))
"""
    assert run_python(program, ARROWGPU_DEVICE="cpu").splitlines() == ["[]", "[]"]


def test_a_fork_works_before_and_after_work_on_the_cpu():
    assert run_python(FORKING, ARROWGPU_DEVICE="cpu").splitlines() == ["[2, 1]"] * 3


@pytest.mark.gpu
def test_a_fork_works_after_import_and_advises_spawn_after_gpu_work():
    after_import, in_the_parent, after_work = run_python(FORKING, ARROWGPU_DEVICE="cuda").splitlines()
    assert after_import == in_the_parent == "[2, 1]"
    assert "spawn" in after_work
