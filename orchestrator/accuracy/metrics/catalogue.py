"""Every built-in metric. A cached run needs this, so it names the functions and imports none of them.

To add a metric, write its function, add a row here, and give `OutputGate` a key of the same name.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from orchestrator.recipe.acceptance import TOLERANCE

Bound = Literal["max", "min"]
# Stand in for the room that a limit of "exactly equal" leaves, so that misses of it can still be ranked.
_LEAST_ERROR = 1e-12
_LEAST_SHARE = 1e-3


def plain_ratio(value: float, limit: float, bound: Bound) -> float:
    """For a metric that grows or shrinks in step with the error, and for one of which nothing is known."""
    if bound == "max" and min(value, limit) >= 0:
        return value / max(limit, _LEAST_ERROR)
    if bound == "min" and min(value, limit) > 0:
        return limit / value
    excess = value - limit if bound == "max" else limit - value
    return max(1 + excess / max(abs(limit), _LEAST_ERROR), 0.0)


def _cosine_ratio(value: float, limit: float, _: Bound) -> float:
    return math.sqrt(max(1 - value, 0) / max(1 - limit, _LEAST_ERROR))


def _squared_ratio(value: float, limit: float, bound: Bound) -> float:
    return math.sqrt(plain_ratio(value, limit, bound))


def _decibel_ratio(value: float, limit: float, _: Bound) -> float:
    return math.pow(10, (limit - value) / 20)


def _share_ratio(value: float, limit: float, _: Bound) -> float:
    return (1 - value) / max(1 - limit, _LEAST_SHARE)


class Metric(NamedTuple):
    name: str
    bound: Bound
    function: str
    """`module:function`, in full, so that the cache sees the module. It is called as `function(pair, **settings)` on
    each sample, and returns values by name. Rows that share a function are measured together, in one call."""
    settings: tuple[str, ...] = ()
    """The gate's keys that the function is given, unless they are null."""
    ratio: Callable[[float, float, Bound], float] = plain_ratio
    """How many times larger the numerical error behind a value is than that behind a limit."""
    reads: Literal["errors", "elements", "outputs"] = "elements"
    """A metric of `elements` skips a sample in which none counts. One of `outputs` takes no notice of the mask."""
    always: bool = False
    """Measured whether or not it has a threshold."""
    averaged: bool = False
    """The mean over the samples decides, in place of the worst one."""
    scaled_by: tuple[str, ...] = ()
    """The keys that ask for a metric which has no key of its own. Its value is a multiple of them, with limit 1."""

    @property
    def keys(self) -> tuple[str, ...]:
        return self.scaled_by or (self.name,)


_STATISTICS = "orchestrator.accuracy.metrics.elementwise:statistics"
_ENERGIES = "orchestrator.accuracy.metrics.elementwise:energies"
_TOLERANCE = "orchestrator.accuracy.metrics.elementwise:tolerance"
_FLOW = "orchestrator.accuracy.metrics.tasks:flow"
_CLASSES = "orchestrator.accuracy.metrics.tasks:classes"
_DIVERGENCE = "orchestrator.accuracy.metrics.tasks:divergence"
_LENGTHS = "orchestrator.accuracy.metrics.lengths:lengths"
_SEGMENTATION = "orchestrator.accuracy.metrics.tasks:segmentation"
_DETECTIONS = "orchestrator.accuracy.metrics.boxes:detections"

_ROWS = (
    Metric("max_abs", "max", _STATISTICS, reads="errors", always=True),
    Metric("mean_abs", "max", _STATISTICS, reads="errors", always=True),
    Metric("median_abs", "max", _STATISTICS, reads="errors", always=True),
    Metric("p90_abs", "max", _STATISTICS, reads="errors", always=True),
    Metric("p95_abs", "max", _STATISTICS, reads="errors", always=True),
    Metric("p99_abs", "max", _STATISTICS, reads="errors", always=True),
    Metric("max_rel", "max", _STATISTICS, reads="errors", always=True),
    Metric("mean_rel", "max", _STATISTICS, reads="errors", always=True),
    Metric("median_rel", "max", _STATISTICS, reads="errors", always=True),
    Metric("rel_l2", "max", _ENERGIES, reads="errors", always=True),
    Metric("rmse", "max", _ENERGIES, reads="errors", always=True),
    Metric("mean_epe", "max", _FLOW, ("axis",)),
    Metric("max_epe", "max", _FLOW, ("axis",)),
    Metric("max_kl", "max", _DIVERGENCE, ("axis",), _squared_ratio),
    Metric("max_length_diff", "max", _LENGTHS, reads="outputs"),
    Metric("max_length_rel", "max", _LENGTHS, reads="outputs"),
    Metric("min_cosine", "min", _ENERGIES, (), _cosine_ratio, reads="errors", always=True),
    Metric("min_snr_db", "min", _ENERGIES, (), _decibel_ratio, reads="errors", always=True),
    Metric("min_psnr_db", "min", _ENERGIES, ("psnr_peak",), _decibel_ratio, reads="errors", always=True),
    Metric("min_top_k_agreement", "min", _CLASSES, ("top_k", "axis"), _share_ratio),
    Metric("mean_top_k_agreement", "min", _CLASSES, ("top_k", "axis"), _share_ratio, averaged=True),
    Metric("min_miou", "min", _SEGMENTATION, ("axis",), _share_ratio),
    Metric("min_box_agreement", "min", _DETECTIONS, ("boxes",), _share_ratio, reads="outputs"),
    Metric(TOLERANCE, "max", _TOLERANCE, ("error_stat", "error_quantile"), reads="errors", scaled_by=("atol", "rtol")),
)
METRICS = {metric.name: metric for metric in _ROWS}
"""In the order of a report's checks."""
