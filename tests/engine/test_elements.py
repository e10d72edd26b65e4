"""BF16 and FP8 without ml_dtypes, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from orchestrator.engine.child.elements import narrow, storage, widen


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn"])
def test_every_value_and_every_tie_converts_as_ml_dtypes_does(kind):
    theirs = getattr(ml_dtypes, kind)
    codes = np.arange(256 ** storage(kind).itemsize).astype(storage(kind))
    values = codes.view(theirs).astype(np.float32)
    np.testing.assert_array_equal(widen(codes, kind), values)
    ordered = np.sort(values[np.isfinite(values)])
    ties = ordered[:-1] / 2 + ordered[1:] / 2
    others = np.float32([464, 465, 3.4e38, np.inf, -np.inf])
    given = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), others])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(widen(narrow(given, kind), kind), given.astype(theirs).astype(np.float32))
    assert widen(narrow(np.float32(1.5), kind), kind).tolist() == 1.5
