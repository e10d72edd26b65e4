"""Brings labels into one format, and scores outputs against them."""

from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.core.measurements import DatasetScore
from orchestrator.core.record import Record
from orchestrator.pipeline.stages.handles import Metrics, Samples
from orchestrator.pipeline.task import Input, Notes, Task
from orchestrator.recipe.acceptance import DatasetMetric
from orchestrator.samples.labels.locate import Layout

CLASSES = "/classes"
"""Among the label files, none of whose names begins with a slash."""


class LabelParams(NamedTuple):
    layout: Layout
    batches: list[list[str]]


class Params(NamedTuple):
    metrics: list[DatasetMetric]
    batches: list[list[str]]


class Scores(Record):
    scores: list[DatasetScore]


def labels(layout: Layout, files: Mapping[str, Input], samples: Samples) -> Task[Notes]:
    params = LabelParams(layout, _batches(samples))
    return Task("samples", "orchestrator.pipeline.work.dataset:labels", Notes, params, files)


def task(
    stage: str, files: Mapping[str, Input], samples: Samples, asked: list[DatasetMetric], metrics: Metrics
) -> Task[Scores]:
    """`files` are `outputs`, `reference` and, if there are any, `labels`."""
    files, hints = {**files, "samples": samples.folder, **metrics.scripts}, {"base": str(metrics.folder)}
    params = Params(asked, _batches(samples))
    return Task(stage, "orchestrator.pipeline.work.dataset:run", Scores, params, files, hints, base=metrics.base)


def _batches(samples: Samples) -> list[list[str]]:
    return [info.parts or [info.label] for info in samples.contents.samples]
