"""Finds the least that FP16 needs to stay within its range, without a search."""

from orchestrator.pipeline.results import RESULT
from orchestrator.pipeline.task import Job
from orchestrator.pipeline.work.bench import open_bench
from orchestrator.search.candidate import Proposal
from orchestrator.search.lock_form import pack


def protect(job: Job) -> None:
    bench = open_bench(job)
    tuning = pack(bench.protected(Proposal()), bench)
    (job.out / RESULT).write_text(tuning.model_dump_json(), encoding="utf-8")
