"""Runs plans on single samples in emulation, quickly, for the search and for diagnosis."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from orchestrator.accuracy.compare import compare
from orchestrator.accuracy.dataset.gate import loss_ratio
from orchestrator.accuracy.gate import error_ratio, judged_checks, metric_parameters
from orchestrator.accuracy.spread import likely_ratio
from orchestrator.core.measurements import Comparison
from orchestrator.core.record import Record
from orchestrator.core.report import Prediction
from orchestrator.graph.emulation.kernels import LOST, prediction_graph
from orchestrator.graph.emulation.probes import Glimpse, glimpse
from orchestrator.graph.emulation.products import on_tensor_cores
from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import CPU, in_batches, open_session
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.values import name_of, op_of
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.samples.steps import Roller
from orchestrator.samples.store import Tensors, read_tensors, sample_path
from orchestrator.search.blame import Blame, Observation, trace_blame, traced_tensors
from orchestrator.search.candidate import Candidate
from orchestrator.search.plan_space import PlanSpace


@dataclass(frozen=True)
class JudgedSamples:
    """Samples with their expected outputs and the gate."""

    samples: Path
    reference: Path
    labels: Sequence[str]
    gates: Mapping[str, OutputGate]
    base: Path
    labelled: Sequence[str] = ()
    """The outputs that gates over the whole set judge."""
    cautious: bool = False
    """Leave room for chance in a score over the set, since the verdict will rest on other samples."""
    probes: "JudgedSamples | None" = None
    """Made from these, at the corners of the profiles. Their indices follow those of the samples."""
    _exchange: dict[str, float] = field(default_factory=dict)
    """By such gate: its error ratio for each unit of relative error on the hardest sample."""

    @property
    def all_labels(self) -> list[str]:
        return [*self.labels, *(self.probes.labels if self.probes else ())]

    def feed(self, index: int) -> Tensors:
        owner, index = self._find(index)
        return read_tensors(sample_path(owner.samples, index))

    def apart(self) -> "JudgedSamples":
        """For another thread."""
        return replace(self, _exchange={})

    def _find(self, index: int) -> tuple["JudgedSamples", int]:
        return (self.probes, index - len(self.labels)) if self.probes and index >= len(self.labels) else (self, index)

    @property
    def stepped(self) -> bool:
        return bool(Roller(self.samples, dict).links)

    def outputs(self, run: Callable[[Tensors], Tensors], indices: Iterable[int], at_once: int = 1) -> Iterator[Tensors]:
        return self._rolled(run, indices) if self.stepped else in_batches(run, map(self.feed, indices), at_once)

    def _rolled(self, run: Callable[[Tensors], Tensors], indices: Iterable[int]) -> Iterator[Tensors]:
        """A step is reached through those before it, since the error that builds up in the state is part of its own."""
        roller, done = Roller(self.samples, run), -1
        for index in indices:
            if index >= len(self.labels):
                yield run(self.feed(index))
                continue
            start = roller.start_of(index)
            for earlier in range(done + 1 if start <= done < index else start, index):
                roller.step(earlier, self.feed(earlier))
            yield roller.step(done := index, self.feed(index))

    def mark(self, indices: Sequence[int], outputs: Iterable[Tensors]) -> Comparison:
        expected = (read_tensors(sample_path(owner.reference, at)) for owner, at in map(self._find, indices))
        labels, parameters = [self.all_labels[index] for index in indices], metric_parameters(self.gates)
        return compare(expected, outputs, map(self.feed, indices), labels, parameters, self.base, pictures=False)

    def ratio(self, comparison: Comparison) -> float:
        """A few samples have no score over the set, so it is estimated from the last plan that missed on all."""
        ratios = [error_ratio(judged_checks(self.gates, comparison.model_copy(update={"dataset": []})))]
        error = self._largest_error(comparison)[0]
        for score in comparison.dataset:
            ratios.append(ratio := loss_ratio(score, cautious=self.cautious))
            if 0 < error < math.inf and ratio < math.inf and (ratio > 1 or score.name not in self._exchange):
                self._exchange[score.name] = ratio / error
        if not comparison.dataset:
            ratios += [rate * error for rate in self._exchange.values() if rate]
        return max(ratios)

    def spread(self, comparison: Comparison) -> float:
        """How many times its ratio other samples may reach."""
        ratio = self.ratio(comparison)
        return max(1.0, likely_ratio(self.gates, comparison) / ratio) if 0 < ratio < math.inf else 1.0

    def _largest_error(self, comparison: Comparison) -> tuple[float, str]:
        """The relative error of the outputs that are judged over the set, and its sample."""
        errors = [comparison.outputs[name] for name in self.labelled if name in comparison.outputs]
        found = [(error.metrics.get("rel_l2"), error.worst_samples.get("rel_l2", "")) for error in errors]
        return max(((math.inf if value is None else value, sample) for value, sample in found), default=(0.0, ""))

    def hardest(self, comparison: Comparison) -> int:
        """The sample that decides the worst check."""
        worst = max(judged_checks(self.gates, comparison), key=lambda check: error_ratio([check]), default=None)
        sample = worst.sample if worst and worst.sample else self._largest_error(comparison)[1]
        return self.all_labels.index(sample) if sample in self.all_labels else 0


class Traced(Record):
    comparison: Comparison
    blame: Blame


class Tracer:
    def __init__(self, space: PlanSpace, samples: JudgedSamples, provider: str = CPU, at_once: int = 1) -> None:
        self.space, self._samples, self._provider, self._at_once = space, samples, provider, at_once
        self._exact: dict[int, dict[str, Glimpse]] = {}

    def screen(self, candidate: Candidate, indices: Sequence[int], prediction: Prediction | None = None) -> Comparison:
        """With `prediction`, it predicts the engine."""
        model = prediction_graph(self.space.typed(self.space.plan(candidate), candidate), prediction)
        with open_session(model, "the emulated model", self._provider) as session:
            return self._samples.mark(indices, self._samples.outputs(session.run, indices, self._at_once))

    def trace(self, candidate: Candidate, index: int, prediction: Prediction | None = None) -> Traced:
        units, plan, feed = self.space.units, self.space.plan(candidate), self._samples.feed(index)
        names = traced_tensors(units)
        if index not in self._exact:
            exact = glimpse(emulation_graph(self.space.model()), feed, names, self._provider)[1]
            self._exact = {index: exact}
        model = prediction_graph(self.space.typed(plan, candidate), prediction)
        read_as, losses = self._readings(model, self._exact[index]), (f"{node.name}{LOST}" for node in units.nodes)
        built = (units.planner.by_name.get(name_of(node)) for node in model.graph if op_of(node) in HEAVY)
        tf32 = {node for node in built if node and prediction and prediction.tf32 and on_tensor_cores(node)}
        outputs, emulated = glimpse(model, feed, [*names, *read_as.values(), *losses], self._provider)
        comparison = (
            self.screen(candidate, [index], prediction)
            if self._samples.stepped
            else self._samples.mark([index], [outputs])
        )
        seen = Observation(self._exact[index], emulated, read_as, tf32)
        return Traced(comparison=comparison, blame=trace_blame(units, plan, seen, self._weights(comparison)))

    def _readings(self, model: ir.Model, exact: Mapping[str, Glimpse]) -> dict[tuple[str, int], str]:
        planner, readings = self.space.units.planner, {}
        for node in model.graph:
            original = planner.by_name.get(name_of(node))
            if original is None or original.op_type != node.op_type:  # A rewrite has given it other inputs.
                continue
            if original not in planner.static or self.space.units.of(original):
                for position, (before, now) in enumerate(zip(original.inputs, node.inputs, strict=False)):
                    if before is not None and now is not None and before.name in exact:
                        readings[name_of(node), position] = name_of(now)
        return readings

    def _weights(self, comparison: Comparison) -> dict[str, float]:
        """Outputs count by how far they miss."""
        weights = {}
        for name, error in comparison.outputs.items():
            gates = {name: self._samples.gates[name]} if name in self._samples.gates else {}
            alone = Comparison(outputs={name: error}, samples=comparison.samples)
            weights[name] = min(error_ratio(judged_checks(gates, alone)), 1e3) ** 2
            weights[name] = max(weights[name], float(name in self._samples.labelled))
        return weights
