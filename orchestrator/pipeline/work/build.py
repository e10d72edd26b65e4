"""Builds an engine, on the machine that the task names."""

from orchestrator.engine.client import build_engine
from orchestrator.engine.jobs import BuildJob
from orchestrator.pipeline.stages.build import Params
from orchestrator.pipeline.task import Job, Notes


def run(job: Job[Params]) -> Notes:
    order = BuildJob(
        onnx=job.files["graph"] / "model.onnx",
        folder=job.out,
        options=job.params.options,
        plugins=job.numbered("plugin"),
        timing_cache=job.hints["timing_cache"],
        timeout=job.hints["timeout"],
    )
    return Notes(findings=build_engine(order, job.progress).findings)
