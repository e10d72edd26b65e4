"""Brings outputs that were made elsewhere into the store's format."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.core.tensors import Interface, SampleIndex, TensorSpec
from orchestrator.samples import json_files
from orchestrator.samples.arrays import numpy_type, read_npy, read_npz, shown
from orchestrator.samples.fit import is_float, pick, shape_fits
from orchestrator.samples.grouping import by_folder, read_test_data
from orchestrator.samples.store import Array, Tensors, read_tensors, sample_path, write_tensors
from orchestrator.samples.trtexec_bytes import as_eight_bits


def write_outputs(
    files: Mapping[str, Path], interface: Interface, index: SampleIndex, folder: Path, shapes_like: Path | None = None
) -> None:
    """Write one file for each sample of `index`, from `files` in their order.

    `shapes_like` is the folder of the reference's outputs, when these are a candidate's. It gives the shapes that
    trtexec leaves open, and of a Polygraphy file with several runners it makes TensorRT's the one to take.
    """
    specs = interface.outputs
    found = list(_readers(files, specs, "trt" if shapes_like else None))
    if len(found) != len(index.samples):
        raise InputError(
            f"Found {len(found)} sets of outputs in {listing([str(path) for path in files.values()], 3)}, "
            f"but there are {len(index.samples)} validation samples.",
            "Give the outputs of every validation sample, in the samples' order.",
        )
    for number, (path, read) in enumerate(found):
        like = read_tensors(sample_path(shapes_like, number)) if shapes_like else {}
        tensors = pick(read(), specs, "output", path)
        checked = {spec.name: _checked(tensors[spec.name], spec, like.get(spec.name), path) for spec in specs}
        write_tensors(sample_path(folder, number), checked)


def _readers(
    files: Mapping[str, Path], specs: Sequence[TensorSpec], runner: str | None
) -> Iterator[tuple[Path, json_files.Reader]]:
    for paths in by_folder(files, specs).values():
        path, suffix = paths[0], paths[0].suffix.lower()
        if suffix == ".npz":
            yield path, partial(read_npz, path)
        elif suffix == ".npy":
            yield path, partial(_read_arrays, paths, specs)
        elif suffix == ".pb":
            yield path.parent, partial(read_test_data, paths, specs)
        elif suffix == ".json":
            yield from ((path, read) for read in json_files.read_outputs(path, runner))
        else:
            raise InputError(
                f"{path} is not of a known format for outputs.",
                "Use .npz, .npy, test_data_set folders, or the JSON of Polygraphy or of trtexec --exportOutput.",
            )


def _read_arrays(paths: Sequence[Path], specs: Sequence[TensorSpec]) -> Tensors:
    return {specs[0].name if len(specs) == 1 else path.stem: read_npy(path) for path in paths}


def _checked(array: Array, spec: TensorSpec, like: Array | None, path: Path) -> Array:
    if array.dtype.kind not in "biu" and not is_float(array.dtype.name):
        raise InputError(
            f"{path}: output '{spec.name}' is {array.dtype.name}, but the model gives {spec.dtype}.", "Save numbers."
        )
    if path.suffix.lower() == ".json":
        array = _restored(array, spec, like)
    if not shape_fits(array.shape, spec.shape) and (like is None or like.shape != array.shape):
        raise InputError(
            f"{path}: output '{spec.name}' is {shown(array.shape)}, but the model gives {shown(spec.shape or [])}.",
            "Store the outputs of this model, in their own shapes.",
        )
    return array


def _restored(array: Array, spec: TensorSpec, like: Array | None) -> Array:
    """trtexec prints bare numbers, which read back as 64 bits, and does not always know their shape."""
    if like is not None and array.ndim <= 1 and array.size == like.size:
        array = array.reshape(like.shape)
    array = as_eight_bits(array, spec.dtype, like)
    if array.dtype.name not in ("float64", "int64"):
        return array
    with np.errstate(all="ignore"):
        if is_float(spec.dtype):
            return array.astype(np.float64 if spec.dtype == "float64" else np.float32)
        narrow = array.astype(numpy_type(spec.dtype))
    return narrow if np.array_equal(narrow, array) else array
