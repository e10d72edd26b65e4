"""The samples of a labelled set one by one, whatever batches they were run in."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orchestrator.accuracy import faults
from orchestrator.accuracy.detections.boxes import NOTHING, Found, in_photo, suppress
from orchestrator.accuracy.detections.decode import candidates, class_count, numbers_images
from orchestrator.accuracy.detections.fit import require_fit
from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Frame
from orchestrator.recipe.detections import Detections
from orchestrator.samples.rows import BatchAxes, InputRows, read_input_rows, split_inputs, split_outputs
from orchestrator.samples.store import Tensors, read_tensors, sample_path

BOXES = "/boxes"
"""Among a detector's outputs: its final boxes as `Found.rows`, in fractions of the photo. A candidate whose outputs
have a fault lacks it."""


class Decoding(NamedTuple):
    detections: Detections
    frames: Sequence[Sequence[Frame]]
    """For each batch."""


class Sample(NamedTuple):
    name: str
    inputs: Tensors
    reference: Tensors
    candidate: Tensors
    before_nms: Found = NOTHING
    """Of a detector that needs NMS: the reference's boxes that take part in it, in fractions of the photo."""


class SampleReader:
    """Holds one batch at a time, so reading is quickest in order."""

    def __init__(
        self,
        batches: Sequence[Sequence[str]],
        folders: Mapping[str, Path],
        axes: BatchAxes,
        *,
        with_inputs: bool,
        decoding: Decoding | None = None,
    ) -> None:
        """`batches` names the samples in each. `folders` are `samples`, `reference` and, for a candidate, `outputs`."""
        self._batches, self._folders, self._axes, self._with_inputs = batches, folders, axes, with_inputs
        self._places = [(number, row) for number, names in enumerate(batches) for row in range(len(names))]
        self._decoding = decoding
        self._held: dict[int, list[Sample]] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Sample:
        number, row = self._places[index]
        if number not in self._held:
            self._held = {number: self._read(number)}
        return self._held[number][row]

    def class_count(self) -> int | None:
        """Of a detector, where its outputs show it."""
        assert self._decoding is not None
        reference, detections = read_tensors(sample_path(self._folders["reference"], 0)), self._decoding.detections
        require_fit(reference, detections, self._batches[0][0])
        return class_count(reference, detections)

    def _read(self, number: int) -> list[Sample]:
        names = self._batches[number]
        paths = {kind: sample_path(folder, number) for kind, folder in self._folders.items()}
        inputs = read_tensors(paths["samples"]) if self._with_inputs else {}
        reference = read_tensors(paths["reference"])
        candidate = read_tensors(paths["outputs"]) if "outputs" in paths else {}
        whole = Sample(names[0], inputs, reference, candidate)
        samples = self._split(whole, names, read_input_rows(paths["samples"])) if names[1:] else [whole]
        if self._decoding:
            return _with_boxes(samples, whole, self._decoding.detections, self._decoding.frames[number])
        return samples

    def _split(self, whole: Sample, names: Sequence[str], rows: InputRows) -> list[Sample]:
        inputs, reference = whole.inputs, whole.reference
        references = split_outputs(reference, self._axes, rows, len(names))
        if lost := [name for name in self._axes if name not in references[0]]:
            message = f"The output '{lost[0]}' cannot be divided among the samples of the batch from {names[0]}."
            raise InputError(message, "Remove `batch`.", code="no-batch-axis")
        outputs = split_outputs(whole.candidate, self._axes, rows, len(names))
        return list(map(Sample, names, split_inputs(inputs, rows, len(names)), references, outputs))


def _with_boxes(samples: list[Sample], whole: Sample, detections: Detections, frames: Sequence[Frame]) -> list[Sample]:
    """The batch is decoded as a whole, since the rows that NMS selects have no batch axis."""
    nms, units = detections.nms, detections.units

    def add_boxes(outputs: Tensors, found: Found, frame: Frame) -> None:
        outputs[BOXES] = _on_photo(suppress(found, nms) if nms else found, units, frame).rows()

    images = _images(whole.reference, whole.name, detections, len(frames))
    for row, (found, frame) in enumerate(zip(images, frames, strict=True)):
        add_boxes(samples[row].reference, found, frame)
        if nms:
            taking_part = _on_photo(found.take(found.scores > nms.min_score), units, frame)
            samples[row] = samples[row]._replace(before_nms=taking_part)

    sides = faults.Sample(whole.name, whole.reference, whole.candidate, {})
    if not any(faults.find_fault_of_set(name, sides) for name in detections.outputs):
        with contextlib.suppress(InputError):  # The comparison of outputs reports a candidate's wrong shape.
            images = _images(whole.candidate, whole.name, detections, len(frames))
            for sample, found, frame in zip(samples, images, frames, strict=True):
                add_boxes(sample.candidate, found, frame)
    return samples


def _images(outputs: Tensors, name: str, detections: Detections, count: int) -> list[Found]:
    """The boxes of each of `count` images, before NMS."""
    images = candidates(outputs, detections)
    # Only rows that name their image can leave the last images out.
    if len(images) > count or (len(images) < count and not numbers_images(outputs, detections)):
        message = f"The outputs for {name} hold the boxes of {len(images)} image(s), where there are {count}."
        raise InputError(message, "Give each image as a sample of its own, and remove `batch`.", code="no-batch-axis")
    return images + [NOTHING] * (count - len(images))


def _on_photo(found: Found, units: str | None, frame: Frame) -> Found:
    # Lists of fixed size fill their unused rows with a score of 0 or less.
    used = found.take((found.scores > 0) & np.isfinite(found.rows()).all(axis=1)).in_order()
    return used._replace(corners=in_photo(used.corners, units, frame))
