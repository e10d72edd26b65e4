"""Reads NumPy, ONNX and raw tensor files, with limits and without pickle."""

import math
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.samples.store import Array, Tensors

MAX_BYTES = 4 << 30
MAX_MEMBERS = 10_000
MAX_RATIO = 200
RATIO_APPLIES_ABOVE = 256 << 20
"""Smaller archives may be packed at any ratio: a mask is often all zeros."""


def numpy_type(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def shown(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Blame the file for whatever its decoder raises; on damaged bytes, decoders raise almost any exception."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if not start:
            raise InputError(f"{path} is empty.", "Write or copy it again.")
        if start.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not the data itself.", "Run `git lfs pull`.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as {kind}: {str(error)[:200] or type(error).__name__}.",
            "It may be cut short, damaged or of another format. Write or copy it again.",
        ) from error


def check_size(size: int, what: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} takes {size:,} bytes, over the limit of {MAX_BYTES >> 30} GiB for a sample.",
            "Use smaller samples, one to a file.",
        )


def read_npy(path: Path) -> Array:
    with reading(path, "a .npy array"), path.open("rb") as file:
        return decode_npy(file, path.stat().st_size, path)


def read_npz(path: Path) -> Tensors:
    with reading(path, "a .npz archive"), path.open("rb") as file:
        return decode_npz(file, path.stat().st_size, path)


def decode_npy(file: IO[bytes], size: int, path: Path) -> Array:
    """The header is checked first, because NumPy allocates whatever it claims."""
    old = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which are never loaded because that can run code.",
            "Save plain numeric arrays, as in np.savez(file, **{input_name: array}).",
        )
    needed = math.prod(shape) * max(dtype.itemsize, 1)
    check_size(needed, f"An array in {path}")
    if needed > size - file.tell():
        raise ValueError(f"it is truncated: {shown(shape)} {dtype} needs {needed:,} bytes")
    file.seek(0)
    array: Array = np.lib.format.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def decode_npz(file: IO[bytes], size: int, path: Path) -> Tensors:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        unpacked = sum(member.file_size for member in members)
        check_size(unpacked, f"Unpacked, {path}")
        if len(members) > MAX_MEMBERS:
            raise InputError(f"{path} has {len(members):,} arrays; the limit is {MAX_MEMBERS:,}.", "Keep only inputs.")
        if unpacked > max(RATIO_APPLIES_ABOVE, MAX_RATIO * size):
            raise InputError(
                f"{path} unpacks from {size:,} to {unpacked:,} bytes, over the limit of {MAX_RATIO} times its size.",
                "If it is meant to, save it without compression, with np.savez.",
            )
        tensors = {}
        for member in members:
            # The other methods unpack without bound, whatever size the archive declares.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is compressed in a way that NumPy does not write")
            with archive.open(member) as stream:
                tensors[member.filename.removesuffix(".npy")] = decode_npy(stream, member.file_size, path)
        return tensors


def read_proto(path: Path) -> tuple[str, Array]:
    """The name, which may be empty, and the values of an ONNX `TensorProto`."""
    import onnx  # Slow to import, and few samples need it.

    with reading(path, "an ONNX tensor"):
        check_size(path.stat().st_size, path)
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InputError(f"{path} keeps its values in another file.", "Save the tensor with its values inside.")
        check_size(math.prod(tensor.dims), path)
        return str(tensor.name), onnx.numpy_helper.to_array(tensor)


def read_raw(path: Path, name: str, shape: Sequence[int], dtype: str) -> Array:
    with reading(path, "raw data"):
        kind = numpy_type(dtype)
        size, needed = path.stat().st_size, math.prod(shape) * kind.itemsize
        if size != needed:
            raise InputError(
                f"{path} has {size:,} bytes, but input '{name}' as {shown(shape)} {dtype} takes {needed:,}.",
                "Give the file's own `shape` and `dtype`, with `cast: true` if that is not the input's type.",
            )
        check_size(size, path)
        return np.fromfile(path, np.uint8 if dtype == "bool" else kind).astype(kind, copy=False).reshape(shape)
