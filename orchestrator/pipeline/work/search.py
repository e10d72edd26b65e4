"""The search stage."""

import os
from collections.abc import Sequence
from functools import partial

from orchestrator.core.errors import EngineError
from orchestrator.pipeline.parallel import in_parallel
from orchestrator.pipeline.results import RESULT, Ran, Searched
from orchestrator.pipeline.scheduler import result
from orchestrator.pipeline.task import Job
from orchestrator.pipeline.toolchain import Builder
from orchestrator.pipeline.work.emulator import CachedEmulator, open_descent
from orchestrator.recipe.lock import Tuning
from orchestrator.search.candidate import EngineTrial, Proposal
from orchestrator.search.find import search
from orchestrator.search.lock_form import pack, unpack


def find(job: Job) -> None:
    budget = job.params["budget"]
    descent, emulator = open_descent(job, "search", budget["max_seconds"])
    runner = emulator.trials.setup.runner
    last = unpack(Tuning.model_validate(job.params["last"]), descent.bench, strict=False)
    engines = _Engines(emulator, runner) if runner else None
    found = search(descent, engines, budget["max_builds"], last)
    if engines and engines.errors and any(finding.code == "no-plan" for finding in found.findings):
        # A candidate that never ran might have passed. As an error, this is not cached.
        raise engines.errors[0]
    Searched(
        tuning=pack(found.proposal, descent.bench),
        passed=found.passed,
        on_engine=found.evidence == "engine",
        error_ratio=found.error_ratio,
        latency_ms=found.latency_ms,
        candidates=found.candidates,
        findings=found.findings,
    ).save(job.out / RESULT)


class _Engines:
    def __init__(self, emulator: CachedEmulator, runner: Builder) -> None:
        self._emulator, self._runner = emulator, runner
        self._any_ran = False
        self.errors: list[EngineError] = []

    def __call__(self, proposals: Sequence[Proposal]) -> list[EngineTrial]:
        """A candidate that fails is out of the race. If none has ever run, the failure is the result."""
        workspace = self._emulator.trials.stages.workspace
        most = max(workspace.options.jobs, (os.cpu_count() or 2) // 2)
        outcomes = in_parallel(workspace, [partial(self._try, proposal) for proposal in proposals], most)
        errors = [outcome for outcome in outcomes if isinstance(outcome, EngineError)]
        self.errors += errors
        self._any_ran |= len(errors) < len(outcomes)
        if errors and not self._any_ran:
            raise errors[0]
        return [each if isinstance(each, EngineTrial) else EngineTrial(failure=each.message) for each in outcomes]

    def _try(self, proposal: Proposal) -> EngineTrial | EngineError:
        trials, samples = self._emulator.trials, self._emulator.samples
        graph = trials.plan(pack(proposal, self._emulator.bench), None)
        try:
            run = trials.run(trials.build(graph, self._runner, "build", None), self._runner, samples, "validate", None)
        except EngineError as error:
            return error
        ran = result(Ran, run)
        return EngineTrial(
            comparison=trials.compare(run.input("outputs"), self._emulator.reference, samples, "validate", None),
            latency_ms=ran.latency.median if ran.latency else None,
        )
