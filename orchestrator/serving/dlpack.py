"""Reads and writes DLPack capsules, as `dlpack.h` lays them out."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np

from orchestrator.engine.child.elements import storage

CUDA, CUDA_MANAGED = 2, 13
LEGACY_STREAM = 1
_TYPES = {
    **{f"{kind}{bits}": (code, bits) for code, kind in enumerate(("int", "uint", "float")) for bits in (8, 16, 32, 64)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
}
_NAMES = {code: name for name, code in _TYPES.items()}
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]

    @property
    def dtype(self) -> str:
        return _NAMES.get((self.code, self.bits), f"DLPack's type {self.code} of {self.bits} bits")


def tensor_in(capsule: object) -> Tensor:
    """It is only borrowed, and lasts as long as the capsule."""
    return Tensor.from_address(_pointer_in(capsule, b"dltensor"))


def capsule_of(owner: object, address: int, shape: tuple[int, ...], dtype: str, device: int) -> Any:
    """NumPy makes it, of an array that nothing reads, and it is then relabelled as a GPU's.

    A deleter written in Python would crash a program whose tensors outlive the interpreter. NumPy's is in C.
    """
    layout = {"version": 3, "data": (address, False), "shape": shape, "typestr": f"<u{storage(dtype).itemsize}"}
    capsule = np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.device_id, tensor.code = CUDA, device, _TYPES[dtype][0]
    return capsule
