"""Our statistics and verdicts against the real Polygraphy's."""

import numpy as np
import pytest
from polygraphy.comparator import (
    CosineSimilarityCompareFunc,
    IterationResult,
    L2CompareFunc,
    PsnrCompareFunc,
    SimpleCompareFunc,
    SnrCompareFunc,
)
from polygraphy.logger import G_LOGGER

from tests.accuracy.gating import judge


def pair(seed):
    rng = np.random.default_rng(seed)
    reference = rng.normal(size=(3, 7 + seed)) * 10.0 ** rng.integers(-2, 3)
    reference[0, 0] *= seed % 2
    noise = rng.normal(size=reference.shape) * 10.0 ** rng.integers(-5, -1)
    return reference.astype("f"), (reference + noise).astype("f")


def polygraphy(function, reference, candidate):
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        return function(IterationResult({"y": candidate}), IterationResult({"y": reference}))["y"]


@pytest.mark.parametrize("seed", range(6))
def test_statistics_agree(seed):
    reference, candidate = pair(seed)
    ours = judge([reference], [candidate])[0].metrics
    theirs = {}
    for percent in (90, 95, 99):
        simple = SimpleCompareFunc(check_error_stat="quantile", error_quantile=percent / 100)
        result = polygraphy(simple, reference, candidate)
        theirs[f"p{percent}_abs"] = result.quantile_absdiff
    for stat in ("max", "mean", "median"):
        theirs |= {f"{stat}_{kind}": getattr(result, f"{stat}_{kind}diff") for kind in ("abs", "rel")}
    theirs["rmse"] = polygraphy(L2CompareFunc(), reference, candidate).l2_norm / np.sqrt(reference.size)
    theirs["min_cosine"] = polygraphy(CosineSimilarityCompareFunc(), reference, candidate).cosine_similarity
    # For these two, Polygraphy takes its first argument as the reference.
    theirs["min_snr_db"] = polygraphy(SnrCompareFunc(), candidate, reference).snr
    theirs["min_psnr_db"] = polygraphy(PsnrCompareFunc(), candidate, reference).psnr
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("stat", ["elemwise", "max", "mean", "median", "quantile"])
def test_tolerance_verdicts_agree(stat):
    verdicts = []
    for seed in range(12):
        reference, candidate = pair(seed)
        for given in ({"atol": 1e-3}, {"rtol": 1e-2}, {"atol": 1e-4, "rtol": 1e-3}, {"atol": 0, "rtol": 0.1}):
            theirs = bool(polygraphy(SimpleCompareFunc(check_error_stat=stat, **given), reference, candidate))
            ours = judge([reference], [candidate], error_stat=stat, **given)[1]["y.atol_rtol"]
            assert (ours.status == "met") == theirs
            verdicts.append(theirs)
    assert set(verdicts) == {True, False}


def test_tolerances_are_not_added_as_numpy_adds_them():
    assert np.allclose([1.15], [1.0], atol=0.1, rtol=0.1)
    assert not polygraphy(SimpleCompareFunc(atol=0.1, rtol=0.1), np.array([1.0]), np.array([1.15]))
    assert judge([[1.0]], [[1.15]], atol=0.1, rtol=0.1)[1]["y.atol_rtol"].value == pytest.approx(1.5)
