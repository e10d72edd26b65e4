import subprocess
import sys
import weakref

import numpy as np
import pytest

from orchestrator.core.errors import InputError
from orchestrator.graph.calibrate.measure import calibrate
from orchestrator.graph.quantise.scales import Scales, calibration_cache_text, drift_findings, read_calibration_cache
from tests.graph.quantising import calibrated, feeds_for, pair, quantised, residual_net, scale_of
from tests.graph.support import parse, prepared

METHODS = ["minmax", "percentile", "entropy", "mse"]
HEADER = "TRT-8601-EntropyCalibration2\n"


def product(dtype="float"):
    weights = np.ones((1, 1), np.float16 if dtype == "float16" else np.float32)
    return parse(f"({dtype}[N,1] x) => ({dtype}[N,1] y) {{ y = MatMul(x, w) }}", w=weights)


def range_of(values, **options):
    feeds = [{"x": part.astype(np.float32)[:, None]} for part in np.array_split(np.asarray(values), 4)]
    return calibrated(product(), feeds, **options)[0].tensors["x"]


def heavy_tailed(seed=0):
    return np.random.default_rng(seed).standard_t(6, 200_000).astype(np.float32)


@pytest.mark.parametrize("size", [1e-5, 1, 1e6])
def test_minmax_and_percentile_agree_with_numpy(size):
    values = heavy_tailed() * size
    assert range_of(values, method="minmax").int8 == np.abs(values).max()
    found = range_of(values, method="percentile", percentile=99.9)
    assert found.int8 == pytest.approx(np.percentile(np.abs(values), 99.9), rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_mse_is_as_good_as_a_search_over_the_values_themselves(seed):
    values = heavy_tailed(seed)

    def error(magnitude):
        step = magnitude / 127
        return np.mean((np.clip(np.round(values / step), -127, 127) * step - values) ** 2)

    found = range_of(values, method="mse")
    assert error(found.int8) < 1.02 * min(map(error, np.linspace(0.2, 1, 40) * found.peak))
    assert found.fp8 == found.peak


def test_entropy_cuts_off_an_outlier_and_keeps_the_bulk():
    values = np.append(np.maximum(np.random.default_rng(0).normal(size=200_000), 0), 40)
    assert 3 < range_of(values, method="entropy").int8 < 10


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_tensors_keep_their_values(method):
    assert range_of(np.full(100, 3.0), method=method).int8 == pytest.approx(3, rel=0.01)
    assert range_of([0, 1, np.nan, -np.inf] * 50, method=method).int8 == pytest.approx(1, rel=0.01)
    assert range_of([2.0], method=method).peak == 2  # three of the four samples are empty
    assert range_of(np.zeros(8), method=method).int8 == 0


def test_the_order_of_samples_does_not_matter():
    model = residual_net(loud=20)
    assert calibrated(model, feeds_for(model)) == calibrated(model, feeds_for(model)[::-1])


def test_samples_are_read_once_and_not_kept():
    alive = []

    def feeds():
        for _ in range(40):
            assert sum(reference() is not None for reference in alive) <= 1
            array = np.ones((2, 1), np.float32)
            alive.append(weakref.ref(array))
            yield {"x": array}

    scales, findings = calibrate(prepared(product()).model, feeds)
    assert scales.samples == len(alive) == 40 and not findings


def test_few_samples_are_a_finding():
    (finding,) = calibrated(product())[1]
    assert (finding.code, finding.value) == ("few-calibration-samples", 8)
    assert not calibrated(residual_net(), [{"x": np.ones((32, 16, 8, 8), np.float32)}])[1]


def test_a_model_in_fp16_is_calibrated_too():
    assert calibrated(product("float16"), [{"x": np.full((1, 1), 5, np.float16)}])[0].tensors["x"].peak == 5


def test_drift_names_the_worst_tensor_that_the_plan_quantises():
    model = residual_net()
    scales = calibrated(model)[0]
    plan = quantised(model, {"name": "stem", "precision": "fp16"}, scales=scales).plan
    peaks = {name: (scale.peak * 1.2, "near.npz") for name, scale in scales.tensors.items()}
    assert not drift_findings(scales, plan, peaks | {"x": (1e3, "unquantised.npz")})
    (finding,) = drift_findings(scales, plan, peaks | {"r1": (1e3, "far.npz"), "flat": (10.0, "near.npz")})
    assert (finding.tensor, finding.sample, finding.nodes) == ("r1", "far.npz", ["c2", "y"])


def test_a_written_cache_gives_the_same_scales(tmp_path):
    model, cache = residual_net(), tmp_path / "net.cache"
    scales = calibrated(model, method="entropy")[0]
    scales.save(tmp_path / "scales.json")
    cache.write_text(calibration_cache_text(Scales.load(tmp_path / "scales.json")))
    again, findings = calibrated(model, method="minmax", cache=cache)
    assert [s.int8 for s in again.tensors.values()] == pytest.approx([s.int8 for s in scales.tensors.values()])
    assert [(finding.code, finding.severity) for finding in findings] == [("calibration-cache", "info")]


def test_a_cache_supplies_what_it_has_and_the_samples_the_rest(tmp_path):
    model, cache = residual_net(), tmp_path / "net.cache"
    cache.write_bytes(f"{HEADER}x: 3c010a14\r\nonnx::Conv_1: 0\r\n(Unnamed Layer* 2): 3c\r\nr1: 38000000\r\n".encode())
    assert read_calibration_cache(cache)["onnx::Conv_1"] == 0
    scales, (matched, stale, *_) = calibrated(model, cache=cache)
    assert (matched.value, matched.severity, stale.tensor) == (2, "warning", "r1")
    result = quantised(model, scales=scales, unquantised="fp32")
    assert scale_of(pair(result, "stem")) * 127 == pytest.approx(1.0002, abs=1e-4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"", "does not start with"),
        (b"\xff\xfe\x00", "binary"),
        (HEADER.encode(), "no scales"),
        (f"{HEADER}x: 0.5".encode(), "line 2: expected"),
        (f"{HEADER}x: 7fc00000".encode(), "scale nan"),
        (f"{HEADER}x: bc010a14".encode(), "scale -"),
    ],
)
def test_a_bad_cache_is_explained(content, cause, tmp_path):
    path = tmp_path / "bad.cache"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=cause) as caught:
        read_calibration_cache(path)
    assert "bad.cache" in caught.value.message and caught.value.fix


@pytest.mark.parametrize(("module", "slow"), [("quantise.scales", "numpy"), ("reference", "networkx")])
def test_a_module_imports_no_slow_library_that_it_does_without(module, slow):
    code = f"import sys, orchestrator.graph.{module}; sys.exit('{slow}' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
