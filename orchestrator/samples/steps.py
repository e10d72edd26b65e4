"""Rolls a stateful model forward on its own state. The engine's child uses this, so it needs only NumPy and Python 3.8.

A folder whose samples are steps holds a note of that. Each sample is complete all the same, with the reference's state,
so whatever looks at one sample alone need not know.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from orchestrator.samples.store import Tensors

_NOTE = "feedback.json"


def note_steps(folder: Path, links: Mapping[str, str], starts: Sequence[int]) -> None:
    """`links` gives the input that each output feeds, and `starts` the samples that begin a sequence."""
    (folder / _NOTE).write_text(json.dumps({"links": links, "starts": starts}, sort_keys=True), encoding="utf-8")


class Roller:
    """Runs a folder's samples, which must come in order from the start of their sequence."""

    def __init__(self, folder: Path, run: Callable[[Tensors], Tensors]) -> None:
        path = folder / _NOTE
        note = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {"links": {}, "starts": []}
        self.links: dict[str, str] = note["links"]
        self._starts: set[int] = set(note["starts"])
        self._run = run
        self._state: Tensors = {}

    def start_of(self, index: int) -> int:
        return max(start for start in self._starts if start <= index) if self.links else index

    def step(self, index: int, sample: Tensors) -> Tensors:
        state = {} if index in self._starts else self._state
        # The copy also keeps the state safe from a runner that reuses its buffers.
        outputs = self._run({**sample, **state})
        self._state = {name: outputs[output].astype(sample[name].dtype) for output, name in self.links.items()}
        return outputs
