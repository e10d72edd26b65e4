"""Reads the JSON that Polygraphy and trtexec write."""

import base64
import io
import json
import math
import mmap
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.samples.arrays import check_size, decode_npy, decode_npz, reading
from orchestrator.samples.store import Array, Tensors
from orchestrator.samples.trtexec_bytes import spell_bytes

Reader = Callable[[], Tensors]
REFERENCE_RUNNER = "reference"
"""The runner under which the reference's outputs are exported."""

_PAYLOAD = re.compile(rb'"array"\s*:\s*("[A-Za-z0-9+/=]*")')
# C++ streams spell NaN and infinity in ways that JSON does not know. Strings are matched only to be skipped.
_NOT_FINITE = re.compile(r'"[^"\n]*"|(-?)(nan(?:\(\w*\))?|inf(?:inity)?|1\.#\w+)', re.IGNORECASE)


def read_inputs(path: Path) -> list[Reader]:
    """One reader for each sample in a file of `--save-inputs`."""
    with reading(path, "Polygraphy JSON"):
        document = _outline(path)
        if isinstance(document, dict) and "lst" in document:
            raise InputError(f"{path} holds Polygraphy's outputs, not inputs.", "Use the file of --save-inputs.")
        samples = document if isinstance(document, list) else [document]
        return [partial(_tensors, path, sample) for sample in samples]


def read_outputs(path: Path, runner: str | None) -> list[Reader]:
    """One reader for each inference in a file of Polygraphy's `--save-outputs` or trtexec's `--exportOutput`.

    Of several runners, the one whose name contains `runner` is taken. A `runner` is asked for only of a candidate.
    """
    with reading(path, "Polygraphy or trtexec JSON"):
        document = _outline(path)
        if isinstance(document, dict):
            iterations = _one_runner(path, document["lst"], runner) if "lst" in document else [document]
            return [partial(_tensors, path, iteration.get("outputs", iteration)) for iteration in iterations]
        if document and "dimensions" in document[0]:
            return [partial(_trtexec, path)]
        return [partial(_tensors, path, sample) for sample in document]


def _outline(path: Path) -> Any:
    """Parse with each base64 payload replaced by its place in the file, so that memory holds none of them."""
    parts, end = [], 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        while span := _next_payload(view, end):
            parts += [view[end : span[0]], b"[%d,%d]" % (span[0] + 1, span[1] - 1)]
            end = span[1]
            if hasattr(mmap, "MADV_DONTNEED"):
                view.madvise(mmap.MADV_DONTNEED)
        check_size(len(view) - end, path)
        parts.append(view[end:])
    text = spell_bytes(b"".join(parts)).decode("utf-8-sig")
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return json.loads(_NOT_FINITE.sub(_respell, text))


def _next_payload(view: mmap.mmap, start: int) -> tuple[int, int] | None:
    match = _PAYLOAD.search(view, start)
    return match.span(1) if match else None


def _respell(match: re.Match[str]) -> str:
    if match[2] is None:
        return match[0]
    return f"{match[1]}Infinity" if "inf" in match[2].lower() else "NaN"


def _one_runner(path: Path, runs: list[Any], runner: str | None) -> Any:
    chosen = runs if len(runs) == 1 else [run for run in runs if runner and runner in run[0].lower()]
    if len(chosen) != 1:
        raise InputError(
            f"{path} holds the results of {len(runs)} runners ({listing([run[0] for run in runs])}), not of one.",
            "Save the outputs of a single runner, as in `polygraphy run --trt --save-outputs FILE`.",
        )
    name, iterations = chosen[0]
    if runner and REFERENCE_RUNNER in (name, *(iteration.get("runner_name") for iteration in iterations)):
        raise InputError(
            f"{path} holds the reference's own outputs, as `export polygraphy` writes them. No engine produced them.",
            "Give the file that `polygraphy run --trt --save-outputs FILE` writes.",
            code="reference-as-candidate",
        )
    return iterations


def _tensors(path: Path, sample: Any) -> Tensors:
    with reading(path, "Polygraphy JSON"):
        if not isinstance(sample, dict):
            raise ValueError("a sample is not an object of arrays by name")
        return {name: _array(path, name, value) for name, value in sample.items()}


def _array(path: Path, name: str, value: Any) -> Array:
    if isinstance(value, dict):
        value = value.get("values", value)
    if isinstance(value, dict) and "tensor" in value:
        raise InputError(
            f"'{name}' in {path} is a Torch tensor, which is a pickle and so is never loaded.",
            "Save NumPy arrays instead: call .cpu().numpy() on each tensor.",
        )
    if not isinstance(value, dict) or "array" not in value:
        raise ValueError(f"'{name}' is not an encoded array")
    data = _payload(path, value["array"])
    if data.startswith(b"PK"):
        return next(iter(decode_npz(io.BytesIO(data), len(data), path).values()))
    return decode_npy(io.BytesIO(data), len(data), path)


def _payload(path: Path, value: str | list[int]) -> bytes:
    if isinstance(value, str):
        return value.encode("latin-1") if value.startswith(("\x93NUMPY", "PK\3")) else base64.b64decode(value)
    start, end = value
    check_size((end - start) * 3 // 4, f"An array in {path}")
    with path.open("rb") as file:
        file.seek(start)
        return base64.b64decode(file.read(end - start), validate=True)


def _trtexec(path: Path) -> Tensors:
    with reading(path, "trtexec's JSON"):
        return {str(entry["name"]): _values(entry) for entry in _outline(path)}


def _values(entry: dict[str, Any]) -> Array:
    """Left flat where the dimensions are unresolved, as trtexec writes those that depend on the data."""
    values = np.array(entry["values"])
    if values.dtype.kind not in "biuf":
        values = values.astype(np.float64)
    shape = [int(size) for size in re.findall(r"-?\d+", str(entry["dimensions"]))]
    if min(shape, default=0) < 0:
        return values
    if values.size != math.prod(shape):
        raise ValueError(f"'{entry['name']}' has {values.size} values for dimensions {entry['dimensions']}")
    return values.reshape(shape)
