"""One recipe, or one fallback of it, from its model to its verdict: a method for each row of `order.py`."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.accuracy.blind_spots import thin_evidence
from orchestrator.core.errors import EngineError, InputError, TrtRecipeError
from orchestrator.core.report import Verdict
from orchestrator.execution.options import Options
from orchestrator.execution.scheduler import Scheduler
from orchestrator.pipeline.build.engines import Built
from orchestrator.pipeline.build.plans import Graph
from orchestrator.pipeline.build.support import inconsistent_profile
from orchestrator.pipeline.context import Context
from orchestrator.pipeline.data.caveats import sample_findings
from orchestrator.pipeline.explain.diagnose import diagnose
from orchestrator.pipeline.explain.headroom import headroom
from orchestrator.pipeline.explain.misses import explain_misses, predicted_miss
from orchestrator.pipeline.explain.origins import find_origins, with_origin
from orchestrator.pipeline.explain.savings import saving_findings
from orchestrator.pipeline.judging.export import check_export
from orchestrator.pipeline.repair.check import check_repairs
from orchestrator.pipeline.report.results import Planned, Prepared, Results, Sampled
from orchestrator.pipeline.report.toolchain import as_measured, intended_toolchain
from orchestrator.pipeline.tune.search import unsearched_outputs
from orchestrator.pipeline.tune.tunable import SingleModel
from orchestrator.pipeline.tune.tuning import Tuned, Tuner
from orchestrator.pipeline.validate.evidence import emulate_instead, measure
from orchestrator.pipeline.validate.serving import serving_checks, sweep
from orchestrator.pipeline.validate.verdict import all_checks, decide
from orchestrator.recipe.load import LoadedRecipe
from orchestrator.recipe.lock import LockedPlan
from orchestrator.recipe.model import Recipe


@dataclass
class Attempt:
    """Each step asks for whatever it needs, so any can be tried by itself. It adds what it finds to `results`."""

    loaded: LoadedRecipe
    recipe: Recipe
    scheduler: Scheduler
    results: Results = field(default_factory=Results)

    @property
    def options(self) -> Options:
        return self.scheduler.workspace.options

    @cached_property
    def context(self) -> Context:
        return Context(self.loaded, self.recipe, self.scheduler)

    @cached_property
    def tuned(self) -> Tuned:
        return Tuner(SingleModel(self.context)).tuned()

    @cached_property
    def graph(self) -> Graph:
        return self.context.part.plans.graph(self.tuned.plan)

    def prepare(self) -> None:
        setup, model, results = self.context.setup, self.context.part.model, self.results
        results.toolchain = intended_toolchain(self.context.scope)
        if setup.no_builder and self.options.executor != "local":
            causes = [each.message for each in setup.findings if each.code in ("gpu-refused", "host-problem")]
            raise InputError(
                "\n".join([f"No worker can build for this target: {setup.no_builder}.", *causes]),
                "Use a machine with that GPU and TensorRT (`doctor` takes `--executor` too), or emulate without it.",
                code="no-worker",
            )
        if not self.options.outputs:  # Imported outputs owe nothing to this machine.
            results.findings += setup.findings
        results.findings += model.original.findings
        results.prepared = Prepared(model.original.files["model"].digest, model.interface)
        results.findings += model.facts.findings

    def check_rules(self) -> None:
        self.context.part.plans.check_overrides()
        self.context.check_names()

    def load_samples(self) -> None:
        part, judge, results = self.context.part, self.context.judge, self.results
        results.sampled = Sampled(
            part.profiles.all, part.feeds.calibration.folder.digest, part.feeds.validation.folder.digest
        )
        results.findings += sample_findings(self.context.scope, part.given)
        results.findings += judge.ungated()
        results.findings += part.profiles.findings
        judge.labels.of("validation")

    def repair(self) -> None:
        part, results = self.context.part, self.results
        results.repaired = check_repairs(self.context.scope, part.model, part.profiles, part.repaired, part.feeds)
        results.findings += results.repaired.findings + check_export(self.context.scope, part)

    def check_support(self) -> None:
        part = self.context.part
        findings, refusal = part.support.check(part.repaired.result)
        self.results.findings += findings
        if refusal:
            self._publish_plain_graph()
            raise refusal

    def run_reference(self) -> None:
        judge = self.context.judge
        if expected := judge.reference.outputs(self.context.part.feeds.validation):
            judge.require_sound_labels(expected)
        self.results.findings += judge.reference.findings()

    def calibrate(self) -> None:
        plans = self.context.part.plans
        self.results.findings += plans.scales(plans.asked.plan.sites()).result.findings

    def search(self) -> None:
        try:
            tuned = self.tuned
        except EngineError:
            self._publish_plain_graph()
            raise
        self.results.candidates = tuned.candidates
        self.results.findings += tuned.findings
        if tuned.candidates:
            self.results.findings += unsearched_outputs(self.context)

    def plan(self) -> None:
        graph, results = self.graph, self.results
        summary = self.tuned.plan.with_gains_in(graph.result.summary)
        results.graph = graph
        results.planned = Planned(summary, graph.result.repairs, graph.input("graph/model.onnx").digest)
        results.findings += self.context.part.plans.asked.findings + graph.result.findings

    def build(self) -> None:
        part, builder = self.context.part, self.context.setup.builder
        assert builder is not None
        engine = part.engines.build(self.graph, builder)
        self._deliver(engine)
        if part.profiles.all:
            self.results.findings += inconsistent_profile(engine, stated=bool(part.model.stated_profiles))

    def validate(self) -> None:
        context, results = self.context, self.results
        measured = results.measured = measure(context, self.graph)
        if measured.proof and measured.proof.engine:
            self._deliver(measured.proof.engine)
        elif measured.rebuilt:
            self._deliver(measured.rebuilt)
        known = {finding.code for finding in results.findings}
        results.findings += [finding for finding in measured.findings if finding.code not in known]
        results.findings += context.part.feeds.findings
        results.checks = all_checks(context, measured, results.engine_bytes)
        results.toolchain = as_measured(results.toolchain, context.scope, measured)
        if measured.comparison:
            results.findings += thin_evidence(context.judge.gates, measured.comparison)
        results.findings += predicted_miss(context, measured, self.graph)

    def sweep(self) -> None:
        """Only an engine that runs here, and on its target, says anything about serving."""
        context, results, settings = self.context, self.results, self.recipe.serving
        assert settings is not None
        latency = results.measured.ran and results.measured.ran.latency
        if results.engine and latency and context.setup.on_target and not self.options.outputs:
            results.serving = sweep(context, settings, results.engine, latency.shapes)
        else:
            self.scheduler.skip("serving")
        results.checks += serving_checks(settings, results.serving)

    def emulate_instead(self) -> None:
        """When there is no engine to measure, the plan's accuracy is still worth knowing."""
        context, results = self.context, self.results
        if results.graph and (measured := emulate_instead(context, results.graph)).comparison:
            results.measured, results.checks = measured, context.judge.checks(measured.comparison)
            results.findings += predicted_miss(context, measured, results.graph)

    def verdict(self) -> tuple[Verdict, int]:
        results, measured = self.results, self.results.measured
        on_target = measured.on_target(self.context)
        verdict, code = decide(self.recipe.acceptance, results.checks, results.findings, measured.evidence, on_target)
        return verdict, 0 if self.options.goal == "build" and verdict != "fail" else code

    def diagnose(self) -> None:
        results, thorough = self.results, self.options.goal == "diagnose"
        if found := diagnose(self.context, self.tuned.plan, self.graph, results.measured, thorough=thorough):
            results.diagnosis, results.findings = found.diagnosis, found.findings + results.findings

    def explain_misses(self) -> None:
        results = self.results
        results.findings = explain_misses(self.context, results.measured, self.tuned, results.findings)

    def check_ranges(self) -> None:
        results, room = self.results, headroom(self.context, self.tuned.plan, self.graph)
        named = {(finding.code, finding.tensor) for finding in results.findings}
        results.ranges = room.ranges
        results.findings += [each for each in room.findings if (each.code, each.tensor) not in named]

    def name_savings(self) -> None:
        measured = self.results.measured
        if measured.reference:
            latency = measured.ran.latency if measured.ran else None
            self.results.findings += saving_findings(self.context, measured.reference, latency)

    def name_modules(self) -> None:
        results = self.results
        plan = results.planned.summary if results.planned else None
        results.origins = find_origins(self.context, results.findings, plan, results.diagnosis)
        results.findings = [with_origin(finding, results.origins) for finding in results.findings]

    def _deliver(self, engine: Built) -> None:
        self.results.engine = engine
        self.results.findings += engine.result.findings

    def _publish_plain_graph(self) -> None:
        with suppress(TrtRecipeError):  # The failure that led here is the one to report.
            self.results.graph = self.context.part.plans.graph(LockedPlan())
