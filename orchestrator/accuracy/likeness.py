"""Tells whether a candidate's outputs are the reference's over again, in whatever format they came."""

from collections.abc import Iterable

import numpy as np

from orchestrator.core.measurements import Likeness
from orchestrator.samples.store import Array, Tensors

_PRINTED = "%.6g"
"""How C++ streams, and so trtexec, print a float."""
_PRINTING_ERROR = 1e-5


def likeness(reference: Iterable[Tensors], candidate: Iterable[Tensors]) -> Likeness:
    exact, fractions = True, False
    for expected, actual in zip(reference, candidate, strict=True):
        for name, ours in expected.items():
            theirs = actual.get(name)
            if theirs is None or theirs.shape != ours.shape:
                return Likeness(match="none")
            if not _equal(ours, theirs):
                if not _as_printed(ours, theirs):
                    return Likeness(match="none")
                exact = False
            fractions = fractions or (ours.dtype.kind == "f" and not _equal(ours, np.round(ours)))
    return Likeness(match="exact" if exact else "printed", fractions=fractions)


def _equal(ours: Array, theirs: Array) -> bool:
    return bool(((ours == theirs) | (np.isnan(ours) & np.isnan(theirs))).all())


def _as_printed(ours: Array, theirs: Array) -> bool:
    if ours.dtype.kind != "f" or not np.allclose(theirs, ours, rtol=_PRINTING_ERROR, atol=0, equal_nan=True):
        return False
    printed = np.fromiter((float(_PRINTED % value) for value in ours.flat), np.float64, ours.size)
    return _equal(printed.astype(np.float32), theirs.ravel().astype(np.float32))
