"""Element-wise error statistics of one output on one sample, in float64, defined as Polygraphy defines them."""

import math

import numpy as np

from orchestrator.accuracy.metrics.pair import Pair
from orchestrator.recipe.acceptance import EXACT_DB, TOLERANCE
from orchestrator.samples.store import Array

_QUANTILES = {"median_abs": 0.5, "p90_abs": 0.9, "p95_abs": 0.95, "p99_abs": 0.99}
_POLYGRAPHY_TOLERANCE = 1e-5


def statistics(pair: Pair) -> dict[str, float]:
    errors = pair.errors
    return {
        "max_abs": float(errors.sorted[-1]),
        "mean_abs": float(errors.absolute.mean()),
        **{name: _quantile(errors.sorted, share) for name, share in _QUANTILES.items()},
        "max_rel": float(errors.sorted_relative[-1]),
        "mean_rel": float(errors.sorted_relative.mean()),
        "median_rel": _quantile(errors.sorted_relative, 0.5),
    }


def energies(pair: Pair, psnr_peak: float | None = None) -> dict[str, float]:
    errors = pair.errors
    noise, signal = _norm(errors.absolute), _norm(errors.reference)
    if noise == 0:
        return {"rel_l2": 0.0, "rmse": 0.0, "min_cosine": 1.0, "min_snr_db": EXACT_DB, "min_psnr_db": EXACT_DB}
    candidate = errors.candidate.astype(np.float64)
    lengths = signal * _norm(candidate)
    rmse = noise / math.sqrt(errors.size)
    peak = psnr_peak or float(errors.reference.max())
    return {
        "rel_l2": noise / signal if signal else math.inf,
        "rmse": rmse,
        "min_cosine": float(np.clip(_dot(errors.reference, candidate) / lengths, -1, 1)) if lengths else math.nan,
        "min_snr_db": _decibels(signal / noise),
        "min_psnr_db": _decibels((peak if peak > 0 else 1.0) / rmse),
    }


def tolerance(
    pair: Pair,
    error_stat: str,
    error_quantile: float,
    atol: float = _POLYGRAPHY_TOLERANCE,
    rtol: float = _POLYGRAPHY_TOLERANCE,
) -> dict[str, float]:
    errors = pair.errors
    absolute, relative = errors.absolute, errors.relative
    if error_stat == "mean":
        absolute, relative = absolute.mean(keepdims=True), relative.mean(keepdims=True)
    elif error_stat != "elemwise":
        share = {"max": 1.0, "median": 0.5, "quantile": error_quantile}[error_stat]
        absolute, relative = (np.array([_quantile(side, share)]) for side in (errors.sorted, errors.sorted_relative))
    ratios = np.fmin(absolute / atol, relative / rtol)
    return {TOLERANCE: float(ratios.max(where=absolute > 0, initial=0.0))}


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
