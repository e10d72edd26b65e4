"""The one format that stages exchange tensors in: a folder of numbered `.npz` files."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
    Tensors = dict[str, Array]
else:  # The engine's child imports this on Python 3.8, with NumPy 1.17.
    Array, Tensors = np.ndarray, dict


def sample_path(folder: Path, index: int) -> Path:
    return folder / f"{index:06d}.npz"


def sample_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npz"))


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    """Equal tensors give equal bytes, and any name is allowed; `np.savez` promises neither.

    `.npy` cannot describe bfloat16, so that is widened to float32, which loses nothing.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in sorted(tensors):
            array = np.asarray(tensors[name], order="C")
            if array.dtype.name == "bfloat16":
                array = array.astype(np.float32)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_tensors(path: Path) -> Tensors:
    with np.load(path, allow_pickle=False) as archive:
        return {name: archive[name] for name in archive.files}


def read_folder(folder: Path) -> Iterator[Tensors]:
    """Yield one sample at a time, so that memory does not grow with their number."""
    for path in sample_paths(folder):
        yield read_tensors(path)
