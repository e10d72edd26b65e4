"""Calls an engine again on samples that it has run, to find one whose results change from call to call.

A kernel that reads its input before the previous one has written it is right on most calls and wrong on some, so a
single call for each sample proves too little. Atomic additions also change results, but only in their last bits. Which
of the two it is, the gates decide: this module only keeps the call that differs most.
"""

from __future__ import annotations

import math
import shutil
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.engine.child.session import Session
from orchestrator.engine.protocol import REPEATED
from orchestrator.samples.store import read_tensors, write_tensors

if TYPE_CHECKING:
    from orchestrator.samples.store import Array, Tensors

_MOST_SHAPES = 4
"""An engine has other kernels for other input shapes."""
_SAMPLES_PER_SHAPE = 2
"""With two in turns, a value that is left over from the call before is a wrong one."""
_CALLS = 300
"""They show a fault that strikes one call in a hundred, 19 times in 20."""
_FEWEST_ROUNDS = 2
_MOST_SECONDS = 4


@dataclass
class _Sample:
    feed: Tensors
    first_outputs: Tensors
    file: Path
    farthest_outputs: Tensors | None = None
    distance: float = 0.0


class Repeats:
    """Remembers a few of one folder's samples as they run, and then repeats them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._samples: list[_Sample] = []
        self._kept_by_shape: Counter[object] = Counter()

    def remember(self, outputs_file: Path) -> None:
        """Offer the sample that the session has just run, and whose outputs lie in that file."""
        feed = dict(self._session.feed)
        shapes = tuple(array.shape for array in feed.values())
        if shapes not in self._kept_by_shape and len(self._kept_by_shape) == _MOST_SHAPES:
            return
        if self._kept_by_shape[shapes] < _SAMPLES_PER_SHAPE:
            self._kept_by_shape[shapes] += 1
            self._samples.append(_Sample(feed, read_tensors(outputs_file), outputs_file))

    def run(self, outputs: Path) -> list[dict[str, Any]]:
        """Where results change, write a twin of the folder `outputs` with the farthest ones, and return a finding."""
        calls = differing = 0
        deadline = time.monotonic() + _MOST_SECONDS
        while calls < _FEWEST_ROUNDS * len(self._samples) or (0 < calls < _CALLS and time.monotonic() < deadline):
            for sample in self._samples:
                calls += 1
                differing += self._repeat(sample)
        if not differing:
            return []

        twin = outputs.with_name(outputs.name + REPEATED)
        shutil.copytree(outputs, twin, dirs_exist_ok=True)
        for sample in self._samples:
            if sample.farthest_outputs is not None:
                write_tensors(twin / sample.file.name, sample.farthest_outputs)
        return [_unsteady(calls, differing, max(sample.distance for sample in self._samples))]

    def _repeat(self, sample: _Sample) -> bool:
        """Whether this call's outputs differ from the first call's."""
        self._session.run(sample.feed)
        outputs = {name: self._session.fetch(name) for name in sample.first_outputs}
        distance = max((distance_between(sample.first_outputs[name], outputs[name]) for name in outputs), default=0.0)
        if distance > sample.distance:
            sample.distance, sample.farthest_outputs = distance, outputs
        return distance > 0


def distance_between(first: Array, later: Array) -> float:
    """The largest difference, as a share of the first call's largest magnitude."""
    if first.shape != later.shape:
        return math.inf
    # Views, since an output may have many megabytes and the time for repeats is short.
    if np.array_equal(first.ravel().view(np.uint8), later.ravel().view(np.uint8)):
        return 0.0
    first, later = first.astype(np.float64), later.astype(np.float64)
    changed = (first != later) & ~(np.isnan(first) & np.isnan(later))
    if not changed.any():
        return 0.0
    difference = float(np.abs(first[changed] - later[changed]).max())
    magnitude = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    return difference / magnitude if magnitude and math.isfinite(difference) else math.inf


def _unsteady(calls: int, differing: int, distance: float) -> dict[str, Any]:
    size = f"by up to {distance:.2g} of an output's magnitude" if math.isfinite(distance) else "beyond any measure"
    return dict(
        code="engine-unsteady",
        message=f"On {differing} of {calls} repeated calls, the engine's outputs differed from those of the first "
        f"call with the same input, {size}. The thresholds judge the worse of the two.",
        fix="More than rounding is a fault in TensorRT's kernels. Try another release, or other types for the nodes.",
    )
