"""Emulates candidates on a few samples in this process, and finds where their error comes from."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from orchestrator.accuracy.gate import error_ratio, judged_checks, read_with_boxes
from orchestrator.core.measurements import Comparison
from orchestrator.core.record import Record
from orchestrator.core.report import Prediction
from orchestrator.graph.emulation.kernels import LOST, prediction_graph
from orchestrator.graph.emulation.probes import Glimpse, glimpse
from orchestrator.graph.emulation.products import on_tensor_cores
from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import open_session
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.runtime import CPU
from orchestrator.graph.values import name_of, op_of
from orchestrator.search.accuracy.backtrace import trace_blame
from orchestrator.search.accuracy.blame import Blame
from orchestrator.search.accuracy.observation import Observation, mask_nodes, traced_tensors
from orchestrator.search.candidate import Candidate
from orchestrator.search.judged_samples import JudgedSamples
from orchestrator.search.plan_space import PlanSpace

_MOST_MISS = 1e3
"""An output that misses by more, or is NaN, counts as if it missed by this many times."""


class Traced(Record):
    """A candidate's error on one sample, and its causes."""

    comparison: Comparison
    blame: Blame


class Tracer:
    """Given a `prediction`, its methods also emulate what the engine's kernels lose inside a node."""

    def __init__(self, space: PlanSpace, samples: JudgedSamples, provider: str = CPU, at_once: int = 1) -> None:
        self.space = space
        self._errors = space.policy.traits.errors
        self._samples = samples
        self._provider = provider
        self._at_once = at_once
        self._exact: dict[int, dict[str, Glimpse]] = {}
        """The FP32 tensors of the sample that was traced last, by its index. A search traces one sample many times."""

    def screen(self, candidate: Candidate, indices: Sequence[int], prediction: Prediction | None = None) -> Comparison:
        """The candidate's error on these samples."""
        model = self._emulated(self.space.typed(self.space.plan(candidate), candidate), prediction)
        with open_session(model, "the emulated model", self._provider) as session:
            return self._samples.mark(indices, self._samples.outputs(session.run, indices, self._at_once))

    def trace(self, candidate: Candidate, index: int, prediction: Prediction | None = None) -> Traced:
        """The candidate's error on one sample, and the roundings that cause it."""
        units, plan, feed = self.space.units, self.space.plan(candidate), self._samples.feed(index)
        tensors = traced_tensors(units)
        if index not in self._exact:
            _, exact = glimpse(emulation_graph(self.space.model()), feed, tensors, self._provider)
            self._exact = {index: exact}
        exact = self._exact[index]

        model = self._emulated(self.space.typed(plan, candidate), prediction)
        read_as = self._tensors_read(model, exact)
        tf32 = self._tf32_products(model) if prediction and prediction.tf32 else set()
        kernel_losses = [f"{node.name}{LOST}" for node in units.nodes]
        outputs, emulated = glimpse(model, feed, [*tensors, *read_as.values(), *kernel_losses], self._provider)

        if self._samples.stepped:  # This pass had the reference's state, but the step is judged with its own.
            comparison = self.screen(candidate, [index], prediction)
        else:
            comparison = self._samples.mark([index], [outputs])
        seen = Observation(exact, emulated, read_as, tf32, mask_nodes(units))
        blame = trace_blame(units, plan, self.space.scales, seen, self._output_weights(comparison))
        return Traced(comparison=comparison, blame=blame)

    def _emulated(self, typed: ir.Model, prediction: Prediction | None) -> ir.Model:
        if prediction is None:
            return emulation_graph(typed)
        return prediction_graph(typed, self._errors, tf32=prediction.tf32)

    def _tensors_read(self, model: ir.Model, exact: Mapping[str, Glimpse]) -> dict[tuple[str, int], str]:
        """By node and input index, the tensor of the emulation graph that stands for the original input."""
        units = self.space.units
        read_as = {}
        for node in model.graph:
            original = units.planner.by_name.get(name_of(node))
            if original is None or original.op_type != node.op_type:  # A rewrite has given it other inputs.
                continue
            if original in units.planner.static and not units.of(original):
                continue
            for index, (before, now) in enumerate(zip(original.inputs, node.inputs, strict=False)):
                if before is not None and now is not None and before.name in exact:
                    read_as[name_of(node), index] = name_of(now)
        return read_as

    def _tf32_products(self, model: ir.Model) -> set[ir.Node]:
        """The original products that are still products in the emulation graph, and run on tensor cores."""
        products = set()
        for node in model.graph:
            original = self.space.units.planner.by_name.get(name_of(node))
            if original and op_of(node) in HEAVY and on_tensor_cores(original, self._errors):
                products.add(original)
        return products

    def _output_weights(self, comparison: Comparison) -> dict[str, float]:
        """Each output counts by the square of its own error ratio, and by at least 1 if a dataset gate judges it."""
        weights = {}
        for name, error in comparison.outputs.items():
            gates = {name: self._samples.gates[name]} if name in self._samples.gates else {}
            alone = Comparison(outputs={name: error}, samples=comparison.samples)
            ratio = min(error_ratio(judged_checks(gates, alone)), _MOST_MISS)
            weights[name] = max(ratio**2, float(name in self._samples.labelled))
        # A box is lost through its score as easily as through its corners.
        for name, gated in read_with_boxes(self._samples.gates, self._samples.detections).items():
            weights[name] = max(weights[name], weights[gated])
        return weights
