"""How much worse than these samples others may be, from the gaps between the worst few."""

import math
from collections.abc import Mapping

from orchestrator.accuracy.gate import metric_ratio, thresholds
from orchestrator.core.measurements import Comparison, OutputError
from orchestrator.recipe.acceptance import OutputGate

KEPT = 6
"""Of the worst values of each metric."""
_LEAST = 1.1
"""A few samples can lie close together by chance."""
_GAPS = 2.5
"""With errors whose logarithms have an exponential tail, one new set in 13 goes further. Most tails are lighter."""
_MOST = 1.5


def likely_ratio(gates: Mapping[str, OutputGate], comparison: Comparison) -> float:
    """The error ratio that as many new samples will seldom exceed. Checks without a value for each sample give 0."""
    found = [0.0]
    for name, gate in gates.items():
        for metric, limit, bound in thresholds(gate):
            values = comparison.worst_values.get(name, {}).get(metric, [])
            ratios = sorted((metric_ratio(metric, value, limit, bound) for value in values), reverse=True)
            found += [ratios[0] * _spread(ratios[: min(KEPT, comparison.samples // 2 + 1)])] if ratios else []
    return max(found)


def _spread(ratios: list[float]) -> float:
    """A sample without error says nothing of the tail, only that errors come seldom."""
    *above, base = [math.log(ratio) for ratio in ratios if ratio > 0] or [0.0]
    gap = sum(each - base for each in above) / max(len(above), 1)
    return min(_LEAST * math.exp(_GAPS * gap), _MOST)


def pooled(gates: Mapping[str, OutputGate], first: Comparison, second: Comparison) -> Comparison:
    """As if one set held the samples of both, as far as the gates look. Scores over the set are the first's."""
    outputs, values = dict(first.outputs), {name: dict(each) for name, each in first.worst_values.items()}
    for name, error in second.outputs.items():
        if name in gates and not error.unjudged:
            outputs[name] = _worse(gates[name], outputs[name], error)
            for metric, more in second.worst_values.get(name, {}).items():
                values.setdefault(name, {})[metric] = values.get(name, {}).get(metric, []) + more
    samples = first.samples + second.samples
    return first.model_copy(update={"outputs": outputs, "samples": samples, "worst_values": values})


def _worse(gate: OutputGate, first: OutputError, second: OutputError) -> OutputError:
    if first.fault or second.fault:
        return first if first.fault and not first.unjudged else second
    metrics, samples = dict(first.metrics), dict(first.worst_samples)
    for metric, _, bound in thresholds(gate):
        old, new = metrics.get(metric), second.metrics.get(metric)
        if metric in second.metrics and old is not None and (new is None or (new > old) == (bound == "max")):
            metrics[metric], samples[metric] = new, second.worst_samples.get(metric, "")
    return first.model_copy(update={"metrics": metrics, "worst_samples": samples})
