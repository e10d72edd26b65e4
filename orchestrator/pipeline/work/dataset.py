"""Reads labels, and scores outputs against them."""

from itertools import repeat
from pathlib import Path

from orchestrator.accuracy.dataset.score import Batch, score
from orchestrator.pipeline.stages.dataset import CLASSES, LabelParams, Params, Scores
from orchestrator.pipeline.task import Job, Notes
from orchestrator.samples.labels.store import read_labels, write_labels
from orchestrator.samples.store import Tensors, read_folder


def labels(job: Job[LabelParams]) -> Notes:
    names = [name for batch in job.params.batches for name in batch]
    files = {name: path for name, path in sorted(job.files.items()) if name != CLASSES}
    write_labels(names, job.params.layout, files, job.files.get(CLASSES), job.out / "labels")
    return Notes()


def run(job: Job[Params]) -> Scores:
    metrics, files = job.params.metrics, job.files
    nothing: Tensors = {}
    inputs = read_folder(files["samples"]) if any(metric.is_code for metric in metrics) else repeat(nothing)
    batches = map(Batch, job.params.batches, inputs, read_folder(files["reference"]), read_folder(files["outputs"]))
    known = read_labels(files["labels"]) if "labels" in files else None
    return Scores(scores=score(metrics, batches, known, Path(job.hints["base"])))
