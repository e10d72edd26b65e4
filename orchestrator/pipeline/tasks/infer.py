"""Runs an engine on samples, and times it."""

import json
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.core.measurements import Latency, LayerTime, Timing
from orchestrator.core.record import Record
from orchestrator.engine.jobs import RunJob, TimeJob
from orchestrator.engine.options import RunOptions
from orchestrator.execution.task import ONCE, Input, Job, Notes, Task
from orchestrator.pipeline.tasks.handles import Machine, Samples

KERNELS = "kernels"
"""In the result: what TensorRT-RTX compiled for this engine, which lets it and its like load sooner."""


class Params(NamedTuple):
    options: RunOptions
    tensorrt: str
    gpu: dict[str, str] | None
    switches: dict[str, str]
    beside: str | None = None
    """The engine that this one's time is compared with, so that both are timed on one occasion."""


class Result(Notes):
    latency: Latency | None = None
    slowest_layers: list[LayerTime] = []
    device_memory_bytes: int | None = None
    output_shapes: dict[str, list[int]] = {}


class Times(Record):
    timings: list[Timing]


def task(
    stage: str, engine: Input, samples: Samples, params: Params, machine: Machine, kernels: Input | None
) -> Task[Result]:
    files, aids = (
        {"engine": engine, "samples": samples.folder, **machine.plugins},
        {KERNELS: kernels} if kernels else {},
    )
    return Task(stage, f"{__name__}:run", Result, params, files, machine.hints, aids, machine.host)


def in_turns(
    stage: str, engines: Sequence[tuple[Input, Input | None]], samples: Samples, params: Params, machine: Machine
) -> Task[Times]:
    """Each engine comes with its `KERNELS`. The result is never used again."""
    files = {f"engine {number:03}": engine for number, (engine, _) in enumerate(engines)}
    aids = {f"{KERNELS} {number:03}": kernels for number, (_, kernels) in enumerate(engines) if kernels}
    files |= {"samples": samples.folder, **machine.plugins}
    return Task(stage, f"{__name__}:run_in_turns", Times, params, files, machine.hints, aids, machine.host)


def run(job: Job[Params]) -> Result:
    from orchestrator.engine.client import run_engine

    users, ours = job.hints["timing_cache"], job.out / KERNELS
    if KERNELS in job.files and not users:
        shutil.copyfile(job.files[KERNELS], ours)
    order = RunJob(
        engine=job.files["engine"],
        options=job.params.options,
        feeds={job.files["samples"]: job.out / "outputs"},
        log=job.out / "run.log",
        plugins=job.numbered("plugin"),
        runtime_cache=users or ours,
        timeout=job.hints["timeout"],
    )
    ran = run_engine(order, job.progress, job.launch)
    (job.out / "inspector.json").write_text(json.dumps(ran.inspector), encoding="utf-8")
    return Result(
        latency=ran.latency,
        slowest_layers=sorted(ran.layer_times, key=lambda layer: -layer.ms),
        device_memory_bytes=ran.device_memory_bytes,
        output_shapes=ran.output_shapes,
        findings=[finding for finding in ran.findings if users or finding.code != "timing-cache"],
    )


def run_in_turns(job: Job[Params]) -> Times:
    from orchestrator.engine.client import time_engines

    engines = job.numbered("engine")
    order = TimeJob(
        engines=engines,
        runtime_caches=[job.files.get(f"{KERNELS} {n:03}", job.hints["timing_cache"]) for n in range(len(engines))],
        options=job.params.options,
        samples=job.files["samples"],
        log=job.out / "run.log",
        plugins=job.numbered("plugin"),
        timeout=job.hints["timeout"],
    )
    (job.out / ONCE).touch()
    return Times(timings=time_engines(order, job.progress, job.launch))
