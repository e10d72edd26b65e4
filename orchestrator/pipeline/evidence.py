"""Measures a graph by the best means at hand: an engine, imported outputs, or emulation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.accuracy.gate import accuracy_checks
from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.measurements import Audit, Check, Comparison, Latency
from orchestrator.core.report import Evidence
from orchestrator.graph.plan import QUANTISED
from orchestrator.pipeline.cache.store import Entry
from orchestrator.pipeline.imported import import_outputs
from orchestrator.pipeline.results import Audited, Ran
from orchestrator.pipeline.scheduler import result, task
from orchestrator.pipeline.task import Input
from orchestrator.pipeline.toolchain import Builder
from orchestrator.pipeline.trials import Graph, Trials
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.samples.locate import ProbeIndex

_STAGE = "validate"
_TIMING_NOISE = 1.02


@dataclass
class Measured:
    evidence: Evidence = "none"
    comparison: Comparison | None = None
    reference: Input | None = None
    outputs: Input | None = None
    ran: Ran | None = None
    fp32_latency: Latency | None = None
    audit: Audit | None = None
    probe_checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def measure(trials: Trials, graph: Graph, engine: Entry | None) -> Measured:
    samples, runner = trials.inputs.samples("validation"), trials.setup.runner
    measured = Measured(reference=trials.reference(samples))
    if measured.reference is None:
        return _unmeasured(trials, "The reference is the FP32 engine, and no engine can run here.")
    if trials.stages.workspace.options.outputs:
        measured.evidence = "imported"
        measured.outputs, measured.findings = import_outputs(trials, graph, measured.reference)
    elif runner is not None:
        own = engine is not None and runner == trials.setup.builder
        _on_engine(
            trials, graph, engine if engine and own else trials.build(graph, runner, "build-here"), runner, measured
        )
    else:
        outputs = trials.emulate(graph, samples, _STAGE, "emulation")
        if isinstance(outputs, str):
            return _unmeasured(trials, f"No engine can run here, and the model cannot be emulated. {outputs}")
        measured.evidence, measured.outputs = "emulation", outputs
    assert measured.outputs is not None
    measured.comparison = trials.compare(measured.outputs, measured.reference, samples, _STAGE, "comparison")
    return measured


def _unmeasured(trials: Trials, message: str) -> Measured:
    trials.stages.skip(_STAGE)
    return Measured(findings=[Finding(code="no-evidence", message=message, fix="Run the recipe on the target.")])


def _on_engine(trials: Trials, graph: Graph, engine: Entry, runner: Builder, measured: Measured) -> None:
    run = trials.run(engine, runner, trials.inputs.samples("validation"), _STAGE, "engine")
    measured.evidence, measured.outputs, measured.ran = "engine", run.input("outputs"), result(Ran, run)
    files = {"inspector": run.input("inspector.json"), "plan": graph.entry.input("plan.json")}
    audited = result(Audited, trials.stages.run(task("audit", "judge:audit", ("engine",), {}, files), ""))
    measured.audit = audited.audit
    measured.findings += measured.ran.findings + audited.findings
    _probe(trials, engine, runner, measured)
    if trials.recipe.acceptance.min_speedup is not None and trials.setup.on_target:
        measured.fp32_latency = _time_twin(trials, "fp32", engine, runner)
    if trials.policy.default in QUANTISED:
        measured.findings += _against_fp16(trials, engine, runner, measured.ran.latency)


def _probe(trials: Trials, engine: Entry, runner: Builder, measured: Measured) -> None:
    """A dynamic engine has other kernels for other shapes, and the samples seldom reach the profile's corners."""
    probes = trials.inputs.probes
    if probes is None:
        return
    outputs = trials.run(engine, runner, probes, _STAGE, "probes").input("outputs")
    reference = None
    try:
        reference = trials.reference(probes)
    except InputError as error:
        message = f"The engine ran at the corners of its profile, but there is no reference for them. {error.message}"
        measured.findings.append(Finding(code="profile-not-checked", message=message))
        trials.stages.note("reference", None)
    found = {"profile": trials.compare(outputs, reference, probes, _STAGE, "corners")} if reference else {}
    if isinstance(probes.index, ProbeIndex) and (position := probes.index.identical_rows) is not None:
        metrics, scripts = trials.inputs.metrics
        files = {"outputs": outputs, "samples": probes.folder, **scripts} | (
            {"reference": reference} if reference else {}
        )
        hints = {"base": trials.inputs.loaded.base}
        rows = task(_STAGE, "judge:rows", ("accuracy",), {"metrics": metrics, "position": position}, files, hints)
        found["identical-rows"] = result(Comparison, trials.stages.run(rows, "rows"))
    for prefix, comparison in found.items():
        _judge_probes(prefix, comparison, trials.inputs.gates, measured)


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


def _time_twin(trials: Trials, precision: str, engine: Entry, runner: Builder) -> Latency | None:
    twin = trials.build(trials.uniform(precision), runner, f"build-{precision}")
    samples, beside = trials.inputs.samples("validation"), engine.input("model.engine").digest
    return result(Ran, trials.run(twin, runner, samples, f"validate-{precision}", "", beside)).latency


def _against_fp16(trials: Trials, engine: Entry, runner: Builder, latency: Latency | None) -> list[Finding]:
    name, other = trials.policy.default.upper(), trials.recipe.precision.unquantised
    try:
        twin = _time_twin(trials, other, engine, runner)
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
