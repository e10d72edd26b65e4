"""The samples that a search sees, and how a comparison on them becomes one error ratio."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.accuracy.compare import compare
from orchestrator.accuracy.dataset.gate import loss_ratio
from orchestrator.accuracy.gate import error_ratio, judged_checks, metric_parameters
from orchestrator.accuracy.spread import likely_ratio
from orchestrator.core.measurements import Comparison
from orchestrator.graph.emulation.session import in_batches
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.recipe.detections import Detections
from orchestrator.samples.steps import Roller
from orchestrator.samples.store import Tensors, read_tensors, sample_path
from orchestrator.search.score_curve import Point, ScoreCurve

Model = Callable[[Tensors], Tensors]


@dataclass(frozen=True)
class JudgedSamples:
    """Samples with their expected outputs and the gates. An index counts through the samples, then the probes."""

    samples: Path
    reference: Path
    labels: Sequence[str]
    """The samples' names."""
    gates: Mapping[str, OutputGate]
    base: Path
    """The recipe's folder, in which the user's own metrics are found."""
    labelled: Sequence[str] = ()
    """The outputs that dataset gates judge, over the whole set."""
    cautious: bool = False
    """Whether a dataset score leaves room for chance, since the verdict will rest on other samples."""
    probes: "JudgedSamples | None" = None
    """Samples that were cropped or tiled to the corners of the profiles."""
    detections: Detections | None = None
    _curves: dict[str, ScoreCurve] = field(default_factory=dict)
    """By dataset gate."""

    @property
    def all_labels(self) -> list[str]:
        """The names of the samples and the probes, by index."""
        return [*self.labels, *(self.probes.labels if self.probes else ())]

    @property
    def stepped(self) -> bool:
        """Whether the samples are the steps of a stateful model."""
        return bool(Roller(self.samples, dict).links)

    @property
    def score_is_missed(self) -> bool:
        """Whether the last comparison on all samples missed a dataset gate."""
        return any(curve.is_missed for curve in self._curves.values())

    def apart(self) -> "JudgedSamples":
        """A copy that shares no state with this one, for another thread."""
        return replace(self, _curves={})

    def feed(self, index: int) -> Tensors:
        owner, own_index = self._locate(index)
        return read_tensors(sample_path(owner.samples, own_index))

    def outputs(self, model: Model, indices: Iterable[int], at_once: int = 1) -> Iterator[Tensors]:
        """Run the model on these samples."""
        if self.stepped:
            return self._outputs_of_steps(model, indices)
        return in_batches(model, map(self.feed, indices), at_once)

    def mark(self, indices: Sequence[int], outputs: Iterable[Tensors]) -> Comparison:
        """Compare the outputs of these samples with the reference's."""
        expected, feeds = map(self._expected, indices), map(self.feed, indices)
        labels = [self.all_labels[index] for index in indices]
        parameters = metric_parameters(self.gates, self.detections)
        return compare(
            expected, outputs, feeds, labels, parameters, self.base, pictures=False, detections=self.detections
        )

    def ratio(self, comparison: Comparison) -> float:
        """The worst error over its threshold, so that 1 just passes.

        A comparison on a few samples has no dataset scores. Those are then estimated from the relative error, and
        from the whole comparisons so far.
        """
        per_sample = comparison.model_copy(update={"dataset": []})
        ratios = [error_ratio(judged_checks(self.gates, per_sample))]
        error, _ = self._largest_labelled_error(comparison)
        for score in comparison.dataset:
            ratio = loss_ratio(score, cautious=self.cautious)
            ratios.append(ratio)
            if 0 < error < math.inf and ratio < math.inf:
                self._curves.setdefault(score.name, ScoreCurve()).add(Point(error, ratio))
        if not comparison.dataset:
            ratios += [curve.ratio_at(error) for curve in self._curves.values()]
        return max(ratios)

    def spread(self, comparison: Comparison) -> float:
        """How many times its error ratio the same plan may reach on as many other samples. At least 1."""
        ratio = self.ratio(comparison)
        if not 0 < ratio < math.inf:
            return 1.0
        return max(1.0, likely_ratio(self.gates, comparison) / ratio)

    def hardest(self, comparison: Comparison) -> int:
        """The index of the sample that decides the worst check."""
        worst = max(judged_checks(self.gates, comparison), key=lambda check: error_ratio([check]), default=None)
        if worst and worst.sample:
            label = worst.sample
        else:
            _, label = self._largest_labelled_error(comparison)
        return self.all_labels.index(label) if label in self.all_labels else 0

    def _locate(self, index: int) -> tuple["JudgedSamples", int]:
        """The set that holds a sample, and its index there."""
        if self.probes and index >= len(self.labels):
            return self.probes, index - len(self.labels)
        return self, index

    def _expected(self, index: int) -> Tensors:
        owner, own_index = self._locate(index)
        return read_tensors(sample_path(owner.reference, own_index))

    def _outputs_of_steps(self, model: Model, indices: Iterable[int]) -> Iterator[Tensors]:
        """Reach each step through those before it, since the error that builds up in the state is part of its own."""
        roller, last_run = Roller(self.samples, model), -1
        for index in indices:
            if index >= len(self.labels):  # A probe belongs to no sequence.
                yield model(self.feed(index))
                continue
            first = roller.start_of(index)
            if first <= last_run < index:
                first = last_run + 1
            for earlier in range(first, index):
                roller.step(earlier, self.feed(earlier))
            last_run = index
            yield roller.step(index, self.feed(index))

    def _largest_labelled_error(self, comparison: Comparison) -> tuple[float, str]:
        """The largest relative error among the outputs that dataset gates judge, and the name of its sample."""
        found = []
        for name in self.labelled:
            if name in comparison.outputs:
                output = comparison.outputs[name]
                error = output.metrics.get("rel_l2")
                found.append((math.inf if error is None else error, output.worst_samples.get("rel_l2", "")))
        return max(found, default=(0.0, ""))
