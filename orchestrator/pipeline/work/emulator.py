"""Gives the search and the diagnosis their measurements through the cache, so that an interrupted one resumes."""

import math
import time
from collections.abc import Sequence
from typing import Any

from orchestrator.core.measurements import Comparison
from orchestrator.graph.emulation.session import CPU, CUDA, CannotRunError, cuda_loads
from orchestrator.pipeline.cache.store import Entry
from orchestrator.pipeline.inputs import Samples
from orchestrator.pipeline.results import RESULT
from orchestrator.pipeline.scheduler import result, task
from orchestrator.pipeline.task import Job
from orchestrator.pipeline.trials import BENCH_CODE, Trials
from orchestrator.pipeline.work.bench import open_bench
from orchestrator.search.candidate import Proposal
from orchestrator.search.in_emulation import Descent
from orchestrator.search.lock_form import pack
from orchestrator.search.plan_space import Workbench
from orchestrator.search.tracer import Exam, Traced, Tracer


def open_descent(job: Job, stage: str, seconds: float = math.inf) -> tuple[Descent, "CachedEmulator"]:
    trials: Trials = job.hints["trials"]
    samples: Samples = job.hints["samples"]
    exam = Exam(
        job.files["samples"], job.files["reference"], samples.labels, trials.inputs.gates, trials.inputs.loaded.base
    )
    emulator = CachedEmulator(trials, samples, open_bench(job), exam, stage)
    return Descent(emulator.bench, exam, emulator, job.progress, time.monotonic() + seconds), emulator


class CachedEmulator:
    def __init__(self, trials: Trials, samples: Samples, bench: Workbench, exam: Exam, stage: str) -> None:
        reference = trials.reference(samples)
        assert reference is not None
        self.trials, self.samples, self.bench, self.reference, self._stage = trials, samples, bench, reference, stage
        self._provider = CUDA if trials.setup.host.device and cuda_loads() else CPU
        self._tracer = Tracer(bench, exam, self._provider)

    def emulate(self, proposal: Proposal) -> Comparison:
        """By the stages that validation uses, which then finds the result in the cache."""
        outputs = self.trials.emulate(
            self.trials.plan(pack(proposal, self.bench), None), self.samples, "validate", None
        )
        if isinstance(outputs, str):
            raise CannotRunError(
                f"The search needs to emulate the model. {outputs}", "Give overrides in place of `auto`."
            )
        return self.trials.compare(outputs, self.reference, self.samples, "validate", None)

    def screen(self, proposal: Proposal, indices: Sequence[int]) -> Comparison:
        return result(Comparison, self._run("screen", proposal, {"indices": list(indices)}))

    def trace(self, proposal: Proposal, index: int) -> Traced:
        gates = self.trials.inputs.gates
        # Thresholds only weigh outputs against each other.
        weighing = (
            {name: gate.model_dump(mode="json") for name, gate in gates.items()} if len(gates) > 1 else list(gates)
        )
        return result(Traced, self._run("trace", proposal, {"index": index, "thresholds": weighing}))

    def _run(self, work: str, proposal: Proposal, extra: dict[str, Any]) -> Entry:
        params, files = self.trials.bench_key()
        metrics, scripts = self.trials.inputs.metrics
        params |= extra | {"search": pack(proposal, self.bench).model_dump(), "metrics": metrics, "on": self._provider}
        params |= {"labels": self.samples.labels}
        files |= {"samples": self.samples.folder, "reference": self.reference, **scripts}
        hints = {"tracer": self._tracer, "proposal": proposal, "base": self.trials.inputs.loaded.base}
        return self.trials.stages.run(task(self._stage, f"emulator:{work}", BENCH_CODE, params, files, hints), None)


def screen(job: Job) -> None:
    job.hints["tracer"].screen(job.hints["proposal"], job.params["indices"]).save(job.out / RESULT)


def trace(job: Job) -> None:
    job.hints["tracer"].trace(job.hints["proposal"], job.params["index"]).save(job.out / RESULT)
