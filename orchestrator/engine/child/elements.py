"""TensorRT's element types as NumPy holds them. It has no BF16 or FP8, so those are bits here and FP32 outside."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.core.errors import InputError

if TYPE_CHECKING:
    from orchestrator.samples.store import Array

# `trt.nptype` raises for BF16 and FP8, and in 8.5 uses an alias that NumPy has removed.
_NAMES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}
_BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8"}
_CODES = np.arange(128)
_FP8 = np.where(_CODES < 8, _CODES / 8 * 2.0**-6, (1 + _CODES % 8 / 8) * 2.0 ** (_CODES // 8 - 7)).astype(np.float32)
"""The magnitude of each code. The last one stands for NaN, which is also what a value too great becomes."""


def type_of(engine: Any, tensor: str) -> str:
    """NumPy's name for the type, or that of ml_dtypes."""
    name = engine.get_tensor_dtype(tensor).name
    if name not in _NAMES:
        raise InputError(f"The engine's tensor {tensor!r} is {name}.", "Cast it to a wider type inside the model.")
    return _NAMES[name]


def storage(kind: str) -> np.dtype[Any]:
    return np.dtype(_BITS.get(kind, kind))


def narrow(array: Array, kind: str) -> Array:
    """As the engine reads it. Rounds to the nearest, and ties to even."""
    if kind not in _BITS:
        return np.asarray(array, dtype=kind, order="C")
    wide = np.asarray(array, dtype=np.float32, order="C").reshape(-1)
    if kind == "bfloat16":
        bits = wide.view(np.uint32)
        codes = np.where(np.isnan(wide), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    else:
        middles = (_FP8[:-1] + _FP8[1:]) / 2
        down, up = np.searchsorted(middles, np.abs(wide), "left"), np.searchsorted(middles, np.abs(wide), "right")
        codes = np.where(down % 2, up, down) + 128 * np.signbit(wide)
    return codes.astype(storage(kind)).reshape(np.shape(array))


def widen(array: Array, kind: str) -> Array:
    """From what the engine wrote. Nothing is lost."""
    if kind not in _BITS:
        return array
    codes = array.reshape(-1)
    if kind == "bfloat16":
        return (codes.astype(np.uint32) << 16).view(np.float32).reshape(array.shape)
    sizes = np.append(_FP8[:-1], np.float32("nan"))
    wide: Array = np.concatenate([sizes, -sizes])[codes]
    return wide.reshape(array.shape)
