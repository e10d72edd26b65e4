"""Overrides inside a fused region of TensorRT 8.5, on a stand-in whose regions treat pins in different ways."""

import json

import numpy as np
import onnx

from tests.e2e.project import Project, finding, outcome, stand_in_gpu
from tests.engine.support import model, noise

NORM = {"block": "layernorm", "precision": "fp32"}
ACCEPTANCE = {"outputs": {"y": {"max_abs": 0.02}}}


def normalised_layer():
    text = """(float[4,64] x) => (float[4,64] y) {
        hidden = MatMul(x, first)  mean = ReduceMean(hidden, axes)  rest = Sub(hidden, mean)  square = Pow(rest, two)
        variance = ReduceMean(square, axes)  safe = Add(variance, epsilon)  deviation = Sqrt(safe)
        normal = Div(rest, deviation)  scaled = Mul(normal, gamma)  soft = Softmax(scaled)
        y = MatMul(soft, second) }"""
    numbers = {"two": np.float32(2), "epsilon": np.float32(1e-12), "axes": [-1]}
    return model(text, first=noise(64, 64, seed=1), second=noise(64, 64, seed=2), gamma=1 + noise(64), **numbers)


def run(folder, region, rules, **acceptance):
    project = Project(folder, normalised_layer(), precision={"overrides": rules}, acceptance=ACCEPTANCE | acceptance)
    report = project.report(env=stand_in_gpu("8.5", region=region))
    return report, json.loads((project.results / "constraints.json").read_text())["pins"], project.results


def test_a_layernorm_is_proven_by_its_results_while_the_products_stay_in_fp16(tmp_path):
    report, pins, results = run(tmp_path, "converts", [NORM], overrides="proven")
    assert outcome(report) == ("pass", "engine", 0)
    [override] = report["audit"]["overrides"]
    assert override["status"] == "honoured"
    assert {node["witness"] for node in override["nodes"]} == {"2.npz"}
    assert not finding(report, "region-in-fp32")
    assert (report["plan"]["mode"], report["audit"]["kernel_share"]) == ("weak-fp16", {"fp16": 1})
    built = onnx.load(results / "network.onnx").graph
    assert {node.name for node in built.node} - pins.keys() == {"node_hidden", "node_soft", "node_y"}
    assert {weight.data_type for weight in built.initializer} == {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}


def test_a_lost_override_has_its_region_built_in_fp32_and_that_engine_delivered(tmp_path):
    report, pins, results = run(tmp_path, "loses", [NORM])
    assert outcome(report) == ("pass", "engine", 0)
    assert "ran node_mean" in finding(report, "region-in-fp32")["message"]
    assert [override["status"] for override in report["audit"]["overrides"]] == ["honoured"]
    assert not finding(report, "fp32-was-faster")
    assert (pins["node_hidden"], pins["node_y"]) == ("fp32", "fp32")
    assert b"type=half" not in (results / "model.engine").read_bytes()


def test_a_mask_that_is_cast_behind_a_product_reaches_8_5_as_a_where_with_its_pin(tmp_path):
    text = """(float[4,64] x) => (float[4,64] y) {
        open = Greater(x, zero)  factor = Cast<to = 1>(open)  hidden = MatMul(factor, first)
        gate = Cast<to = 1>(open)  y = Mul(hidden, gate) }"""
    subject = model(text, first=noise(64, 64, seed=1), zero=np.float32(0))
    project = Project(tmp_path, subject, precision={"overrides": [{"name": "node_gate", "precision": "fp32"}]})
    assert outcome(project.report(env=stand_in_gpu("8.5"))) == ("pass", "engine", 0)
    ops = {node.name: node.op_type for node in onnx.load(project.results / "network.onnx").graph.node}
    assert (ops["node_factor"], ops["node_gate"]) == ("Cast", "Where")
    assert json.loads((project.results / "constraints.json").read_text())["pins"]["node_gate"] == "fp32"
