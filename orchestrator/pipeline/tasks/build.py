"""Builds an engine."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.engine.options import BuildOptions
from orchestrator.execution.task import Input, Job, Notes, Task
from orchestrator.pipeline.tasks.handles import Machine

CONSTRAINTS = "constraints.json"
"""In the result, under weak typing: the types that the builder was allowed, and the nodes that were pinned."""


class Params(NamedTuple):
    options: BuildOptions
    tensorrt: str
    gpu: str | None
    os: str
    switches: dict[str, str]


def task(
    stage: str, graph: Input, options: BuildOptions, machine: Machine, at_once: int, *, timed: bool
) -> Task[Notes]:
    """`timed` is whether the build picks its kernels by timing them, so that its result depends on the GPU."""
    device = machine.host.device
    tuned_on = device.name if device and timed else None
    params = Params(options, machine.runtime.version, tuned_on, machine.host.platform, machine.host.switches)
    return Task(
        stage,
        f"{__name__}:run",
        Notes,
        params,
        {"graph": graph, **machine.plugins},
        machine.hints,
        host=machine.host,
        at_once=at_once,
    )


def run(job: Job[Params]) -> Notes:
    from orchestrator.engine.client import build_engine
    from orchestrator.engine.jobs import BuildJob

    users, ours = job.hints["timing_cache"], job.hints["shared_timings"]
    order = BuildJob(
        onnx=job.files["graph"] / "model.onnx",
        folder=job.out,
        options=job.params.options,
        plugins=job.numbered("plugin"),
        timing_cache=users or ours,
        cache_fits=not users,
        timeout=job.hints["timeout"],
    )
    options = job.params.options
    if options.typing == "weak":
        constraints = {"allowed": options.allowed, "pins": options.pins}
        (job.out / CONSTRAINTS).write_text(json.dumps(constraints, indent=1) + "\n", encoding="utf-8")
    found = build_engine(order, job.progress, job.launch).findings
    told = [finding for finding in found if users or finding.code != "timing-cache"]
    if told != found:
        with suppress(OSError):
            Path(ours).unlink()  # It is damaged, and the next build starts another.
    return Notes(findings=told)
