"""The C structs inside Python capsules."""

import ctypes
from typing import Any, TypeVar

Struct = TypeVar("Struct", bound=ctypes.Structure)

# Prototypes of our own: the attributes of `ctypes.pythonapi` are shared with every other library.
capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def struct_in(capsule: Any, name: bytes, struct: type[Struct]) -> Struct:
    """A live view of the capsule's struct. It does not keep the capsule alive."""
    return struct.from_address(_pointer(capsule, name))
