"""Element-wise error statistics of one output on one sample, in float64, defined as Polygraphy defines them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.core.measurements import Histogram
from orchestrator.recipe.acceptance import EXACT_DB, TOLERANCE
from orchestrator.samples.store import Array

_QUANTILES = {"median_abs": 0.5, "p90_abs": 0.9, "p95_abs": 0.95, "p99_abs": 0.99}
_EPSILON = float(np.finfo(np.float64).eps)
# Four bins a decade over all that FP32 can hold. Fixed edges let the counts of samples be added up.
_EDGES = 10.0 ** (np.arange(-46 * 4, 40 * 4 + 1) / 4)


def absolute_error(reference: Array, candidate: Array) -> Array:
    if np.result_type(reference, candidate).kind in "iu":
        # Above 2**53 float64 cannot tell neighbours apart, and a signed difference may overflow.
        high, low = np.maximum(reference, candidate), np.minimum(reference, candidate)
        return np.asarray(high.astype(np.uint64) - low.astype(np.uint64), dtype=np.float64)
    error: Array = np.subtract(candidate, reference, dtype=np.float64)
    return np.abs(error, out=error)


class Errors:
    """The errors between two flat arrays of finite numbers. Two empty arrays agree."""

    def __init__(self, reference: Array, candidate: Array) -> None:
        self.size = reference.size
        if not self.size:
            reference = candidate = np.zeros(1)
        self.absolute = absolute_error(reference, candidate)
        # One sort serves every percentile and the histogram, and is faster than a selection for each.
        self.sorted = np.sort(self.absolute)
        self.reference = reference.astype(np.float64)
        self.candidate = candidate
        magnitude = np.abs(self.reference)
        self.reference_max_abs = float(magnitude.max())
        self.reference_mean_abs = float(magnitude.mean())
        magnitude[magnitude == 0] = _EPSILON
        self.relative = np.divide(self.absolute, magnitude, out=magnitude)

    def metrics(self, parameters: Mapping[str, Any]) -> dict[str, float]:
        relative = np.sort(self.relative)
        values = {
            "max_abs": float(self.sorted[-1]),
            "mean_abs": float(self.absolute.mean()),
            **{name: _quantile(self.sorted, share) for name, share in _QUANTILES.items()},
            "max_rel": float(relative[-1]),
            "mean_rel": float(relative.mean()),
            "median_rel": _quantile(relative, 0.5),
            **self._energies(parameters.get("psnr_peak")),
        }
        if "tolerance" in parameters:
            values[TOLERANCE] = self._tolerance(relative, **parameters["tolerance"])
        return values

    def _energies(self, peak: float | None) -> dict[str, float]:
        noise, signal = _norm(self.absolute), _norm(self.reference)
        if noise == 0:
            return {"rel_l2": 0.0, "rmse": 0.0, "min_cosine": 1.0, "min_snr_db": EXACT_DB, "min_psnr_db": EXACT_DB}
        candidate = self.candidate.astype(np.float64)
        lengths = signal * _norm(candidate)
        rmse = noise / math.sqrt(self.size)
        peak = peak or float(self.reference.max())
        return {
            "rel_l2": noise / signal if signal else math.inf,
            "rmse": rmse,
            "min_cosine": float(np.clip(_dot(self.reference, candidate) / lengths, -1, 1)) if lengths else math.nan,
            "min_snr_db": _decibels(signal / noise),
            "min_psnr_db": _decibels((peak if peak > 0 else 1.0) / rmse),
        }

    def _tolerance(self, sorted_relative: Array, atol: float, rtol: float, stat: str, quantile: float) -> float:
        absolute, relative = self.absolute, self.relative
        if stat == "mean":
            absolute, relative = absolute.mean(keepdims=True), relative.mean(keepdims=True)
        elif stat != "elemwise":
            share = {"max": 1.0, "median": 0.5, "quantile": quantile}[stat]
            absolute, relative = (np.array([_quantile(values, share)]) for values in (self.sorted, sorted_relative))
        ratios = np.fmin(absolute / atol, relative / rtol)
        return float(ratios.max(where=absolute > 0, initial=0.0))


class ErrorCounts:
    """A histogram of absolute errors that grows by one sample at a time."""

    def __init__(self) -> None:
        self._counts = np.zeros(len(_EDGES) - 1, np.int64)
        self._zeros = 0

    def add(self, errors: Errors) -> None:
        if errors.size:
            zeros = int(np.searchsorted(errors.sorted, 0, side="right"))
            self._counts += np.diff([zeros, *np.searchsorted(errors.sorted, _EDGES[1:-1]), errors.size])
            self._zeros += zeros

    def histogram(self) -> Histogram | None:
        used = np.flatnonzero(self._counts)
        if not used.size:
            return Histogram(edges=[], counts=[], zeros=self._zeros) if self._zeros else None
        first, end = used[0], used[-1] + 1
        return Histogram(
            edges=_EDGES[first : end + 1].tolist(), counts=self._counts[first:end].tolist(), zeros=self._zeros
        )


def _quantile(ascending: Array, share: float) -> float:
    position = share * (ascending.size - 1)
    low, high = ascending[math.floor(position)], ascending[math.ceil(position)]
    return float(low + (high - low) * (position % 1))


def _dot(a: Array, b: Array) -> float:
    # Not BLAS, whose sums depend on the number of threads.
    return float(np.einsum("i,i", a, b))


def _norm(values: Array) -> float:
    return math.sqrt(_dot(values, values))


def _decibels(amplitude_ratio: float) -> float:
    return float(np.clip(20 * np.log10(amplitude_ratio), -EXACT_DB, EXACT_DB))
