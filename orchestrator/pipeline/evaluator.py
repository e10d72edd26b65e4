"""Gives the search and the diagnosis their measurements through the cache, so that an interrupted one resumes."""

from collections.abc import Sequence
from functools import partial

from orchestrator.core.errors import EngineError
from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Comparison, Timing
from orchestrator.graph.emulation.session import CPU, CUDA, CannotRunError, cuda_loads
from orchestrator.pipeline.context import Context
from orchestrator.pipeline.cut_outs import time_cut_outs
from orchestrator.pipeline.engines import Built
from orchestrator.pipeline.parallel import in_parallel
from orchestrator.pipeline.plans import Graph
from orchestrator.pipeline.stages import trace as tracing
from orchestrator.pipeline.stages.handles import Samples
from orchestrator.pipeline.stages.space import Space
from orchestrator.pipeline.task import Input
from orchestrator.pipeline.work.space import open_space
from orchestrator.search.candidate import Candidate
from orchestrator.search.evaluator import EngineRun, Site
from orchestrator.search.lock_form import pack
from orchestrator.search.offers import rewrite_failed
from orchestrator.search.tracer import JudgedSamples, Traced, Tracer


class StageEvaluator:
    def __init__(self, context: Context, stage: str, space: Space, samples: Samples, reference: Input) -> None:
        self._context, self._stage, self._space = context, stage, space
        self._samples, self._reference, inputs = samples, reference, context.inputs
        self.space = open_space(
            space.settings, {n: file.path for n, file in space.files.items()}, space.hints["places"]
        )
        self.samples = JudgedSamples(
            samples.folder.path,
            reference.path,
            samples.labels,
            inputs.gates,
            inputs.loaded.base,
            inputs.dataset.outputs,
            stage == "search",
        )
        self.usual_shapes = inputs.usual_shapes
        self.errors: list[EngineError] = []
        """Of the candidates whose engines failed."""
        self.findings: list[Finding] = []
        self._provider = CUDA if context.setup.host.device and cuda_loads() else CPU
        self._tracer = Tracer(self.space, self.samples, self._provider)
        self._built: dict[Candidate, Built] = {}

    @property
    def parallel_builds(self) -> int:
        return self._context.engines.parallel_builds

    @property
    def slow_builds(self) -> bool:
        return self._context.setup.kind == "tensorrt"

    def emulate(self, candidate: Candidate) -> Comparison:
        """By the stages that validation uses, which then finds the result in the cache."""
        outputs = self._context.outputs.emulate(self._graph(candidate), self._samples, "validate", None)
        if isinstance(outputs, str):
            message = f"The search needs to emulate the model. {outputs}"
            raise CannotRunError(message, "Give overrides in place of `auto`.")
        return self._compare(outputs)

    def screen(self, candidate: Candidate, indices: Sequence[int]) -> Comparison:
        task = tracing.screen(
            self._stage, self._params(candidate, indices), self._files, self._context.inputs.metrics.base
        )
        return self._context.scheduler.run(task, None, using=lambda: self._tracer).result

    def trace(self, candidate: Candidate, index: int) -> Traced:
        gates, labelled = self._context.inputs.gates, self._context.inputs.dataset.outputs
        params = self._params(candidate, [index])._replace(
            thresholds={n: g if len(gates) + len(labelled) > 1 else None for n, g in gates.items()}, labelled=labelled
        )
        task = tracing.task(self._stage, params, self._files, self._context.inputs.metrics.base)
        return self._context.scheduler.run(task, None, using=lambda: self._tracer).result

    def run(self, candidates: Sequence[Candidate]) -> list[EngineRun]:
        """A candidate that fails is only left out. If none has ever run, the failure is the result."""
        jobs = [partial(self._run, candidate) for candidate in candidates]
        runs = in_parallel(self._context.scheduler.workspace, jobs, self.parallel_builds)
        if not self._built:
            raise self.errors[0]
        return runs

    def time(self, candidates: Sequence[Candidate]) -> list[Timing]:
        return self._context.engines.in_turns([self._built[each] for each in candidates], self._samples, self._stage)

    def time_cut_outs(self, sites: Sequence[Site]) -> dict[Site, tuple[Timing, Timing]]:
        try:
            return time_cut_outs(self._context, sites)
        except OSError:
            raise
        except Exception as error:  # noqa: BLE001 (whole engines can still decide)
            self.findings.append(rewrite_failed("Cutting out sites", error))
            return {}

    def _run(self, candidate: Candidate) -> EngineRun:
        engines, runner = self._context.engines, self._context.setup.runner
        assert runner is not None
        try:
            graph = self._graph(candidate)
        except Exception as error:
            if not self._built or not candidate.rewrites or isinstance(error, OSError):
                raise
            self.findings.append(rewrite_failed(f"The plan with {', '.join(candidate.rewrites)}", error))
            return EngineRun(failure="its graph could not be written")
        try:
            engine = engines.build(graph, runner, "build", None)
            ran = engines.run(engine, self._samples, "validate", None, quick=True)
        except EngineError as error:
            self.errors.append(error)
            return EngineRun(failure=error.message)
        self._built[candidate] = engine
        latency = ran.result.latency.median if ran.result.latency else None
        return EngineRun(self._compare(ran.input("outputs")), None, latency, ran.result.slowest_layers)

    def _graph(self, candidate: Candidate) -> Graph:
        return self._context.plans.graph(pack(candidate, self.space), None)

    def _compare(self, outputs: Input) -> Comparison:
        return self._context.outputs.compare(outputs, self._reference, self._samples, "validate", None)

    def _params(self, candidate: Candidate, indices: Sequence[int]) -> tracing.Params:
        metrics, found = self._context.inputs.metrics.parameters, pack(candidate, self.space)
        return tracing.Params(
            self._space.settings, found, metrics, self._samples.labels, self._provider, list(indices), {}
        )

    @property
    def _files(self) -> dict[str, Input]:
        """Ranges shape a candidate's graph only under INT8 and FP8."""
        own = self._context.plans.space(self._space.settings.rewrites).files
        return {
            **own,
            "samples": self._samples.folder,
            "reference": self._reference,
            **self._context.inputs.metrics.scripts,
        }
