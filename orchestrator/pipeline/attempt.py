"""One recipe, or one fallback of it, from its model to its verdict."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.accuracy.blind_spots import thin_evidence, ungated_outputs
from orchestrator.accuracy.gate import judged_checks
from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.findings import Finding
from orchestrator.core.report import Toolchain, Verdict
from orchestrator.core.version import __version__
from orchestrator.pipeline import explain
from orchestrator.pipeline.cache.store import Entry
from orchestrator.pipeline.caveats import sample_findings, unsearched_outputs
from orchestrator.pipeline.evidence import Measured, measure
from orchestrator.pipeline.libraries import libraries
from orchestrator.pipeline.options import Options
from orchestrator.pipeline.results import Notes
from orchestrator.pipeline.scheduler import Stages, result
from orchestrator.pipeline.trials import Graph, Trials
from orchestrator.pipeline.tuning import Tuner
from orchestrator.pipeline.verdict import all_checks, decide
from orchestrator.recipe.load import LoadedRecipe
from orchestrator.recipe.lock import Tuning
from orchestrator.recipe.model import Recipe


@dataclass
class Attempt:
    """Filled as the stages go, so that an error's report shows all that was reached."""

    loaded: LoadedRecipe
    recipe: Recipe
    stages: Stages
    trials: Trials | None = None
    graph: Graph | None = None
    engine: Entry | None = None
    measured: Measured = field(default_factory=Measured)
    findings: list[Finding] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """Of the report."""
    hashes: dict[str, str] = field(default_factory=dict)

    def run(self) -> tuple[Verdict, int]:
        options = self.stages.workspace.options
        trials = self.begin()
        if options.goal != "build":
            trials.reference(trials.inputs.samples("validation"))
        tuning, graph = self.plan(trials)
        if trials.setup.builder is None or options.outputs:
            self.stages.skip("build")
        else:
            self.engine = trials.build(graph, trials.setup.builder)
            self.findings += result(Notes, self.engine).findings
            self.hashes["engine"] = self.engine.input("model.engine").digest
            self.fields["engine_bytes"] = (self.engine.folder / "model.engine").stat().st_size
        if options.goal == "build":
            self.stages.skip("validate")
            verdict, code = decide(self.recipe.acceptance, [], self.findings, "none", False)
            return verdict, code if verdict == "fail" else 0
        self._validate(trials, graph)
        verdict, code = decide(
            self.recipe.acceptance, self.fields["checks"], self.findings, self.measured.evidence, trials.setup.on_target
        )
        if options.goal != "validate":
            self._explain(trials, tuning, graph, thorough=options.goal == "diagnose")
        return verdict, code

    def begin(self) -> Trials:
        """Everything quick that can be wrong with a recipe."""
        options = self.stages.workspace.options
        refuse_code(self.loaded, options)
        trials = self.trials = Trials(self.loaded, self.recipe, self.stages)
        self.fields["toolchain"] = self._toolchain(trials)
        if trials.setup.builder is None and options.executor == "ray":
            cause = next(finding for finding in trials.setup.findings if finding.code == "build-skipped")
            raise InputError(
                f"No worker can build for this target. {cause.message.partition('. The typed')[0]}.",
                "Add a node with that GPU and TensorRT, or run without `--executor ray` to emulate.",
                code="no-worker",
            )
        inputs = trials.inputs
        self.findings += [] if options.outputs else trials.setup.findings
        self.hashes["model"] = inputs.model.files["model"].digest
        self.findings += inputs.facts.findings
        self.fields["interface"] = inputs.interface
        trials.check_overrides()
        _ = inputs.metrics
        self.fields["profiles"] = inputs.profiles
        self.hashes["calibration"] = inputs.samples("calibration").folder.digest
        self.hashes["validation"] = inputs.samples("validation").folder.digest
        self.findings += sample_findings(trials) + ungated_outputs(inputs.gates, inputs.interface)
        return trials

    def plan(self, trials: Trials) -> tuple[Tuning, Graph]:
        try:
            tuned = Tuner(trials).tuned()
        except EngineError:
            self.graph = trials.plan(Tuning())
            raise
        graph = self.graph = trials.plan(tuned.tuning)
        self.findings += tuned.findings + graph.facts.findings
        self.findings += unsearched_outputs(trials) if tuned.candidates else []
        self.findings += result(Notes, trials.scales).findings if trials.quantised else []
        self.fields |= {"candidates": tuned.candidates, "plan": graph.facts.summary}
        self.hashes["graph"] = graph.entry.input("graph/model.onnx").digest
        return tuned.tuning, graph

    def _validate(self, trials: Trials, graph: Graph) -> None:
        measured = self.measured = measure(trials, graph, self.engine)
        known = {finding.code for finding in self.findings}
        self.findings += [finding for finding in measured.findings if finding.code not in known]
        self.fields |= {
            "checks": all_checks(trials, measured, self.fields.get("engine_bytes")),
            "audit": measured.audit,
            "fp32_latency_ms": measured.fp32_latency,
        }
        if comparison := measured.comparison:
            self.findings += thin_evidence(trials.inputs.gates, comparison)
            metrics = {name: error.metrics for name, error in comparison.outputs.items()}
            self.fields |= {"outputs": metrics, "output_details": comparison.outputs, "samples": comparison.samples}
        if (ran := measured.ran) and (device := trials.setup.host.device):
            self.fields |= {"device_memory_bytes": ran.device_memory_bytes, "slowest_layers": ran.slowest_layers}
            self.fields |= {"latency_ms": ran.latency} if ran.latency else {}
            used = {"gpu": device.name, "gpu_capability": device.capability, "driver": device.driver}
            self.fields["toolchain"] = self.fields["toolchain"].model_copy(update=used)

    def _explain(self, trials: Trials, tuning: Tuning, graph: Graph, *, thorough: bool) -> None:
        comparison = self.measured.comparison
        if comparison is None:
            return
        causes: list[Finding] = []
        if thorough or any(check.status == "missed" for check in judged_checks(trials.inputs.gates, comparison)):
            diagnosed = explain.diagnose(trials, tuning, graph, self.measured, thorough=thorough)
            self.fields["diagnosis"], causes = diagnosed.diagnosis, diagnosed.findings
        room = explain.headroom(trials, graph)
        self.fields["ranges"] = room.ranges
        named = {(finding.code, finding.tensor) for finding in causes}
        self.findings = (
            causes + self.findings + [each for each in room.findings if (each.code, each.tensor) not in named]
        )

    def _toolchain(self, trials: Trials) -> Toolchain:
        setup, builder = trials.setup, self.recipe.builder
        return Toolchain(
            target_gpu=setup.gpu.name if setup.gpu else None,
            target_capability=setup.gpu.capability if setup.gpu else None,
            runtime=setup.kind,
            runtime_version=setup.version,
            platform=setup.host.platform,
            tf32=builder.tf32,
            hardware_compatibility=builder.hardware_compatibility,
            version_compatible=builder.version_compatible,
            libraries={"trt-recipe": __version__, **libraries("onnx", "onnx_ir", "onnxruntime", "numpy")},
        )


def refuse_code(loaded: LoadedRecipe, options: Options) -> None:
    if options.no_code and (keys := loaded.code_keys()):
        message = f"{loaded.where(keys[0].split('.'))}: --no-code refuses {', '.join(keys)}, which would run code."
        raise InputError(message, "Remove the key, or read the code and run without --no-code.", code="code-refused")
