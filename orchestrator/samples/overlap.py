"""Finds the samples that two sets share by their contents, whatever their names, sources and batches."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from orchestrator.samples.store import Tensors


def shared_samples(samples: Iterable[Tensors], others: Iterable[Tensors]) -> list[int]:
    """The positions of the samples that are among `others`, whole or with one of their rows."""
    known = {digest for sample in others for digest in _digests(sample)}
    return [position for position, sample in enumerate(samples) if not known.isdisjoint(_digests(sample))]


def _digests(sample: Tensors) -> Iterator[bytes]:
    """The largest input says how many rows there are. An input of another length belongs to each row."""
    largest = max(sample.values(), key=lambda array: (array.size, array.ndim), default=np.empty(0))
    yield _digest(sample)
    # Single numbers, such as the tokens of one sentence, recur in samples that are unrelated.
    if not 1 < len(np.atleast_1d(largest)) < largest.size:
        return
    batched = {name: array for name, array in sample.items() if array.shape[:1] == largest.shape[:1]}
    for row in range(len(largest)):
        if largest[row].any():  # Rows of zeros are padding.
            yield _digest(sample | {name: array[row : row + 1] for name, array in batched.items()})


def _digest(tensors: Tensors) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(repr((name, array.shape)).encode())
        digest.update(array.tobytes())
    return digest.digest()
