"""The one way in which kernels are launched.

A kernel takes a single struct. Its fields, read from the source, are the launch's keyword arguments,
and each array is checked against its field for type, layout and device.
"""

import re
import struct
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from arrowgpu.backends.cuda import compiler
from arrowgpu.backends.cuda.card import current_card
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
_POINTEES = {name: dtype for dtype, name in C_TYPES.items()} | {
    "bool": np.dtype(bool),
    # Arrays of these structs are held as arrays of their fields.
    **dict.fromkeys(["TileBounds", "QueryBounds", "Seed"], np.dtype("float32")),
    "ScoreLine": np.dtype("float64"),
    "Candidate": np.dtype("uint64"),
}
_SCALARS = {"int": "i", "long long": "q", "float": "f", "double": "d"}
_STATIC_SHARED_BYTES = 48 << 10


class Variant(NamedTuple):
    """A kernel file and the macros to compile it with."""

    file: str
    macros: tuple[tuple[str, object], ...] = ()


def variant(file: str, value_type: np.dtype | None = None, **macros: object) -> Variant:
    if value_type is not None:
        macros["VALUE"] = C_TYPES[value_type]
    return Variant(file, tuple(macros.items()))


class Signature:
    """Packs keyword arguments into a kernel's struct."""

    def __init__(self, source: Variant, name: str) -> None:
        texts = compiler.sources()
        (struct_name,) = re.findall(rf"\b{name}\(const (\w+) a\)", texts[source.file])
        (body,) = re.findall(rf"struct {struct_name} {{(.*?)}};", "".join(texts.values()), re.DOTALL)
        self._name, self._fields, codes = name, [], ""
        for c_type, star, field in re.findall(r"^ *(?:const )?([\w ]+?)(\*?) (\w+);", body, re.MULTILINE):
            c_type = dict(source.macros)["VALUE"] if c_type == "Value" else c_type
            self._fields.append((field, _POINTEES[c_type] if star else None))
            codes += "Q" if star else _SCALARS[c_type]
        self._packer = struct.Struct(f"@{codes}0Q")
        self._opaque = np.dtype(f"V{self._packer.size}")

    def pack(self, arguments: dict[str, Any], device: int) -> np.ndarray:
        if len(arguments) != len(self._fields):
            raise TypeError(
                f"{self._name} takes {[field for field, _ in self._fields]}, not {list(arguments)}"
            )
        values = []
        for field, dtype in self._fields:
            value = arguments[field]
            if dtype is None:
                values.append(value)
            elif value is None:
                values.append(0)
            else:
                memory = value.data
                if value.dtype != dtype or not value._c_contiguous or memory.device_id != device:
                    raise TypeError(f"{self._name}: {field} must be contiguous {dtype} on cuda:{device}")
                values.append(memory.ptr)
        return np.frombuffer(self._packer.pack(*values), self._opaque)


class Kernel:
    def __init__(self, source: Variant, name: str, device: int) -> None:
        self._signature, self._device = Signature(source, name), device
        self._function = _module(source, device).get_function(name)
        self._allowed_shared = _STATIC_SHARED_BYTES // 2

    def __call__(
        self, blocks: int | tuple[int, int], threads: int, shared: int = 0, /, **arguments: Any
    ) -> None:
        """Queue the kernel on CuPy's current stream."""
        if shared > self._allowed_shared:
            self._allow_all_shared_memory()
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        self._function(grid, (threads,), (self._signature.pack(arguments, self._device),), shared)

    def _allow_all_shared_memory(self) -> None:
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self._function.ptr)
        most = current_card().shared_bytes - static
        driver.funcSetAttribute(
            self._function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most
        )
        self._allowed_shared = most


def kernel(source: Variant, name: str | None = None) -> Kernel:
    """The kernel, loaded on the current device. It is named as its file unless `name` is given."""
    return _kernel(source, name, runtime.getDevice())


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)


@cache
def _kernel(source: Variant, name: str | None, device: int) -> Kernel:
    return Kernel(source, name or source.file.removesuffix(".cu"), device)


@cache
def _module(source: Variant, device: int) -> Any:
    module = cupy.cuda.Module()
    module.load(compiler.cached_cubin(source.file, dict(source.macros), current_card().architecture))
    return module
