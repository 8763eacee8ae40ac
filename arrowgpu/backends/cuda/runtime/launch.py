"""The one way in which kernels are launched.

A kernel takes a single struct. Its fields, read from the source, are the launch's keyword arguments,
and each array is checked against its field for type, layout and device. A pointer takes a contiguous array,
and `Rows<T>` one whose rows are contiguous and may lie apart.
"""

import re
import struct
from functools import cache
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from arrowgpu.backends.cuda.runtime import compiler
from arrowgpu.backends.cuda.runtime.card import Card, card_at
from arrowgpu.vectors.value_types import BFLOAT16

C_TYPES: dict[np.dtype, str] = {
    np.dtype("float16"): "Float16",
    BFLOAT16: "BFloat16",
    np.dtype("float32"): "float",
    np.dtype("float64"): "double",
    np.dtype("int8"): "signed char",
    np.dtype("int16"): "short",
    np.dtype("int32"): "int",
    np.dtype("int64"): "long long",
    np.dtype("uint8"): "unsigned char",
    np.dtype("uint16"): "unsigned short",
    np.dtype("uint32"): "unsigned",
    np.dtype("uint64"): "unsigned long long",
}
ALL_C_TYPES = C_TYPES | {
    np.dtype(bool): "bool",
    np.dtype("complex64"): "Complex64",
    np.dtype("complex128"): "Complex128",
}
_POINTEES: dict[str, Any] = {name: dtype for dtype, name in ALL_C_TYPES.items()} | {
    # Arrays of these structs are held as arrays of their fields.
    **dict.fromkeys(["TileBounds", "QueryBounds", "Seed"], np.dtype("float32")),
    **dict.fromkeys(["ScoreMap", "SplitFacts", "RowFacts", "QueryFacts"], np.dtype("float64")),
    "Candidate": np.dtype("uint64"),
}
FEW_POSITIONS = 128
_SCALARS = {name: dtype.char for dtype, name in ALL_C_TYPES.items() if dtype.kind in "biu"} | {
    "long long": "q",
    "unsigned long long": "Q",
    "float": "f",
    "double": "d",
    "FewPositions": f"{8 * FEW_POSITIONS}s",
}
# Kernels that only move bits take arrays of any type as words.
_ANY_TYPE = "Word"


class Variant(NamedTuple):
    """A kernel file and the macros to compile it with. A generated kernel brings its own `text`."""

    file: str
    macros: tuple[tuple[str, object], ...] = ()
    text: str = ""


def variant(file: str, value_type: np.dtype | None = None, **macros: object) -> Variant:
    """A macro that is given a NumPy type stands for the C++ one."""
    if value_type is not None:
        macros["VALUE"] = value_type
    named = ((name, ALL_C_TYPES[v] if isinstance(v, np.dtype) else v) for name, v in macros.items())
    return Variant(file, tuple(named))


class _Field(NamedTuple):
    offset: int
    packer: struct.Struct
    form: Literal["scalar", "pointer", "rows"]
    pointee: np.dtype | None


def struct_layout(source: Variant, name: str) -> tuple[dict[str, _Field], int]:
    """The fields of the struct that the kernel `name` takes, and its size."""
    texts, macros = compiler.sources(), dict(source.macros)
    own_text = source.text or texts[source.file]
    (struct_name,) = re.findall(rf"\b{name}\(const (?:IN_PLACE )?(\w+) a\)", own_text)
    fields: dict[str, _Field] = {}
    return fields, struct.calcsize(
        _lay_out(struct_name, source.text or "".join(texts.values()), macros, fields)
    )


def _lay_out(name: str, text: str, macros: dict[str, object], fields: dict[str, _Field]) -> str:
    """Add a struct's fields to `fields`, after those of its base, and return its format."""
    ((base, body),) = re.findall(rf"struct {name} (?:: (\w+) )?{{(.*?)}};", text, re.S)
    codes = _lay_out(base, text, macros, fields) if base else "@"
    for rows, c_type, star, field in re.findall(r"^ *(?:const )?(Rows<)?([\w ]+?)([*>]?) (\w+);", body, re.M):
        # An alias such as `Value` is for the macro of its name.
        c_type = str(macros.get(c_type.upper(), c_type))
        packer = struct.Struct("Qq" if rows else "Q" if star else _SCALARS[c_type])
        codes += packer.format
        fields[field] = _Field(
            struct.calcsize(codes) - packer.size,
            packer,
            "rows" if rows else "pointer" if star else "scalar",
            _POINTEES[c_type] if star and c_type != _ANY_TYPE else None,
        )
    return codes + "0Q"


class Kernel:
    def __init__(self, source: Variant, name: str, device: int, card: Card) -> None:
        self.name, self.device = name, device
        self.fields, size = struct_layout(source, name)
        self.struct_type = np.dtype(f"V{size}")
        self.function = _module(source, device, card).get_function(name)
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self.function.ptr)
        driver.funcSetAttribute(
            self.function.ptr,
            driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            card.shared_bytes - static,
        )

    def bind(
        self, blocks: int | tuple[int, int], threads: int, shared: int = 0, /, **arguments: Any
    ) -> "Launch":
        if len(arguments) != len(self.fields):
            raise TypeError(f"{self.name} takes {list(self.fields)}, not {list(arguments)}")
        return Launch(self, blocks if isinstance(blocks, tuple) else (blocks,), threads, shared, arguments)

    def __call__(
        self, blocks: int | tuple[int, int], threads: int, shared: int = 0, /, **arguments: Any
    ) -> None:
        self.bind(blocks, threads, shared, **arguments)()


class Launch:
    """A kernel with its arguments packed, to be queued any number of times by one thread at once."""

    __slots__ = ("_arguments", "_bytes", "_call", "_grid", "_kernel")

    def __init__(
        self, kernel: Kernel, grid: tuple[int, ...], threads: int, shared: int, arguments: dict[str, Any]
    ) -> None:
        # The arguments are held so that their memory is.
        self._kernel, self._arguments = kernel, arguments
        self._bytes = bytearray(kernel.struct_type.itemsize)
        self._grid, self._call = grid, ((threads,), (np.frombuffer(self._bytes, kernel.struct_type),), shared)
        self._pack(arguments)

    def __call__(self, blocks: int | None = None, /, **changes: Any) -> None:
        """Queue it on CuPy's current stream. `changes` replace arguments, and are not held."""
        if changes:
            self._pack(changes)
        self._kernel.function(self._grid if blocks is None else (blocks,), *self._call)

    def _pack(self, arguments: dict[str, Any]) -> None:
        fields, device = self._kernel.fields, self._kernel.device
        for name, value in arguments.items():
            offset, packer, form, pointee = fields[name]
            if value is None:
                self._bytes[offset : offset + packer.size] = bytes(packer.size)
                continue
            if form == "scalar":
                packer.pack_into(self._bytes, offset, value)
                continue
            memory = value.data
            laid_out = value._c_contiguous or (form == "rows" and value[:1]._c_contiguous)
            if (pointee is not None and value.dtype != pointee) or not laid_out or memory.device_id != device:
                raise TypeError(
                    f"{self._kernel.name}: {name} must be contiguous {pointee or 'values'} on cuda:{device}"
                )
            if form == "rows":
                packer.pack_into(self._bytes, offset, memory.ptr, value.strides[0] if len(value) > 1 else 0)
            else:
                packer.pack_into(self._bytes, offset, memory.ptr)


def kernel(source: Variant, name: str | None = None) -> Kernel:
    """The kernel, loaded on the current device. It is named as its file unless `name` is given."""
    device = runtime.getDevice()
    return _kernel(source, name, device, card_at(device))


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)


def compiled(source: Variant, card: Card) -> bytes:
    return compiler.cached_cubin(
        source.file, dict(source.macros) | card.macros, card.architecture, source.text
    )


@cache
def _kernel(source: Variant, name: str | None, device: int, card: Card) -> Kernel:
    return Kernel(source, name or PurePosixPath(source.file).stem, device, card)


@cache
def _module(source: Variant, device: int, card: Card) -> Any:
    module = cupy.cuda.Module()
    module.load(compiled(source, card))
    return module
