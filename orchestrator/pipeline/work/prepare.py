"""Reads the user's model."""

from orchestrator.graph.files import external_files, save_model
from orchestrator.graph.prepare.normalise import prepare_file
from orchestrator.pipeline.results import RESULT, WeightFiles
from orchestrator.pipeline.task import Job


def scan(job: Job) -> None:
    WeightFiles(names=external_files(job.files["model"], job.hints["label"])).save(job.out / RESULT)


def prepare(job: Job) -> None:
    """The weights go into a file of their own, so that later stages read only those that they need."""
    prepared = prepare_file(job.files["model"], job.hints["label"], job.params["opset"])
    save_model(prepared.model, job.out, inline_limit=0)
    prepared.outline.save(job.out / "outline.json")
    prepared.facts.save(job.out / RESULT)
