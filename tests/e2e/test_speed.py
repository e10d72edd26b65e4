"""The search for speed through every stage. The GPU is a stand-in, and the test says what each engine's time is."""

import onnx
import pytest
import yaml

from orchestrator.core.measurements import Timing
from orchestrator.engine import client
from tests.e2e.project import Project, finding, outcome, stand_in_gpu
from tests.engine.support import model, noise


def patches():
    text = """(float[1,3,32,32] x) => (float[1,8,4,4] y) {
        a = Conv<strides = [4, 4]>(x, first)  b = Relu(a)  y = Conv<strides = [2, 2]>(b, second) }"""
    return model(text, first=noise(8, 3, 4, 4) / 7, second=noise(8, 8, 2, 2) / 6)


def scripted(job, *_):
    """The first Conv is slow, and the second is faster than its rewrite."""
    graphs = [onnx.load_from_string(path.read_bytes().partition(b"}\n")[2]).graph for path in job.engines]
    convs = [{node.name for node in graph.node if node.op_type == "Conv"} for graph in graphs]
    return [Timing(ms=1 + ("node_a" in each) - 0.2 * ("node_y" in each), noise=0) for each in convs]


def test_a_lock_with_rewrites_gives_the_same_graph_without_a_gpu(tmp_path, monkeypatch):
    project = Project(tmp_path, patches(), (1, 3, 32, 32), precision={"auto": True})
    with monkeypatch.context() as patch:
        for name, value in stand_in_gpu().items():
            patch.setenv(name, value)
        patch.setattr(client, "time_engines", scripted)
        found = project.run()
    assert outcome(found) == ("pass", "engine", 0)
    assert found["plan"]["rewrites"] == {"patch_conv": {"sites": ["node_a"], "gain": 2.25, "approximates": False}}
    assert (
        found["plan"]["speedup"]
        == pytest.approx(2.25)
        == yaml.safe_load(project.lock.read_text())["entries"][0]["speedup"]
    )

    graph = (project.results / "model.onnx").read_bytes()
    again = project.run(locked=True, force=True)
    assert (again["evidence"], again["plan"]) == ("emulation", found["plan"])
    assert (project.results / "model.onnx").read_bytes() == graph


def test_the_fp16_rivals_engine_also_serves_the_reports_comparison(tmp_path, monkeypatch):
    builds, build_engine = [], client.build_engine

    def noted(job, *rest):
        builds.append(job.options.allowed)
        return build_engine(job, *rest)

    gates = {"outputs": {"y": {"max_abs": 1}}}
    project = Project(tmp_path, precision={"auto": True, "default": "int8"}, acceptance=gates)
    for name, value in stand_in_gpu("8.5", capability="8.7").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(client, "build_engine", noted)
    monkeypatch.setattr(client, "time_engines", lambda job, *_: [Timing(ms=1, noise=0) for _ in job.engines])
    assert finding(project.run(), "quantised-speed")
    assert sum(list(allowed) == ["fp16"] for allowed in builds) == 1


@pytest.mark.parametrize(("default", "verdict"), [("as-is", "unverified"), ("fp16", "pass")])
def test_an_engine_that_is_its_own_reference_does_not_pass(tmp_path, monkeypatch, default, verdict):
    for name, value in stand_in_gpu().items():
        monkeypatch.setenv(name, value)
    gates = {"outputs": {"y": {"max_abs": 1}}}
    project = Project(tmp_path, precision={"default": default}, reference={"engine": "fp32"}, acceptance=gates)
    found = project.run()
    assert found["verdict"] == verdict
    assert bool(finding(found, "reference-as-candidate")) == (found["exit_code"] == 4) == (verdict == "unverified")


def test_fp16_is_delivered_where_it_beats_int8_and_tensorrts_own_calibration(tmp_path, monkeypatch):
    def pairs_are_slow(job, *_):
        engines = [path.read_bytes() for path in job.engines]
        return [Timing(ms=1 + (b"QuantizeLinear" in each) + 3 * (b"int8-scales" in each), noise=0) for each in engines]

    gates = {"evidence": "best-available", "outputs": {"y": {"max_abs": 1}}}
    project = Project(tmp_path, precision={"auto": True, "default": "int8"}, acceptance=gates)
    for name, value in stand_in_gpu("8.5", capability="8.7").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(client, "time_engines", pairs_are_slow)
    found = project.run()
    plan = found["plan"]
    assert (plan["default"], plan["heavy_nodes"], plan["quantisation"]["mode"]) == ("fp16", {"fp16": 2}, "none")
    assert (plan["speedup"], plan["own_route_speedup"]) == (2, 4)
    assert finding(found, "quantising-is-slower") and not finding(found, "quantised-speed")
    assert project.run(locked=True)["plan"] == plan
    advised = project.run("precision={default: fp16, auto: false}", goal="build")
    assert advised["exit_code"] == 0 and not finding(advised, "quantising-is-slower")
