"""Compares outputs with the reference's, by the recipe's gates."""

from functools import cached_property

from orchestrator.accuracy.blind_spots import ungated_columns, ungated_outputs
from orchestrator.accuracy.detections.layouts import resolve
from orchestrator.accuracy.final_gates import suited_gates, under_model_names
from orchestrator.accuracy.gate import (
    error_ratio,
    gates_for,
    judged_checks,
    metric_files,
    metric_parameters,
    with_gated_steps,
)
from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Check, Comparison
from orchestrator.execution.task import Input
from orchestrator.graph.interface.steps import BOXES
from orchestrator.pipeline.build.engines import Ran
from orchestrator.pipeline.judging.labels import Labels
from orchestrator.pipeline.judging.reference import Reference
from orchestrator.pipeline.judging.subject import OneModel, Subject
from orchestrator.pipeline.part import Part
from orchestrator.pipeline.scope import Scope
from orchestrator.pipeline.tasks import compare, finish
from orchestrator.pipeline.tasks.handles import Metrics, Samples
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.recipe.detections import Detections


class Gates:
    def __init__(self, scope: Scope, subject: Subject) -> None:
        self._scope, self._subject = scope, subject
        self.labels = Labels(scope, subject, lambda: self.detections)

    @cached_property
    def detections(self) -> Detections | None:
        """`model.detections`, completed from the model's outputs."""
        if (given := self._scope.recipe.model.detections) is None:
            return None
        outputs = self._subject.interface.outputs
        with self._scope.blaming("model", "detections"):
            return resolve(given, outputs)

    @cached_property
    def gates(self) -> dict[str, OutputGate]:
        """By output."""
        interface, detections, steps = self._subject.interface, self.detections, self._subject.output_steps
        with self._scope.blaming("acceptance", "outputs"):
            acceptance = under_model_names(self._scope.recipe.acceptance, interface, steps)
            return suited_gates(gates_for(acceptance, interface, detections), steps)

    def ungated(self) -> list[Finding]:
        """A warning for what the engine delivers and no gate judges."""
        found = ungated_outputs(self.gates, self._subject.interface, self.labels.outputs, self.detections)
        if self.detections and not self._subject.output_steps.detections:
            found += ungated_columns(self.gates, self.detections)
        return found

    @cached_property
    def metrics(self) -> Metrics:
        names = metric_files(self._scope.recipe.acceptance)
        scripts = {f"metric {name}": self._scope.file(name, "acceptance") for name in names}
        parameters = metric_parameters(self.gates, self.detections)
        if self._scope.recipe.pipeline:  # An output without thresholds may have another length, for WER to judge.
            ungated = (spec.name for spec in self._subject.interface.outputs if spec.name not in self.gates)
            parameters |= {name: {"metrics": ["max_length_diff"]} for name in ungated}
        return Metrics(parameters, scripts, self._scope.base, self.detections)

    def compare(self, outputs: Input, expected: Input, samples: Samples, stage: str, slot: str | None) -> Comparison:
        return self._compare(outputs, expected, samples, self.metrics, stage, slot)

    def _compare(
        self,
        outputs: Input,
        expected: Input,
        samples: Samples,
        metrics: Metrics,
        stage: str,
        slot: str | None,
        partners: Input | None = None,
    ) -> Comparison:
        """`partners` stand in for `expected` sample by sample. The reference's score on labels stays its own."""
        task = compare.task(stage, outputs, partners or expected, samples.for_model, metrics)
        found = self._scope.scheduler.run(task, slot).result
        if samples.contents.steps:
            found = with_gated_steps(self.gates, found)
        scores = self.labels.scores(outputs, expected, samples, metrics, stage, slot)
        return found.model_copy(update={"dataset": scores})

    def checks(self, comparison: Comparison) -> list[Check]:
        return judged_checks(self.gates, comparison)

    def ratio(self, comparison: Comparison) -> float:
        """The worst error over its limit: at most 1 passes."""
        return error_ratio(self.checks(comparison))


class Judge(Gates):
    """The gates of a single model, with its reference."""

    def __init__(self, scope: Scope, part: Part) -> None:
        super().__init__(scope, OneModel(scope, part))
        self.reference = Reference(scope, part)

    def compare(self, outputs: Input, expected: Input, samples: Samples, stage: str, slot: str | None) -> Comparison:
        """`outputs` are an engine's or the model's own. `expected` are the reference's own, and follow suit."""
        outputs, metrics = self._in_judged_form(outputs, stage)
        if not metrics.final:
            return self._compare(outputs, expected, samples, metrics, stage, slot)
        detections, partners = self._subject.output_steps.detections, None
        if detections and detections.output in self.gates:
            partners = self.reference.finished(expected, like=outputs)
        found = self._compare(outputs, self.reference.finished(expected), samples, metrics, stage, slot, partners)
        return self._under_gate_names(found, metrics)

    def compare_rows(self, outputs: Input, expected: Input | None, probes: Samples, position: int) -> Comparison:
        """The rows of an engine's outputs with each other, for the probe whose rows are all the same."""
        outputs, metrics = self._in_judged_form(outputs, "validate")
        expected = expected and self.reference.finished(expected)
        task = compare.rows(outputs, expected, probes.for_model, position, metrics)
        return self._under_gate_names(self._scope.scheduler.run(task, "rows").result, metrics)

    def require_sound_labels(self, expected: Input) -> None:
        """Against the model's own outputs where possible, since only those show how many classes there are."""
        outputs, metrics = self._in_judged_form(expected, "reference")
        self.labels.require_sound("validation", outputs, metrics)

    def worst_outputs(self, ran: Ran, expected: Input, samples: Samples) -> Input:
        """An engine's outputs. Where they changed from call to call, those of the call that fares worse."""
        return self.worst_first(ran, expected, samples)[0]

    def worst_first(self, ran: Ran, expected: Input, samples: Samples) -> list[Input]:
        """The outputs of the first call and, if a repeated one differed, of that."""
        from orchestrator.engine.protocol import REPEATED

        first, repeated = ran.input("outputs"), f"outputs{REPEATED}"
        if not any(name.startswith(f"{repeated}/") for name in ran.entry.listing):
            return [first]

        def ratio(outputs: Input) -> float:
            return self.ratio(self.compare(outputs, expected, samples, "validate", None))

        return sorted([first, ran.input(repeated)], key=ratio, reverse=True)

    def _in_judged_form(self, outputs: Input, stage: str) -> tuple[Input, Metrics]:
        """With the metrics for that form. The model's own outputs stay so, unless a user's function will read them."""
        steps = self._subject.output_steps
        if not steps:
            return outputs, self.metrics
        done = self._scope.scheduler.run(finish.task(outputs, finish.Params(steps, is_reference=False), stage), None)
        if done.result.was_final:
            return outputs, self._final_metrics
        if any(gate.is_code for gate in self.labels.gates):
            return done.input("outputs"), self._final_metrics
        return outputs, self.metrics

    @cached_property
    def _final_metrics(self) -> Metrics:
        steps, gates, detections = self._subject.output_steps, self.gates, self.detections
        if steps.detections:
            source, detections = steps.detections.output, steps.final_detections
            gates = {BOXES if name == source else name: gate for name, gate in gates.items()}
        return self.metrics._replace(parameters=metric_parameters(gates, detections), detections=detections, final=True)

    def _under_gate_names(self, found: Comparison, metrics: Metrics) -> Comparison:
        """The engine's boxes go by the name of the output that they come from, as their gate does."""
        detections = self._subject.output_steps.detections
        if detections is None or not metrics.final:
            return found
        names = {BOXES: detections.outputs[0]}
        outputs = {names.get(name, name): error for name, error in found.outputs.items()}
        worst = {names.get(name, name): values for name, values in found.worst_values.items()}
        return found.model_copy(update={"outputs": outputs, "worst_values": worst})
