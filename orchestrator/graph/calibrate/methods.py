"""Chooses a tensor's range from the histogram of its magnitudes.

The bins are logarithmic and the same for every tensor. So one pass is enough, with no range known beforehand,
and the order of the samples cannot change the result.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Method = Literal["minmax", "percentile", "entropy", "mse"]

BINS_PER_OCTAVE = 128
LOWEST_OCTAVE = -32
BINS = 64 * BINS_PER_OCTAVE
"""The first also holds zero and all below it, the last all above it."""

_EDGES = 2.0 ** (LOWEST_OCTAVE + np.arange(BINS + 1) / BINS_PER_OCTAVE)
_LEVELS = 128
_ENTROPY_BINS = 2048


@dataclass
class Histogram:
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(BINS, np.int64))
    peak: float = 0.0
    channel_peaks: NDArray[np.float32] = field(default_factory=lambda: np.zeros(1, np.float32))

    def share_beyond(self, magnitude: float) -> float:
        """Of the values that are not zero."""
        return float(self.counts[1:][_EDGES[1:-1] > magnitude].sum() / max(1, self.counts[1:].sum()))


def choose_ranges(histogram: Histogram, method: Method, percentile: float) -> tuple[float, float]:
    """The magnitudes for INT8 and for FP8."""
    peak = histogram.peak
    if method == "minmax" or not histogram.counts[1:].any() or histogram.counts[-1]:
        return peak, peak
    if method == "percentile":
        return (magnitude := _percentile(histogram, percentile)), magnitude
    # FP8's steps grow with the value, so cutting off the large ones would not make the others finer.
    return _least_divergence(histogram) if method == "entropy" else _least_squares(histogram), peak


def _percentile(histogram: Histogram, percentile: float) -> float:
    below = np.cumsum(histogram.counts)
    index = int(np.searchsorted(below, below[-1] * (percentile / 100)))
    # A tensor that is nearly all zeros would otherwise lose every other value.
    return min(float(_EDGES[index + 1]), histogram.peak) if index else histogram.peak


def _least_squares(histogram: Histogram) -> float:
    used = np.flatnonzero(histogram.counts[1:]) + 1
    values, counts = np.minimum(np.sqrt(_EDGES[used] * _EDGES[used + 1]), histogram.peak), histogram.counts[used]
    ranges = histogram.peak * 2.0 ** -np.arange(0, 8, 1 / 16)[:, None]
    rounding = np.minimum(values**2, (ranges / (_LEVELS - 1)) ** 2 / 12)
    errors = (rounding + np.maximum(values - ranges, 0) ** 2) @ counts
    return float(ranges[np.argmin(errors), 0])


def _least_divergence(histogram: Histogram) -> float:
    """The cut that loses least by Kullback-Leibler divergence. Zeros do not count, as every scale keeps them."""
    edges = np.linspace(0, histogram.peak, _ENTROPY_BINS + 1)
    last = int(np.flatnonzero(histogram.counts)[-1])
    known = np.append(_EDGES[1 : last + 1], max(histogram.peak, _EDGES[last] * (1 + 1e-9)))
    below = np.interp(edges, known, np.append(0, np.cumsum(histogram.counts[1 : last + 1])))
    below[-1] = histogram.counts[1:].sum()
    counts = np.diff(below)
    return float(edges[min(range(_ENTROPY_BINS, _LEVELS - 1, -8), key=lambda end: _divergence(counts, end))])


def _divergence(counts: NDArray[np.float64], end: int) -> float:
    clipped = counts[:end].copy()
    clipped[-1] += counts[end:].sum()
    level, used = np.arange(end) * _LEVELS // end, clipped > 0
    merged = np.bincount(level, counts[:end]) / np.maximum(np.bincount(level, used), 1)
    # Both are shares of all values, so that a cut which drops most of them cannot look faithful.
    p, q = clipped[used] / counts.sum(), np.maximum(merged[level][used] / counts.sum(), 1e-12)
    return float(np.sum(p * np.log(p / q)))
