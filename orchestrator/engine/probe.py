"""Asks child processes what a machine offers. Slow; `host.probe_host` remembers the answer."""

import tempfile
from pathlib import Path

from orchestrator.core.host import Host
from orchestrator.core.record import silent
from orchestrator.engine.jobs import ProbeJob
from orchestrator.engine.launch import Launch, launch_here
from orchestrator.engine.protocol import MODULES, TITLES, UNFINISHED_TRIAL, Work
from orchestrator.engine.triage import explain

_TIMEOUT = 300


def probe(launch: Launch = launch_here) -> Host:
    """Each runtime gets its own child: two TensorRTs clash in one process, and one may crash on import."""
    machine = _ask(launch, "probe-gpu", ProbeJob(), "CUDA")
    parts = [machine]
    for kind in MODULES:
        parts.append(
            _ask(launch, "probe-runtime", ProbeJob(runtime=kind, with_gpu=machine.device is not None), TITLES[kind])
        )
    return Host(
        runtimes=[runtime for part in parts for runtime in part.runtimes],
        device=machine.device,
        cuda=machine.cuda,
        platform=machine.platform,
        switches=machine.switches,
        problems=[problem for part in parts for problem in part.problems],
    )


def _ask(launch: Launch, work: Work, job: ProbeJob, title: str) -> Host:
    with tempfile.TemporaryDirectory(prefix="trt-recipe-") as folder:
        outcome = launch(work, job, Path(folder) / "probe.log", _TIMEOUT, silent)
    if outcome.result is None:
        return Host(problems=[explain(outcome, title, "run-failed").message])
    found = Host.model_validate(outcome.result)
    if any(runtime.refusal == UNFINISHED_TRIAL for runtime in found.runtimes):
        return found.model_copy(update={"problems": [explain(outcome, title, "run-failed").message]})
    return found
