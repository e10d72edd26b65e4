"""Where a job's child process runs."""

from collections.abc import Callable
from pathlib import Path

from orchestrator.core.record import Progress
from orchestrator.engine.jobs import Job
from orchestrator.engine.process import Order, Outcome, run_child
from orchestrator.engine.protocol import Work
from orchestrator.engine.search_path import search_path

Launch = Callable[[Work, Job, Path, float, Progress], Outcome]
"""Takes what `launch_here` does. Whichever machine works, the job's files end up here."""


def launch_here(work: Work, job: Job, log: Path, timeout: float, progress: Progress) -> Outcome:
    return run_child(Order(work, job.request(), log, timeout, search_path()), progress)
