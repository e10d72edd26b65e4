"""Proposes an output's thresholds from its emulated FP16 error and its scale."""

import math
from dataclasses import dataclass

from orchestrator.core.measurements import OutputError
from orchestrator.core.tensors import TensorSpec

_ROOM = {"mean_abs": 4, "p99_abs": 4, "max_abs": 10}
"""Engines err 2 to 3 times as much as emulation, and the largest error varies most from sample to sample."""
_ROUNDING = 2.0**-12
"""The typical relative error of storing a value in FP16, which no engine in that type avoids."""
_MOST_NOISE = 0.02
"""A mean error beyond this share of the mean magnitude is damage rather than rounding."""
_MOST_PEAK = 0.5
"""A limit beyond this share of the largest magnitude would let anything through."""


@dataclass(frozen=True)
class Gate:
    limits: dict[str, float]
    basis: str
    """Where the limits come from, in sentences."""


UNMEASURED = Gate({"max_abs": 0.01}, "PLACEHOLDER: nothing was measured.")


def propose(spec: TensorSpec, scale: OutputError, noise: OutputError | None) -> Gate:
    """`scale` compares the reference with itself. `noise` is None where FP16 could not be emulated."""
    if "float" not in spec.dtype:
        return Gate({"p99_abs": 0}, f"It is {spec.dtype}, so 99% of its elements must match exactly.")
    mean, peak = scale.reference_mean_abs, scale.reference_max_abs
    if not mean or not peak:
        return Gate(UNMEASURED.limits, "PLACEHOLDER: on these samples it has no finite value but zero.")
    magnitude = f"Magnitude: mean {mean:.3g}, max {peak:.3g}."
    measured = {metric: value for metric in _ROOM if noise and (value := noise.metrics.get(metric)) is not None}
    if damage := _damage(noise, measured, mean, peak):
        limits = {"mean_abs": _round_up(mean / 100), "max_abs": _round_up(peak / 20)}
        return Gate(limits, f"From its scale alone (1% of the mean, 5% of the max), since {damage}. {magnitude}")
    floors = {"mean_abs": mean, "p99_abs": mean, "max_abs": peak}
    limits = {
        metric: _round_up(min(room * max(measured[metric], floors[metric] * _ROUNDING), peak * _MOST_PEAK))
        for metric, room in _ROOM.items()
    }
    errors = ", ".join(f"{metric.removesuffix('_abs')} {value:.2g}" for metric, value in measured.items())
    return Gate(limits, f"Emulated FP16 error: {errors}. {magnitude}")


def _damage(noise: OutputError | None, measured: dict[str, float], mean: float, peak: float) -> str | None:
    """Why the FP16 model is no guide, if it is none."""
    if noise is None:
        return "FP16 could not be emulated"
    if noise.fault or len(measured) < len(_ROOM):
        return "FP16 breaks it: " + ("its shape changes" if noise.fault_kind == "shape" else "it is not finite")
    if measured["mean_abs"] > _MOST_NOISE * mean:
        return f"FP16 breaks it: the mean error is {measured['mean_abs'] / mean:.1%} of the mean magnitude"
    if measured["max_abs"] > _MOST_PEAK * peak:
        return f"FP16 breaks it: the largest error is {measured['max_abs']:.3g}"
    return None


def _round_up(value: float) -> float:
    """To two significant digits."""
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{math.ceil(round(value / 10.0**exponent, 6))}e{exponent}")
