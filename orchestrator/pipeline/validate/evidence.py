"""Measures a graph by the best means at hand: an engine, imported outputs, or emulation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orchestrator.accuracy.dataset.gate import doubts
from orchestrator.accuracy.gate import accuracy_checks
from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.measurements import Audit, Check, Comparison, Latency
from orchestrator.core.report import Evidence, Prediction
from orchestrator.execution.task import Input
from orchestrator.graph.plan import QUANTISED
from orchestrator.pipeline.build.engines import Built, Ran
from orchestrator.pipeline.build.plans import Graph
from orchestrator.pipeline.context import Context
from orchestrator.pipeline.tasks import audit, infer
from orchestrator.pipeline.tasks.handles import Samples
from orchestrator.pipeline.toolchain import Builder
from orchestrator.pipeline.validate import overrides
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.samples.locate import ProbeIndex

if TYPE_CHECKING:
    from orchestrator.pipeline.validate.proof import Proof

_STAGE = "validate"
_UNSTEADY = "engine-unsteady"
_TIMING_NOISE = 1.02
_OFF_TARGET = ("other-gpu", "other-release")


@dataclass
class Measured:
    evidence: Evidence = "none"
    comparison: Comparison | None = None
    reference: Input | None = None
    outputs: Input | None = None
    ran: infer.Result | None = None
    fp32_latency: Latency | None = None
    audit: Audit | None = None
    probe_checks: list[Check] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What this evidence should show and does not. Each is a check that is not measured, so there is no `pass`."""
    findings: list[Finding] = field(default_factory=list)
    proof: Proof | None = None
    """What came back from a bundle, where the outputs did."""
    rebuilt: Built | None = None
    """The engine that was judged, where the first one had lost an override."""
    predicted: Comparison | None = None
    prediction: Prediction | None = None
    """How `predicted` was made."""

    def on_target(self, context: Context) -> bool:
        return self.proof.on_target if self.proof else context.setup.on_target


def metrics_of(comparison: Comparison | None) -> dict[str, dict[str, float | None]]:
    return {name: error.metrics for name, error in comparison.outputs.items()} if comparison else {}


def measure(context: Context, graph: Graph) -> Measured:
    samples, runner = context.part.feeds.validation, context.setup.runner
    measured = Measured(reference=context.judge.reference.outputs(samples))
    if measured.reference is None:
        return _unmeasured(context, "The reference is the FP32 engine, and no engine can run here.")
    if context.scope.options.outputs:
        from orchestrator.pipeline.validate.imported import import_outputs

        measured.evidence = "imported"
        measured.outputs, measured.proof, measured.findings = import_outputs(context, graph, measured.reference)
        if measured.proof is None and any(each.code in _OFF_TARGET for each in measured.findings):
            measured.gaps.append("target")
        if context.part.given.feedback:
            message = "Nothing shows that the imported outputs come from an engine that was fed its own state."
            fix = "To see the error that builds up, let trt-recipe run the engine, here or through `--executor`."
            measured.findings.append(Finding(code="feedback-not-checked", message=message, fix=fix))
            measured.gaps.append("feedback")
        if measured.proof:
            _from_bundle(context, graph, measured.proof, measured)
    elif runner is not None:
        stage = "build" if runner == context.setup.builder else "build-here"
        _on_engine(context, graph, stage, runner, measured)
    else:
        outputs = context.part.emulator.run(graph, samples, _STAGE, "emulation", whole=True)
        if isinstance(outputs, str):
            return _unmeasured(context, f"No engine can run here, and the model cannot be emulated. {outputs}")
        measured.evidence, measured.outputs = "emulation", outputs
    assert measured.outputs is not None
    measured.comparison = context.judge.compare(measured.outputs, measured.reference, samples, _STAGE, "comparison")
    measured.findings += doubts(measured.comparison.dataset)
    if measured.evidence == "emulation":
        _predict(context, graph, measured)
    return measured


def emulate_instead(context: Context, graph: Graph) -> Measured:
    """For a graph that gave no engine. It has no comparison where the reference or the emulation cannot run."""
    samples = context.part.feeds.validation
    if context.recipe.reference.engine or (expected := context.judge.reference.outputs(samples)) is None:
        return Measured()
    outputs = context.part.emulator.run(graph, samples, _STAGE, "emulation", whole=True)
    if isinstance(outputs, str):
        return Measured()
    comparison = context.judge.compare(outputs, expected, samples, _STAGE, "comparison")
    measured = Measured("emulation", comparison, expected, outputs)
    _predict(context, graph, measured)
    return measured


def _predict(context: Context, graph: Graph, measured: Measured) -> None:
    """Adds to an emulated result what is expected of the engine."""
    samples = context.part.feeds.validation
    outputs = context.part.emulator.run(graph, samples, _STAGE, "prediction", predict=True, whole=True)
    if isinstance(outputs, str):
        message = f"The engine's error could not be predicted. {outputs}"
        measured.findings.append(Finding(code="no-prediction", message=message))
    elif measured.reference:
        measured.predicted = context.judge.compare(outputs, measured.reference, samples, _STAGE, "predicted")
        measured.prediction = context.part.emulator.prediction


def _unmeasured(context: Context, message: str) -> Measured:
    context.scheduler.skip(_STAGE)
    return Measured(findings=[Finding(code="no-evidence", message=message, fix="Run the recipe on the target.")])


def _on_engine(context: Context, graph: Graph, stage: str, runner: Builder, measured: Measured) -> None:
    assert measured.reference is not None
    engines, samples = context.part.engines, context.part.feeds.validation
    engine = engines.build(graph, runner, stage)
    run = engines.run(engine, samples, _STAGE, "engine")
    audited = overrides.audit_run(context, graph, engine, run, "")
    if audited.regions:
        must_show = context.recipe.acceptance.overrides == "proven"
        hidden_too = must_show or _misses_only_on_engine(context, graph, run, measured.reference)
        if held := overrides.doubted_regions(graph, audited, hidden_too=hidden_too):
            first_latency = run.result.latency
            engine = engines.build(graph, runner, stage, "regions", in_fp32=held)
            run = engines.run(engine, samples, _STAGE, "regions")
            measured.findings.append(overrides.fp32_regions_finding(audited, first_latency, run.result.latency))
            audited = overrides.audit_run(context, graph, engine, run, "regions")
            measured.rebuilt = engine if runner == context.setup.builder else None
    measured.evidence, measured.ran = "engine", run.result
    measured.outputs = context.judge.worst_outputs(run, measured.reference, samples)
    measured.audit = audited.audit
    # Where pins have put a region into FP32, it was not the builder that chose so.
    forced = any(finding.code == "region-in-fp32" for finding in (*measured.findings, *engine.result.findings))
    measured.findings += measured.ran.findings
    measured.findings += [each for each in audited.findings if not (forced and each.code == "fp32-was-faster")]
    if context.recipe.reference.engine and _is_fp32_engine(context, engine, runner):
        message = "The engine is the FP32 engine that `reference.engine` names, so its error of zero shows nothing."
        fix = "Remove `reference.engine`, to compare with ONNX Runtime."
        measured.findings.append(Finding(code="reference-as-candidate", message=message, fix=fix))
        measured.gaps.append("reference")
    if probes := context.part.feeds.probes:
        at_corners = context.part.engines.run(engine, probes, _STAGE, "probes")
        expected = _probe_reference(context, probes, measured)
        outputs = context.judge.worst_outputs(at_corners, expected, probes) if expected else at_corners.input("outputs")
        _probe(context, probes, outputs, expected, measured)
        if all(finding.code != _UNSTEADY for finding in measured.findings):
            measured.findings += [finding for finding in at_corners.result.findings if finding.code == _UNSTEADY]
    if context.recipe.acceptance.min_speedup is not None and context.setup.on_target:
        measured.fp32_latency = _time_twin(context, "fp32", engine, runner)
    if graph.result.summary.default in QUANTISED:
        measured.findings += _against_fp16(context, engine, runner, measured.ran.latency)


def _is_fp32_engine(context: Context, engine: Built, runner: Builder) -> bool:
    fp32 = context.part.engines.build(context.part.plans.uniform("fp32"), runner, "build-fp32", None)
    return fp32.input("model.engine").digest == engine.input("model.engine").digest


def _misses_only_on_engine(context: Context, graph: Graph, run: Ran, reference: Input) -> bool:
    """Whether the plan meets the thresholds in emulation and its engine does not, as when a pin is lost."""
    samples = context.part.feeds.validation

    def misses(outputs: Input, slot: str) -> bool:
        comparison = context.judge.compare(outputs, reference, samples, _STAGE, slot)
        return any(check.status == "missed" for check in context.judge.checks(comparison))

    if not misses(run.input("outputs"), "first engine"):
        return False
    emulated = context.part.emulator.run(graph, samples, _STAGE, "prediction", predict=True)
    return not isinstance(emulated, str) and not misses(emulated, "predicted")


def _from_bundle(context: Context, graph: Graph, proof: Proof, measured: Measured) -> None:
    ran = proof.done.result
    params = audit.Params(ran.aliases, has_default=overrides.has_default(context, context.setup.gpu))
    built = overrides.weakly_built(context, graph, proof.engine)
    task = audit.task(proof.done.input("inspector.json"), graph.input("plan.json"), params, built)
    audited = context.scheduler.run(task, "").result
    measured.evidence, measured.ran, measured.audit = "engine", ran, audited.audit
    measured.fp32_latency = ran.fp32_latency
    measured.findings += audited.findings
    if proof.probes and (probes := context.part.feeds.probes):
        _probe(context, probes, proof.probes, _probe_reference(context, probes, measured), measured)


def _probe_reference(context: Context, probes: Samples, measured: Measured) -> Input | None:
    try:
        return context.judge.reference.outputs(probes)
    except InputError as error:
        message = f"The engine ran at the corners of its profile, but there is no reference for them. {error.message}"
        fix = "Narrow the profile to what the reference runs, or name a `reference.model` that runs all of it."
        measured.findings.append(Finding(code="profile-not-checked", message=message, fix=fix))
        measured.gaps.append("profile")
        context.scheduler.note("reference", None)
        return None


def _probe(context: Context, probes: Samples, outputs: Input, reference: Input | None, measured: Measured) -> None:
    """A dynamic engine has other kernels for other shapes, and the samples seldom reach the profile's corners."""
    found = {"profile": context.judge.compare(outputs, reference, probes, _STAGE, "corners")} if reference else {}
    if isinstance(probes.contents, ProbeIndex) and (position := probes.contents.identical_rows) is not None:
        found["identical-rows"] = context.judge.compare_rows(outputs, reference, probes, position)
    for prefix, comparison in found.items():
        _judge_probes(prefix, comparison, context.judge.gates, measured)


def _judge_probes(prefix: str, comparison: Comparison, gates: Mapping[str, OutputGate], measured: Measured) -> None:
    """A made-up sample may hold nothing to judge, which is no fault of the engine."""
    judged = {name: error for name, error in comparison.outputs.items() if not error.unjudged}
    checks = accuracy_checks(
        {name: gates[name] for name in gates if name in judged}, Comparison(outputs=judged, samples=0)
    )
    measured.probe_checks += [check.model_copy(update={"name": f"{prefix}.{check.name}"}) for check in checks]
    if prefix == "profile" and (names := [f"'{name}'" for name in gates if name not in judged]):
        message = f"The engine ran at the corners of its profile, but {listing(names)} had nothing to judge there."
        fix = "Add validation samples of the least and the greatest shape."
        measured.findings.append(Finding(code="profile-not-checked", message=message, fix=fix))


def _time_twin(context: Context, precision: str, engine: Built, runner: Builder) -> Latency | None:
    twin = context.part.engines.build(context.part.plans.uniform(precision), runner, f"build-{precision}")
    return context.part.engines.run(
        twin, context.part.feeds.validation, f"validate-{precision}", "", engine
    ).result.latency


def _against_fp16(context: Context, engine: Built, runner: Builder, latency: Latency | None) -> list[Finding]:
    name, other = context.part.plans.policy.default.upper(), context.recipe.precision.unquantised
    try:
        twin = _time_twin(context, other, engine, runner)
    except EngineError as error:
        return [
            Finding(
                code="no-comparison", severity="info", message=f"The {other.upper()} engine failed: {error.message}"
            )
        ]
    if not (latency and twin and latency.median and twin.median):
        return []
    message = f"The {name} engine takes {latency.median:.3g} ms, and the {other.upper()} engine {twin.median:.3g} ms."
    if latency.median <= twin.median * _TIMING_NOISE:
        return [
            Finding(code="quantised-speed", severity="info", message=message, value=latency.median, limit=twin.median)
        ]
    fix = f"Use `precision.default: {other}`, or a larger batch. The report's slowest layers show where the time goes."
    return [Finding(code=f"slower-than-{other}", message=message, fix=fix, value=latency.median, limit=twin.median)]
