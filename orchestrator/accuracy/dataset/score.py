"""Scores the reference and a candidate against the labels, one sample at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from orchestrator.accuracy.dataset.builtin import BUILT_IN
from orchestrator.accuracy.dataset.likely_objects import likely_objects
from orchestrator.accuracy.dataset.measure import Measure
from orchestrator.accuracy.dataset.samples import BOXES, Sample
from orchestrator.accuracy.dataset.tally import Collected, Counts
from orchestrator.accuracy.detections.boxes import Found
from orchestrator.core.errors import InputError
from orchestrator.core.measurements import DatasetScore
from orchestrator.recipe.acceptance import DatasetMetric
from orchestrator.samples.labels.store import Label
from orchestrator.samples.store import Array, Tensors


def score(
    metrics: Sequence[DatasetMetric], samples: Iterable[Sample], labels: Iterator[Label] | None, base: Path
) -> list[DatasetScore]:
    """Without `labels`, the reference's own answers stand for them."""
    scorers = [_Scorer(metric, base, labelled=labels is not None) for metric in metrics]
    with np.errstate(all="ignore"):
        for sample in samples:
            label = next(labels) if labels else None
            for scorer in scorers:
                scorer.add(sample, label)
        return [scorer.result() for scorer in scorers]


class _Scorer:
    def __init__(self, metric: DatasetMetric, base: Path, *, labelled: bool) -> None:
        self._metric, self._labelled, self._broken = metric, labelled, False
        self._rng = np.random.default_rng(0)  # Every candidate gets the same labels.
        self._measure = Measure(metric, base)
        self._tally = Collected(self._measure.score) if metric.aggregate or metric.is_map else Counts()

    def add(self, sample: Sample, label: Label | None) -> None:
        name, inputs, reference, candidate, before_nms = sample
        if label is None and self._metric.is_map:
            label = Label(None, objects=likely_objects(Found.from_rows(reference[BOXES]), before_nms, self._rng))
        elif label is None:
            label = Label(BUILT_IN[self._metric.metric].answer(reference[self._metric.output or ""], self._metric))
        ours = self._measure.results(name, reference, inputs, label)
        # Such outputs fail by themselves, and a function that trips over them is not at fault.
        self._broken |= self._is_broken(reference, candidate)
        theirs = ours if self._broken else self._measure.results(f"the candidate's {name}", candidate, inputs, label)
        for pair in zip(ours, theirs, strict=True):
            self._tally.add(*pair)

    def _is_broken(self, reference: Tensors, candidate: Tensors) -> bool:
        if self._metric.is_map:
            return BOXES not in candidate
        if not self._metric.is_code:
            ours, theirs = reference[self._metric.output or ""], candidate.get(self._metric.output or "")
            return theirs is None or ours.shape != theirs.shape or _has_new_nan(ours, theirs)
        return any(name not in candidate or _has_new_nan(ours, candidate[name]) for name, ours in reference.items())

    def result(self) -> DatasetScore:
        metric, found = self._metric, self._tally.estimate()
        if not math.isfinite(found.reference) and metric.is_map and not self._labelled:
            raise InputError(
                f"The reference is not confident of any box in the {found.samples:,} calibration samples, which have "
                "no labels, so the search has no objects to score.",
                "Add `calibration.labels`, or calibrate on photos that show the objects.",
                code="missing-label",
            )
        if not math.isfinite(found.reference):
            raise InputError(
                f"{metric.title} is {found.reference} for the reference itself, over {found.samples:,} samples.",
                "Check the labels, and that the metric has something to count.",
                code="user-code" if metric.is_code else "missing-label",
            )
        known = DatasetScore(
            name=metric.title,
            metric=metric.metric,
            output=metric.output,
            better=metric.direction,
            samples=found.samples,
            reference=found.reference,
        )
        if self._broken or not math.isfinite(found.candidate):
            return known
        # Rounded, or one sample in 200 would be a hair over a limit of 0.005.
        loss = round((found.reference - found.candidate) * (1 if metric.direction == "higher" else -1), 12) + 0.0
        interval = None if found.margin is None else (loss - found.margin, loss + found.margin)
        figures = {"candidate": found.candidate, "loss": loss, "interval": interval}
        return known.model_copy(update=figures | {"standard_error": found.standard_error})


def _has_new_nan(reference: Array, candidate: Array) -> bool:
    if candidate.dtype.kind == "U" or reference.dtype.kind == "U":
        return False
    return bool(np.count_nonzero(~np.isfinite(candidate)) > np.count_nonzero(~np.isfinite(reference)))
