import math
import subprocess
import sys

import numpy as np
import pytest

from orchestrator.accuracy.gate import (
    accuracy_checks,
    error_ratio,
    gates_for,
    limit_checks,
    metric_files,
    metric_parameters,
)
from orchestrator.accuracy.metrics.catalogue import METRICS
from orchestrator.core.errors import InputError
from orchestrator.core.measurements import Comparison, Latency, OutputError
from orchestrator.core.tensors import Interface, TensorSpec
from orchestrator.recipe.acceptance import Acceptance, OutputGate
from tests.accuracy.gating import judge, statuses

INTERFACE = Interface(
    inputs=[TensorSpec(name="pixels", dtype="float32", shape=None)],
    outputs=[TensorSpec(name=name, dtype="float32", shape=None) for name in ("logits", "pred_boxes", "a.b")],
)


def gates(**outputs):
    return gates_for(Acceptance(outputs=outputs), INTERFACE)


def test_the_star_stands_for_outputs_not_named():
    expanded = gates(**{"*": {"max_abs": 1}, "logits": {"mean_abs": 2}})
    assert {name: gate.max_abs for name, gate in expanded.items()} == {"logits": None, "pred_boxes": 1, "a.b": 1}
    assert list(gates(logits={"max_abs": 1})) == ["logits"]


@pytest.mark.parametrize(
    ("outputs", "nearest"),
    [
        ({"boxes": {"max_abs": 1}}, "pred_boxes"),
        ({"logits": {"max_abs": 1, "mask": {"input": "logits"}}}, "pixels"),
        ({"pred_boxes": {"min_box_agreement": 1, "boxes": {"logits": "logit"}}}, "logits"),
    ],
)
def test_an_unknown_name_gets_the_nearest(outputs, nearest):
    with pytest.raises(InputError, match=f"nearest first: {nearest}"):
        gates(**outputs)


def test_limits_do_not_shape_the_measurement_but_settings_do():
    def parameters(limit=0.5, k=5, **more):
        gate = {"min_top_k_agreement": limit, "top_k": k, "custom": {"function": "m.py:f", "max": limit}, **more}
        return metric_parameters(gates(logits=gate))

    assert parameters() == parameters(limit=0.9, p99_abs=1, min_snr_db=30, max_rel=2) != parameters(k=3)
    assert metric_parameters(gates(logits={"max_abs": 1})) == metric_parameters(gates(pred_boxes={"min_cosine": 0.5}))


def test_metric_files_are_listed_once():
    gate = {"custom": [{"function": "m/a.py:f", "max": 1}, {"function": "m/a.py:g", "min": 1}]}
    assert metric_files(Acceptance(outputs={"*": gate})) == ["m/a.py"]


def test_nothing_measured_is_not_a_miss_but_no_number_is():
    gate = {"y": OutputGate(max_abs=1)}
    assert [check.status for check in accuracy_checks(gate, None)] == ["not-measured"]
    for value in (None, math.nan):
        checks = accuracy_checks(gate, Comparison(samples=1, outputs={"y": OutputError(metrics={"max_abs": value})}))
        assert [check.status for check in checks] == ["missed"]
        assert error_ratio(checks) == math.inf


def test_a_fault_fails_an_output_without_a_gate():
    one = np.ones(2)
    _, checks = judge([{"y": one, "a": one, "b": one}], [{"y": one, "a": one * np.inf, "b": one[:1]}])
    assert statuses(checks) == {"a.finite": "missed", "b.shape": "missed", "y.max_abs": "met"}


@pytest.mark.parametrize("metric", [name for name, row in METRICS.items() if not row.scaled_by])
def test_the_ratio_crosses_one_exactly_at_the_limit(metric):
    worse = math.inf if METRICS[metric].bound == "max" else -math.inf
    extra = {"boxes": {"logits": "l"}} if "box" in metric else {}
    for limit in (1.0, *np.random.default_rng(0).uniform(0.01, 1, 20).tolist()):
        gate = {"a.b": OutputGate(**{metric: limit}, **extra)}
        for value, passes in ((limit, True), (math.nextafter(limit, worse), False)):
            checks = accuracy_checks(gate, Comparison(samples=1, outputs={"a.b": OutputError(metrics={metric: value})}))
            assert (checks[0].status == "met") == (error_ratio(checks) <= 1) == passes


@pytest.mark.parametrize("gate", [{"rmse": 1e-3}, {"min_cosine": 0.9999}, {"min_snr_db": 50}, {"atol": 1e-3}])
def test_the_ratio_is_proportional_to_the_error(gate):
    signal, noise = np.random.default_rng(1).normal(size=(2, 1000))
    small, large = (error_ratio(list(judge([signal], [signal + noise * s], **gate)[1].values())) for s in (1e-3, 1e-2))
    assert large / small == pytest.approx(10, rel=0.01)


def test_limits_on_speed_and_size():
    limits = {"max_latency_ms": 5, "min_speedup": 2, "max_engine_size": "1KiB", "max_device_memory": 100}
    acceptance = Acceptance(outputs={"*": {"max_abs": 1}}, **limits)
    measured = limit_checks(acceptance, Latency(median=4), Latency(median=6), 1025, 0)
    assert [(check.name, check.value, check.status) for check in measured] == [
        ("max_latency_ms", 4, "met"),
        ("min_speedup", 1.5, "missed"),
        ("max_engine_size", 1025, "missed"),
        ("max_device_memory", 0, "met"),
    ]
    assert {check.status for check in limit_checks(acceptance, Latency(), None, None, None)} == {"not-measured"}


def test_a_cached_run_imports_nothing_slow():
    code = "import sys, orchestrator.accuracy.gate; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "PIL", "onnx"} & set(modules)
