"""Renders a report."""

from orchestrator.core.report import Report
from orchestrator.pipeline.task import Job
from orchestrator.report.pages import write_pages


def write(job: Job) -> None:
    write_pages(Report.model_validate_json(job.params["report"]), job.out)
