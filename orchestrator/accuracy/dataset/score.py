"""Scores the reference and a candidate against the labels, one sample at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.accuracy.dataset.builtin import BUILT_IN
from orchestrator.accuracy.dataset.tally import Collected, Counts
from orchestrator.core.errors import InputError
from orchestrator.core.measurements import DatasetScore
from orchestrator.recipe.acceptance import DatasetMetric
from orchestrator.recipe.paths import resolve
from orchestrator.samples.labels.store import Label
from orchestrator.samples.store import Array, Tensors
from orchestrator.usercode.function import UserFunction

_FORM = (
    "It is called as function(outputs, inputs, label) on each sample, and returns a number, or two that are summed "
    "over the set and then divided. With `aggregate`, it returns any JSON values and arrays."
)
_AGGREGATE_FORM = "It is called with the list of the samples' results, and must return one number."


class Batch(NamedTuple):
    names: Sequence[str]
    """Of the samples in it."""
    inputs: Tensors
    reference: Tensors
    candidate: Tensors


def score(
    metrics: Sequence[DatasetMetric], batches: Iterable[Batch], labels: Iterator[Label] | None, base: Path
) -> list[DatasetScore]:
    """Without `labels`, the reference's own answers stand for them."""
    scorers = [_Scorer(metric, base) for metric in metrics]
    with np.errstate(all="ignore"):
        for batch in batches:
            for row, name in enumerate(batch.names):
                inputs, reference, candidate = (_rows(part, row, len(batch.names)) for part in batch[1:])
                label = next(labels) if labels else None
                for scorer in scorers:
                    scorer.add(name, inputs, reference, candidate, label)
        return [scorer.result() for scorer in scorers]


def _rows(tensors: Any, row: int, count: int) -> Tensors:
    """One sample's share of a batch, still with the batch's axis. What has no such axis is shared."""
    return {
        name: np.split(array, count)[row] if array.ndim and len(array) % count == 0 else array
        for name, array in tensors.items()
    }


class _Scorer:
    def __init__(self, metric: DatasetMetric, base: Path) -> None:
        self._metric, self._broken = metric, False
        self._tally: Counts | Collected = Counts()
        self._function = _load(metric.metric, base, _FORM) if metric.is_code else None
        if metric.aggregate:
            aggregate = _load(metric.aggregate, base, _AGGREGATE_FORM)
            self._tally = Collected(
                lambda results: _numbers(aggregate(results), 1, metric.aggregate, _AGGREGATE_FORM)[0]
            )

    def add(self, name: str, inputs: Tensors, reference: Tensors, candidate: Tensors, label: Label | None) -> None:
        if label is None:
            label = Label(BUILT_IN[self._metric.metric].answer(reference[self._metric.output or ""], self._metric))
        try:
            ours = self._results(reference, inputs, label)
        except InputError as error:
            raise InputError(f"{self._metric.title} on {name}: {error.message}", error.fix, code=error.code) from None
        # Such outputs fail by themselves, and a function that trips over them is not at fault.
        self._broken |= self._is_broken(reference, candidate)
        try:
            theirs = ours if self._broken else self._results(candidate, inputs, label)
        except InputError as error:
            message = f"{self._metric.title} on the candidate's {name}: {error.message}"
            raise InputError(message, error.fix, code=error.code) from None
        for pair in zip(ours, theirs, strict=True):
            self._tally.add(*pair)

    def _is_broken(self, reference: Tensors, candidate: Tensors) -> bool:
        if self._function is None:
            ours, theirs = reference[self._metric.output or ""], candidate.get(self._metric.output or "")
            return theirs is None or ours.shape != theirs.shape or _has_new_nan(ours, theirs)
        return any(name not in candidate or _has_new_nan(ours, candidate[name]) for name, ours in reference.items())

    def _results(self, outputs: Tensors, inputs: Tensors, label: Label) -> list[Any]:
        metric = self._metric
        if self._function is None:
            return list(BUILT_IN[metric.metric].counts(outputs[metric.output or ""], label, metric))
        widened = {name: a.astype(np.float32) if a.dtype == np.float16 else a for name, a in outputs.items()}
        result = self._function(widened, inputs, label.value)
        if metric.aggregate:
            return [result]
        return [np.array([*_numbers(result, 2, metric.metric, _FORM), 1.0][:2])[:, None]]

    def result(self) -> DatasetScore:
        metric, found = self._metric, self._tally.estimate()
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
    return bool(np.count_nonzero(~np.isfinite(candidate)) > np.count_nonzero(~np.isfinite(reference)))


def _load(text: str, base: Path, form: str) -> UserFunction:
    file, _, name = text.rpartition(":")
    return UserFunction(resolve(base, file), name, "metric", form)


def _numbers(result: Any, most: int, title: str | None, form: str) -> list[float]:
    try:
        values = [np.asarray(part) for part in (result if isinstance(result, list) else [result])]
    except ValueError:
        values = []
    if not 0 < len(values) <= most or any(value.size != 1 or value.dtype.kind not in "biuf" for value in values):
        raise InputError(f"{title} returned {str(result)[:60]!r}, not a number.", form, code="user-code")
    return [float(value.item()) for value in values]
