"""Brings a recipe's samples into the store's format, one at a time."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.core.tensors import Interface, Profile, SampleIndex, SampleInfo, TensorSpec
from orchestrator.recipe.sources import SampleSource
from orchestrator.samples.batching import join
from orchestrator.samples.files import FileSamples, check_keys_apply
from orchestrator.samples.fit import check_profiles, describe
from orchestrator.samples.loader import loader_samples
from orchestrator.samples.locate import Split
from orchestrator.samples.noise import random_samples
from orchestrator.samples.pending import Pending
from orchestrator.samples.store import sample_path, write_tensors


def write_samples(
    source: SampleSource,
    base: Path,
    interface: Interface,
    profiles: list[Profile],
    folder: Path,
    split: Split | None = None,
) -> SampleIndex:
    """`profiles` are the ranges that the recipe states, and may be empty or leave inputs out."""
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the result, because the system's temporary folder is often memory.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        samples = list(islice(_find(source, base, interface.inputs, profiles, Path(scratch)), source.limit))
        if not samples:
            raise InputError(f"{source.loader or listing(source.files)} gives no samples.", "Provide at least one.")
        if split:
            samples = _side(samples, split, source.batch)
        infos = [
            _write_batch(group, source.batch, interface.inputs, profiles, sample_path(folder, number))
            for number, group in enumerate(_groups(samples, source.batch))
        ]
    return SampleIndex(samples=infos, random=source.random is not None)


def _find(
    source: SampleSource, base: Path, specs: Sequence[TensorSpec], profiles: Sequence[Profile], scratch: Path
) -> Iterable[Pending]:
    if source.files or source.inputs:
        return FileSamples(source, base, specs, profiles)
    check_keys_apply(source, [])
    if source.random:
        return random_samples(source.random, specs, profiles, source.batch)
    return loader_samples(source, base, specs, scratch)


def _side(samples: list[Pending], split: Split, batch: int) -> list[Pending]:
    count = len(samples)
    if count < 2:
        raise InputError(
            f"validation.split needs at least 2 samples, and there is only {samples[0].label}.",
            "Add samples, or remove the split.",
        )
    step = batch if count % batch == 0 and count > batch else 1  # Whole batches stay whole on both sides.
    size = step * min(max(round(split.share * count / step), 1), count // step - 1)
    order = sorted(range(count), key=lambda number: hashlib.sha256(f"{split.seed}:{number}".encode()).digest())
    held_out = set(order[:size])
    return [sample for number, sample in enumerate(samples) if (number in held_out) == split.held_out]


def _groups(samples: list[Pending], batch: int) -> Iterator[list[Pending]]:
    return (samples[start : start + batch] for start in range(0, len(samples), batch))


def _write_batch(
    group: list[Pending], batch: int, specs: Sequence[TensorSpec], profiles: Sequence[Profile], path: Path
) -> SampleInfo:
    rows = [sample.read() for sample in group]
    pieces = {spec.name: join([row[spec.name] for row in rows], spec, batch) for spec in specs}
    tensors = {name: piece.array for name, piece in pieces.items()}
    info = describe(listing([sample.label for sample in group], 2), tensors)
    fix = "Widen the range, or change the samples"
    fix += " with `resize` or `batch`." if any(piece.image_axes for piece in pieces.values()) else " or their `batch`."
    check_profiles(info, profiles, {name: piece.origin for name, piece in pieces.items()}, fix)
    write_tensors(path, tensors)
    return info
