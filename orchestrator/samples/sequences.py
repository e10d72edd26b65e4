"""Makes samples the steps of sequences: finds where each begins, and completes them with the reference's state."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Profile, TensorSpec
from orchestrator.samples.arrays import numpy_type
from orchestrator.samples.feedback import Feedback
from orchestrator.samples.pending import Pending, Piece
from orchestrator.samples.store import Array, Tensors


@dataclass(frozen=True)
class Stepper:
    feedback: Feedback
    specs: Sequence[TensorSpec]
    profiles: Sequence[Profile]
    run: Callable[[Tensors], Tensors]
    """The reference."""

    def sequences(self, samples: Iterable[Pending]) -> list[list[Pending]]:
        """A sequence has `steps` samples. Without that key, it ends with its folder, or where a new state is given."""
        found: list[list[Pending]] = []
        folder, state = None, None
        for sample in samples:
            if self.feedback.steps:
                begins = not found or len(found[-1]) == self.feedback.steps
            else:
                before, last = state, folder
                state, folder = self._state_size(sample), PurePosixPath(sample.label).parent
                begins = folder != last or (state is not None and (before is None or state == 0 < before))
            if begins:
                found.append([])
            found[-1].append(sample)
        if all(len(sequence) == 1 for sequence in found):
            raise InputError(
                f"validation.feedback has nothing to feed: no step follows {found[0][0].label} in its sequence.",
                "Each sample is one step. Put a sequence's steps in one folder, or set `validation.steps`.",
            )
        return found

    def completed(self, sequence: Sequence[Pending]) -> Iterator[tuple[str, dict[str, Piece]]]:
        """Each step's label and inputs. The caller checks them before the reference is run on them."""
        state: dict[str, Piece] = {}
        types = {spec.name: numpy_type(spec.dtype) for spec in self.specs}
        for number, sample in enumerate(sequence, 1):
            pieces = sample.read() | state
            origin = f"The empty state before {sample.label}"
            pieces |= {s.name: Piece(self._blank(s, pieces), origin) for s in self.specs if s.name not in pieces}
            yield sample.label, pieces
            if number == len(sequence):
                return
            try:
                outputs = self.run({name: piece.array for name, piece in pieces.items()})
            except InputError as error:
                fix = "Each step's other inputs, such as a mask, must suit the state that the steps before it leave."
                raise InputError(f"{error.message} (on {sample.label}, step {number})", fix, code=error.code) from None
            state = {
                name: Piece(outputs[output].astype(types[name]), f"The state after {sample.label}")
                for output, name in self.feedback.links.items()
            }

    def _state_size(self, sample: Pending) -> int | None:
        pieces = sample.read()
        sizes = [pieces[name].array.size for name in self.feedback.links.values() if name in pieces]
        return sum(sizes) if sizes else None

    def _blank(self, spec: TensorSpec, given: Mapping[str, Piece]) -> Array:
        """Zeros. A dimension takes its size from an input that shares its name, else the least that is allowed."""
        if spec.shape is None:
            raise InputError(f"The state '{spec.name}' has no stated rank.", "Give it in each sequence's first sample.")
        sizes: dict[int | str, int] = {}
        for other in self.specs:
            if other.name in given:
                sizes |= dict(zip(other.shape or (), given[other.name].array.shape, strict=False))
        sizes.pop("?", None)
        stated = [profile.shapes[spec.name].min for profile in self.profiles if spec.name in profile.shapes]
        rows = next((piece.array.shape[0] for piece in given.values() if piece.array.ndim), 1)
        least = min(stated) if stated else [rows, *[0] * len(spec.shape)]
        shape = [n if isinstance(n, int) else sizes.get(n, low) for n, low in zip(spec.shape, least, strict=False)]
        return np.zeros(shape, numpy_type(spec.dtype))
