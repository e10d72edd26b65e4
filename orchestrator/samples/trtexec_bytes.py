"""Before 10.16, trtexec prints each element of a UINT8 or INT8 output as one raw byte, which is no JSON."""

import re

import numpy as np

from orchestrator.samples.store import Array

_VALUES = re.compile(rb'"dimensions" : "[^"\n]*"\s*, "values" : \[ ')
_END = re.compile(rb" \]\r?\n\s*\}")
_ZERO = ord("0")


def spell_bytes(data: bytes) -> bytes:
    """The file with a number in place of each raw byte."""
    parts, done, position = [], 0, 0
    while match := _VALUES.search(data, position):
        position = start = match.end()
        end = _end_of_bytes(data, start)
        if end is not None and not data[start:end:3].isdigit():
            parts += [data[done:start], ", ".join(map(str, data[start:end:3])).encode()]
            position = done = end
    return b"".join([*parts, data[done:]]) if parts else data


def as_eight_bits(array: Array, dtype: str, like: Array | None) -> Array:
    """The bytes 48 to 57 look like the numbers 0 to 9, so there the reference tells which of the two was meant."""
    if dtype not in ("uint8", "int8") or array.dtype != np.int64 or not array.size:
        return array
    if like is not None and like.size and _all_digits(array) and _all_digits(like.astype(np.int64) - _ZERO):
        return array + _ZERO
    return np.where((array > 127) & (array < 256), array - 256, array) if dtype == "int8" else array


def _all_digits(array: Array) -> bool:
    return bool(array.min() >= 0 and array.max() <= 9)


def _end_of_bytes(data: bytes, start: int) -> int | None:
    """Where the list ends, if each of its items is one byte long."""
    end, reach = start + 1, 64
    while True:
        gaps = np.frombuffer(data[end : end + 3 * reach].ljust(3 * reach), np.uint8).reshape(-1, 3)
        if (broken := np.flatnonzero((gaps[:, 0] != ord(",")) | (gaps[:, 1] != ord(" ")))).size:
            end += 3 * int(broken[0])
            return end if _END.match(data, end) else None
        end, reach = end + 3 * reach, 2 * reach
