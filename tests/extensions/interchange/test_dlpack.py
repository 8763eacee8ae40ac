import ctypes
import gc

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.extensions.interchange.capsules import capsule_name, struct_in
from arrowgpu.vectors.row_moves import address_of
from arrowgpu.vectors.value_types import BFLOAT16, VALUE_TYPES

X = np.arange(48, dtype=np.float32).reshape(4, 12)
READ_ONLY, IS_COPIED = 1, 2


class Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned` in 64-bit words, laid out here apart from the package's own."""

    _WORDS = (
        "version",
        "manager",
        "deleter",
        "flags",
        "data",
        "device",
        "kind",
        "shape",
        "strides",
        "byte_offset",
    )
    _fields_ = tuple((name, ctypes.c_uint64) for name in _WORDS)


class Producer:
    """Offers DLPack and nothing else. `edit` may change the struct, and `old` predates versions."""

    def __init__(self, array, edit=None, old=False):
        self.array, self.edit, self.old = array, edit, old

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None, **options):
        if self.old and options:
            raise TypeError("unexpected keyword argument")
        capsule = self.array.__dlpack__(stream=stream, **options)
        if self.edit:
            self.edit(struct_in(capsule, b"dltensor_versioned", Versioned))
        return capsule


def native(values, device):
    return values.copy() if device == "cpu" else pytest.importorskip("cupy").asarray(values)


def start_of(column):
    return address_of(column._vectors.values)


def flags_of(capsule):
    return struct_in(capsule, b"dltensor_versioned", Versioned).flags


@pytest.fixture
def versioned(device):
    """NumPy 2.0 has no DLPack 1.0."""
    if device == "cpu":
        pytest.importorskip("numpy", "2.1")


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("could not import a CUDA build of torch")
    return torch


@pytest.fixture
def jax_device(device):
    jax = pytest.importorskip("jax")
    try:
        return jax.devices("cpu" if device == "cpu" else "gpu")[0]
    except RuntimeError:
        pytest.skip("could not import a CUDA build of JAX")


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_every_value_type_goes_out_and_in_without_a_copy(versioned, device, dtype):
    column = ag.tensor(X.reshape(4, 3, 4).astype(dtype)).to_device(device)
    received = ag.tensor(Producer(column), copy=False)
    assert (received.device, start_of(received)) == (device, start_of(column))
    assert received.equals(column)


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_a_host_column_goes_out_and_in_on_any_numpy(dtype):
    column = ag.tensor(X.astype(dtype))
    assert ag.tensor(Producer(column)).equals(column)
    assert capsule_name(column.__dlpack__(max_version=(1, 0))).startswith(b"dltensor")


@pytest.mark.parametrize("old", [False, True])
def test_strided_input(device, old):
    array = native(X, device)
    for view, expected in [(array.T, X.T), (array[::2, 1::3], X[::2, 1::3]), (array[::-1], X[::-1])]:
        np.testing.assert_array_equal(ag.tensor(Producer(view, old=old)).stacked(), expected)


def test_a_byte_offset(versioned, device):
    def move_into_offset(struct):
        struct.data, struct.byte_offset = struct.data - 48, 48

    array = native(X, device)
    column = ag.tensor(Producer(array[1:], move_into_offset), copy=False)
    np.testing.assert_array_equal(column.stacked(), X[1:])


def test_read_only_input_is_never_written(versioned, device):
    def forbid_writes(struct):
        struct.flags |= READ_ONLY

    array = native(X, device)
    column = ag.tensor(Producer(array, forbid_writes), copy=False)
    assert start_of(column) == address_of(array)
    column[0] = X[3]
    assert column[0] == X[3] and array[0].tolist() == X[0].tolist()


def test_a_host_column_is_lent_read_only():
    pytest.importorskip("numpy", "2.1")
    column = ag.tensor(X)
    for window in (slice(None), slice(1, None, 2)):
        view = np.from_dlpack(column[window])
        assert np.shares_memory(view, column.stacked()) and not view.flags.writeable
        np.testing.assert_array_equal(view, X[window])


def test_an_unversioned_consumer_of_a_host_column_gets_a_copy():
    column = ag.tensor(X)
    assert capsule_name(column.__dlpack__()) == b"dltensor"
    received = np.from_dlpack(Producer(column, old=True))
    assert not np.shares_memory(received, column.stacked())
    np.testing.assert_array_equal(received, X)
    with pytest.raises(BufferError, match="without a copy"):
        column.__dlpack__(copy=False)


def test_the_flags_say_what_was_handed_over(versioned, device):
    column = ag.tensor(X).to_device(device)
    assert flags_of(column.__dlpack__(max_version=(1, 0))) == (READ_ONLY if device == "cpu" else 0)
    assert flags_of(column.__dlpack__(max_version=(1, 0), copy=True)) == IS_COPIED
    assert column.__dlpack_device__() == ((1, 0) if device == "cpu" else (2, 0))


def test_nothing_is_cached_while_a_consumer_or_a_capsule_lives(versioned, device):
    column = ag.tensor(X).to_device(device)
    for borrow in (
        lambda: ag.tensor(Producer(column), copy=False)[1:],
        lambda: column.__dlpack__(max_version=(1, 0)),
    ):
        held = borrow()
        gc.collect()
        assert not column._vectors.keeps_copies
        del held
        gc.collect()
        assert column._vectors.keeps_copies


def test_null_rows_and_unknown_devices_are_refused():
    with pytest.raises(BufferError, match="row 1"):
        np.from_dlpack(ag.tensor([[1], None]))
    with pytest.raises(BufferError, match=r"device \(8, 0\)"):
        ag.tensor(X).__dlpack__(dl_device=(8, 0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "complex64"])
def test_torch(versioned, torch, device, dtype):
    theirs = torch.tensor(X).to(getattr(torch, dtype)).to(device)
    column = ag.tensor(theirs, copy=False)
    assert (str(column.dtype), column.device) == (f"tensor[{dtype}, 12]", device)
    assert column.stacked().tobytes() == X.astype(dtype).tobytes()
    back = torch.from_dlpack(column)
    assert back.data_ptr() == theirs.data_ptr() == start_of(column) and back.dtype == theirs.dtype
    assert torch.from_dlpack(column[::-1]).tolist() == theirs.tolist()[::-1]
    assert ag.tensor(theirs.T).stacked().tobytes() == X.T.astype(dtype).tobytes()


def test_torch_rows_gradients_and_dtypes(torch, device):
    theirs = torch.tensor(X, device=device, requires_grad=True)
    for data in (theirs, list(theirs)):
        column = ag.tensor(data, dtype=torch.float16)
        assert column.device == device
        np.testing.assert_array_equal(column.stacked(), X.astype("float16"), strict=True)
    with pytest.raises(ag.ArrowGpuError, match="could not be read through DLPack"):
        ag.tensor(theirs.detach().to(torch.float8_e5m2))


@pytest.mark.parametrize("dtype", [np.dtype("float32"), BFLOAT16], ids=str)
def test_jax(jax_device, device, dtype):
    import jax

    theirs = jax.device_put(X.astype(dtype), jax_device)
    column = ag.tensor(theirs, copy=False)
    assert (column.device, start_of(column)) == (device, theirs.unsafe_buffer_pointer())
    column[0] = X[3]
    assert np.asarray(theirs).tobytes() == X.astype(dtype).tobytes()
    back = jax.dlpack.from_dlpack(column)
    assert back.dtype == dtype and np.asarray(back).tobytes() == X[[3, 1, 2, 3]].astype(dtype).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tvm_ffi(device, dtype):
    tvm_ffi = pytest.importorskip("tvm_ffi")
    column = ag.tensor(X, dtype=dtype).to_device(device)
    theirs = tvm_ffi.from_dlpack(column, require_alignment=64, require_contiguous=True)
    assert (tuple(theirs.shape), str(theirs.dtype)) == (X.shape, dtype)
    for _ in range(2):
        assert ag.tensor(theirs).equals(column)


@pytest.mark.gpu
def test_the_consumer_may_ask_for_the_other_device():
    pytest.importorskip("numpy", "2.1")
    cupy = pytest.importorskip("cupy")
    column = ag.tensor(X)
    uploaded = cupy.from_dlpack(column.__dlpack__(max_version=(1, 0), dl_device=(2, 0)))
    np.testing.assert_array_equal(uploaded.get(), X)
    np.testing.assert_array_equal(np.from_dlpack(column.to_device("cuda:0"), device="cpu"), X)


@pytest.mark.gpu
def test_a_producer_still_writing_on_another_stream_gives_its_final_values():
    torch = pytest.importorskip("torch")
    theirs = torch.zeros(1000, 64, device="cuda")
    ag.tensor(theirs.fill_(0))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        theirs.fill_(7)
        column = ag.tensor(theirs)
        theirs.fill_(9)
    assert (column.stacked() == 7).all()


@pytest.mark.gpu
def test_a_consumer_on_another_stream_waits_for_our_writes():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    column = ag.tensor(np.zeros((1000, 64), np.float32)).to_device("cuda:0")
    lent = column.to_cupy(copy=False)
    lent.fill(1)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as ours:
        with torch.cuda.stream(torch.cuda.ExternalStream(ours.ptr)):
            torch.cuda._sleep(200_000_000)
        lent.fill(7)
        with torch.cuda.stream(torch.cuda.Stream()):
            seen = torch.from_dlpack(column).cpu()
    assert (seen.numpy() == 7).all()
