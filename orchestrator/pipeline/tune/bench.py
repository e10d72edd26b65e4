"""The search's `Bench`. Builds and runs are cached tasks, so the winner's engine is not built again."""

from collections.abc import Callable, Sequence
from functools import partial

from orchestrator.core.errors import EngineError
from orchestrator.core.findings import Finding
from orchestrator.core.measurements import LayerTime, Timing
from orchestrator.engine.inspector import nodes_in_name
from orchestrator.execution.parallel import in_parallel
from orchestrator.graph.plan import Plan
from orchestrator.pipeline.build.engines import Built
from orchestrator.pipeline.build.plans import Graph
from orchestrator.pipeline.tune.case import Case
from orchestrator.pipeline.tune.cut_outs import time_cut_outs
from orchestrator.search.bench import EngineRun, Site
from orchestrator.search.candidate import Candidate
from orchestrator.search.offers import rewrite_failed


class CachedBench:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._context = case.context
        self._engines = case.context.part.engines
        self._built: dict[Candidate, Built] = {}
        """The engines that have run."""
        self.errors: dict[Candidate, EngineError] = {}
        """Of the candidates whose engines failed."""
        self.findings: list[Finding] = []

    @property
    def parallel_builds(self) -> int:
        return self._engines.parallel_builds

    @property
    def slow_builds(self) -> bool:
        return self._context.setup.traits.slow_builds

    def run(self, candidates: Sequence[Candidate]) -> list[EngineRun]:
        """A candidate that fails gets a `failure`. But if no engine has ever run, the first failure is raised."""
        jobs = [partial(self._run, candidate) for candidate in candidates]
        runs = in_parallel(self._context.scheduler.workspace, jobs, self.parallel_builds)
        if not self._built:
            raise next(iter(self.errors.values()))
        return runs

    def time(self, candidates: Sequence[Candidate]) -> list[Timing]:
        engines = [self._built[candidate] for candidate in candidates]
        return self._engines.in_turns(engines, self._case.sets[0].samples, self._case.stage)

    def time_cut_outs(self, sites: Sequence[Site]) -> dict[Site, tuple[Timing, Timing]]:
        try:
            return time_cut_outs(self._context, sites)
        except OSError:
            raise
        except Exception as error:  # noqa: BLE001 (whole engines can still decide)
            self.findings.append(rewrite_failed("Cutting out sites", error))
            return {}

    def side_by_side(self, *jobs: Callable[[], object]) -> None:
        in_parallel(self._context.scheduler.workspace, jobs, len(jobs))

    def _run(self, candidate: Candidate) -> EngineRun:
        runner, sets = self._context.setup.runner, self._case.sets
        assert runner is not None
        try:
            graph = self._case.graph(candidate)
        except Exception as error:
            # A fault in a rewrite must not cost the engine that another candidate has already given.
            if not self._built or not candidate.rewrites or isinstance(error, OSError):
                raise
            self.findings.append(rewrite_failed(f"The plan with {', '.join(candidate.rewrites)}", error))
            return EngineRun(failure="its graph could not be written")
        try:
            engine = self._engines.build(graph, runner, "build", None)
            runs = [self._engines.run(engine, samples, "validate", None, quick=True) for samples, _ in sets]
        except EngineError as error:
            self.errors[candidate] = error
            return EngineRun(failure=error.message)

        self._built[candidate] = engine
        calls = [
            self._context.judge.worst_first(run, reference, samples)
            for run, (samples, reference) in zip(runs, sets, strict=True)
        ]
        on_real_samples, comparison = runs[0].result, self._case.compare([each[0] for each in calls])
        ratio, varies = self._case.samples.apart().ratio, any(len(each) > 1 for each in calls)
        if varies and ratio(self._case.compare([each[-1] for each in calls])) <= 1 < ratio(comparison):
            self._note_unsteady(candidate, [finding for run in runs for finding in run.result.findings])
        return EngineRun(
            comparison=comparison,
            latency_ms=on_real_samples.latency.median if on_real_samples.latency else None,
            kernels=_with_nodes(on_real_samples.slowest_layers, graph),
        )

    def _note_unsteady(self, missed: Candidate, findings: Sequence[Finding]) -> None:
        """Once. It explains a plan that is slower or more precise than the predictions call for."""
        for finding in findings:
            if finding.code == "engine-unsteady" and all(known.code != finding.code for known in self.findings):
                message = f"The search's engine '{missed.label}' missed the thresholds on some calls. {finding.message}"
                self.findings.append(finding.model_copy(update={"message": message}))


def _with_nodes(kernels: list[LayerTime], graph: Graph) -> list[LayerTime]:
    """TensorRT 8.5 tags no kernel with its nodes, but names it after them. A fused region stays without."""
    if any(kernel.nodes for kernel in kernels):
        return kernels
    nodes = Plan.load(graph.input("plan.json").path).nodes
    return [kernel.model_copy(update={"nodes": nodes_in_name(kernel.name, nodes)}) for kernel in kernels]
