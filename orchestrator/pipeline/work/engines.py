"""Builds and runs engines. With a fleet, this is the only work that leaves the machine."""

import json
from pathlib import Path

from orchestrator.engine.client import build_engine, run_engine
from orchestrator.engine.jobs import BuildJob, BuildOptions, RunJob, RunOptions
from orchestrator.pipeline.results import RESULT, Notes, Ran
from orchestrator.pipeline.task import Job

_MOST_LAYERS = 30


def build(job: Job) -> None:
    order = BuildJob(
        onnx=job.files["graph"] / "model.onnx",
        folder=job.out,
        options=BuildOptions.model_validate(job.params["options"]),
        plugins=_plugins(job),
        timing_cache=job.hints["timing_cache"],
        timeout=job.hints["timeout"],
    )
    Notes(findings=build_engine(order, job.progress).findings).save(job.out / RESULT)


def run(job: Job) -> None:
    order = RunJob(
        engine=job.files["engine"],
        options=RunOptions.model_validate(job.params["options"]),
        feeds={job.files["samples"]: job.out / "outputs"},
        log=job.out / "run.log",
        plugins=_plugins(job),
        runtime_cache=job.hints["timing_cache"],
        timeout=job.hints["timeout"],
    )
    ran = run_engine(order, job.progress)
    (job.out / "inspector.json").write_text(json.dumps(ran.inspector), encoding="utf-8")
    Ran(
        latency=ran.latency,
        slowest_layers=sorted(ran.layer_times, key=lambda layer: -layer.ms)[:_MOST_LAYERS],
        device_memory_bytes=ran.device_memory_bytes,
        findings=ran.findings,
    ).save(job.out / RESULT)


def _plugins(job: Job) -> list[Path]:
    return [job.files[name] for name in sorted(job.files) if name.startswith("plugin ")]
