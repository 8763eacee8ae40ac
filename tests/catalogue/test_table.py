"""Each cell of the table of verbs: the call answers as on a pandas tensor column, or says why not."""

from functools import cache

import dask
import pytest

import arrowgpu as ag
from tests.catalogue import surface, table
from tests.catalogue.answers import assert_same, assert_unchanged, library_of, plain
from tests.catalogue.calls import CALLS, NEED_A_GPU, VERBS
from tests.catalogue.inputs import KINDS, LIBRARIES, Inputs

inputs_in = cache(Inputs)


@cache
def expected(name):
    inputs = inputs_in("pandas", "tensor")
    with ag.option_context(device="auto" if name in NEED_A_GPU else "cpu"):
        return plain(CALLS[name](inputs)(), inputs)


def cells():
    for library in LIBRARIES:
        for name in CALLS:
            on_gpu = library == "cuDF" or (name in NEED_A_GPU and table.works(name, library, "tensor"))
            yield pytest.param(name, library, marks=[pytest.mark.gpu] * on_gpu)


@pytest.mark.parametrize(("name", "library"), list(cells()))
def test_a_cell(name, library):
    pytest.importorskip(library.lower())
    if name.endswith(".plot"):
        pytest.importorskip("matplotlib")
    for kind in KINDS:
        inputs = inputs_in(library, kind)
        with dask.config.set(scheduler="synchronous"):
            if not table.works(name, library, kind):
                with pytest.raises(ag.ArrowGpuError, match=r"Dask|to_dense"):
                    plain(CALLS[name](inputs)(), inputs)
                continue
            result = CALLS[name](inputs)()
            is_left_alone = name == "frame.expand" and kind == "sparse"
            assert_same(
                plain(result, inputs), plain(inputs.frame, inputs) if is_left_alone else expected(name)
            )
            if library != "Dask":
                assert_unchanged(inputs)
        if name in VERBS and library_of(result):
            assert library_of(result) == ("pandas" if library == "cuDF" and "to_cpu" in name else library)


def test_the_catalogue_has_every_verb_and_method():
    owners = "frame", "series", "Index", *surface.OF_VECTORS
    classes = surface.classes()
    assert CALLS.keys() == {f"{owner}.{name}" for owner in owners for name in surface.members(classes[owner])}


def test_the_page_is_up_to_date():
    """`python -m tests.catalogue.table` rewrites it."""
    page = table.PAGE.read_text()
    assert "| Of | Calls |" in page
    assert page == table.updated_page()
