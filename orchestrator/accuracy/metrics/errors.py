"""The errors of each element, worked out and sorted once for all metrics, and their histogram."""

import numpy as np

from orchestrator.core.measurements import Histogram
from orchestrator.samples.store import Array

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
        self.sorted_relative = np.sort(self.relative)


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
