import base64
import io
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from orchestrator.accuracy.compare import compare, row_disagreement
from orchestrator.core.errors import InputError
from tests.accuracy.gating import judge, statuses

NAN, INF = np.nan, np.inf


def test_each_metric_is_decided_by_its_own_worst_sample():
    ones = np.ones(4)
    error, checks = judge([ones] * 3, [[1, 1, 1, 4], [2, 2, 2, 2], ones], max_abs=3, mean_abs=0.9)
    assert (checks["y.max_abs"].value, checks["y.max_abs"].sample) == (3, "s0")
    assert (checks["y.mean_abs"].value, checks["y.mean_abs"].sample) == (1, "s1")
    assert statuses(checks) == {"y.max_abs": "met", "y.mean_abs": "missed"}
    assert error.worst_samples["min_cosine"] == "s0"
    histogram = error.histogram
    assert histogram.zeros == 7
    assert histogram.counts == np.histogram([3, 1, 1, 1, 1], histogram.edges)[0].tolist() == [4, 1]


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        (np.uint8([0, 255]), np.uint8([255, 0]), 255),
        (np.int8([-128]), np.int8([127]), 255),
        (np.int64([2**62]), np.int64([2**62 + 1]), 1),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), 2.0**64),
        (np.int64([3]), np.int32([5]), 2),
        ([True, False], [True, True], 1),
        (np.float16([-60000]), np.float16([60000]), 120000),
        (np.float32([3e38]), np.float32([-3e38]), 2 * float(np.float32(3e38))),
        (np.float32([1]), np.array([1.5], ml_dtypes.bfloat16), 0.5),
        (np.float32(1), np.float32(3), 2),
        (np.int64(1), np.int64(3), 2),
        ([NAN, INF, -INF, 1], [NAN, INF, -INF, 2], 1),
    ],
)
def test_every_kind_of_output(reference, candidate, expected):
    error, _ = judge([reference], [candidate])
    assert (error.metrics["max_abs"], error.fault) == (expected, None)


@pytest.mark.parametrize(("reference", "candidate"), [(1, NAN), (1, INF), (INF, -INF), (INF, NAN), (NAN, 1), (-INF, 1)])
def test_special_values_must_match_in_every_sample(reference, candidate):
    error, checks = judge([[1.0], [1, reference], [1.0]], [[1.0], [1, candidate], [1.0]], max_abs=1e30)
    assert statuses(checks) == {"y.finite": "missed", "y.max_abs": "missed"}
    assert "1 of 2 elements on s1" in error.fault
    assert set(error.metrics.values()) == {None}


def test_an_output_that_is_always_empty_proves_nothing():
    empty, one = np.zeros((0, 4)), np.ones((1, 4))
    error, checks = judge([empty] * 2, [empty] * 2)
    assert checks["y.coverage"].status == "missed"
    assert error.fault == "'y' could not be judged: it has no element in any sample."
    error, checks = judge([empty, one], [empty, one + 2], max_abs=2)
    assert (error.metrics["max_abs"], statuses(checks)) == (2, {"y.max_abs": "met"})
    assert judge([empty], [one])[1]["y.shape"].status == "missed"
    assert judge([{"y": one, "z": empty}], [{"y": one, "z": empty}])[1]["z.coverage"].status == "missed"


def test_a_reference_of_nothing_but_nan_proves_nothing():
    assert judge([[NAN]], [[NAN]])[1]["y.coverage"].status == "missed"


@pytest.mark.parametrize(("reference", "candidate", "status"), [(0, 0, "met"), (1, 0, "missed"), (0, 1, "missed")])
def test_zeros_have_a_cosine_only_with_zeros(reference, candidate, status):
    _, checks = judge([[1.0], [reference]], [[1.0], [candidate]], min_cosine=-0.5)
    assert statuses(checks) == {"y.min_cosine": status}


def test_an_exact_match_meets_the_strictest_gate():
    values = np.random.default_rng(0).normal(size=99)
    _, checks = judge([values], [values], min_cosine=1, min_snr_db=200, min_psnr_db=200, atol=0, rtol=0, max_rel=0)
    assert list(statuses(checks).values()) == ["met"] * 5


def test_shapes_are_never_broadcast():
    error, checks = judge([np.ones((1, 3))], [np.ones(3)])
    assert error.fault == "'y' has shape [3] on s0, but [1, 3] in the reference."
    assert checks["y.shape"].status == "missed"
    assert "missing" in judge([[1]], [{"other": np.ones(1)}])[0].fault


@pytest.mark.parametrize("count", [1, 3])
def test_too_few_or_too_many_results_are_refused(count):
    with pytest.raises(InputError, match="2 samples, but candidate outputs"):
        judge([[1]] * 2, [[1]] * count)


def test_samples_are_streamed_and_unneeded_inputs_are_not_read():
    alive = []

    def stream():
        for index in range(20):
            array = np.full(4, float(index))
            alive.append(weakref.ref(array))
            assert sum(ref() is not None for ref in alive) <= 6
            yield {"y": array}

    unread = (pytest.fail("inputs were read") for _ in range(1))
    assert compare(stream(), stream(), unread, list(map(str, range(20))), {}, Path()).samples == 20


def test_rows_that_should_be_identical():
    first, every = row_disagreement({"y": np.array([[1.0], [1.0], [4.0]]), "n": np.array(3), "z": np.ones(2)}, 3)
    assert list(first) == list(every) == ["y"]
    assert judge([first], [every])[0].metrics["max_abs"] == 3


def pixels(encoded):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, c, 24, 32), "f") for c in (1, 2, 3, 19)]
    + [((1, 24, 32, 3), "B"), ((3, 24, 32), "f"), ((1, 24, 32), "q"), ((24, 32), "f"), ((1, 1, 24, 32), "?")],
)
def test_image_like_outputs_get_pictures(shape, dtype):
    image = np.indices(shape).sum(axis=0).astype(dtype)
    pictures = judge([image, image], [image, np.flip(image)])[0].pictures
    assert pictures.sample == "s1"
    assert {pixels(png).shape for png in (pictures.reference, pictures.candidate, pictures.difference)} == {(24, 32, 3)}


@pytest.mark.parametrize("shape", [(), (1, 1000), (1, 100, 4), (1, 100, 92), (1, 512, 1, 1), (0, 3, 16, 16)])
def test_tables_get_none(shape):
    values = np.random.default_rng(0).normal(size=shape)
    assert judge([values], [values + 1])[0].pictures is None


def test_a_large_picture_is_small_and_keeps_one_bad_pixel():
    reference = np.random.default_rng(0).normal(size=(2, 1, 600, 800))
    candidate = reference.copy()
    candidate[1, 0, 301, 401] = NAN
    pictures = judge([reference], [candidate])[0].pictures
    assert len(pictures.reference) < 100_000
    assert (pixels(pictures.difference) == (0, 255, 255)).all(axis=-1).sum() == 1
