"""Samples from the user's Python function, which runs in a child process in the recipe's folder."""

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import TensorSpec
from orchestrator.recipe.sources import SampleSource
from orchestrator.samples.locate import loader_script
from orchestrator.samples.pending import Pending, named
from orchestrator.samples.store import Array, read_tensors, sample_path, sample_paths, write_tensors
from orchestrator.usercode.command import python_call, run_command
from orchestrator.usercode.scripts import failing_line, load_function

MAX_UNLIMITED = 10_000
"""Without `limit`, a loader that yields more is taken to be endless."""
_FINISHED = "finished"


def loader_samples(source: SampleSource, base: Path, specs: Sequence[TensorSpec], scratch: Path) -> list[Pending]:
    script, function = loader_script(source.loader or "", base)
    what = f"The loader {script}:{function}"
    command = python_call(__name__, "serve", str(script), function, str(scratch.absolute()), str(source.limit or 0))
    fix = "It must take no arguments and yield, for each sample, a dictionary of arrays by input name."
    run_command(command, base, what, fix)
    if not (scratch / _FINISHED).exists():
        raise InputError(f"{what} exited before its last sample.", fix)
    # Polygraphy converts a loader's arrays, so scripts written for it often yield NumPy's default of 64 bits.
    sample = partial(named, specs=specs, cast=source.cast, cast_widths=True)
    return [
        sample(f"loader #{number}", f"Sample {number} of {script}", partial(read_tensors, path))
        for number, path in enumerate(sample_paths(scratch), 1)
    ]


def serve(script: str, function: str, folder: str, limit: str) -> int:
    """In the child: write the function's samples into `folder`."""
    try:
        for number, sample in enumerate(itertools.islice(_call(script, function), int(limit) or None)):
            if not int(limit) and number == MAX_UNLIMITED:
                raise ValueError(f"it yields more than {MAX_UNLIMITED:,} samples; set `limit`")
            if not isinstance(sample, Mapping):
                raise TypeError(f"sample {number + 1} is a {type(sample).__name__}, not a dictionary")
            write_tensors(sample_path(Path(folder), number), {str(k): _array(k, v) for k, v in sample.items()})
    except Exception as error:  # noqa: BLE001  (the user's code may raise anything)
        line = failing_line(error, script)
        place = f"{Path(script).name}, line {line}: " if line else ""
        sys.stderr.write(f"{place}{type(error).__name__}: {error}\n")
        return 1
    (Path(folder) / _FINISHED).touch()
    return 0


def _call(script: str, name: str) -> Iterable[Any]:
    if (function := load_function(script, name)) is None:
        raise NameError(f"it has no function '{name}'; name yours as file.py:function")
    samples: Iterable[Any] = function()
    return [samples] if isinstance(samples, Mapping) else samples


def _array(name: object, value: Any) -> Array:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.hasobject:
        raise TypeError(f"'{name}' is not an array of numbers")
    return array
