"""The builder settings and the quantisation that a lock file holds reach TensorRT, and the recipe's own win."""

import numpy as np
import onnx
import pytest
import yaml

from tests.e2e.project import Project, finding, ran, stand_in_gpu
from tests.e2e.test_bundle_proof import round_trip
from tests.e2e.test_export import XAVIER
from tests.engine.support import calls, model, noise

pytest_plugins = ["tests.e2e.commands"]

BUILDER = {"optimization_level": 5, "workspace": 2**24, "aux_streams": 2, "tactic_sources": ["jit-convolutions"]}
INT8 = {"precision": {"auto": True, "default": "int8"}, "acceptance": {"outputs": {"y": {"max_abs": 1}}}}


def lock_with(project, **choices):
    """Has the search write its entry, and adds these choices to it."""
    project.run(goal="tune")
    lock = yaml.safe_load(project.lock.read_text())
    assert not lock["entries"][0].keys() & {"builder", "quantisation"}
    lock["entries"][0] |= choices
    project.lock.write_text(yaml.safe_dump(lock))
    return project


def built_on(project, version, *flags):
    record = project.folder / "calls.jsonl"
    env = stand_in_gpu(version, capability="8.7", record=record)
    report = project.report(*flags, command="build", env=env)
    assert report["exit_code"] == 0 and "search" not in ran(report)
    return report


def test_builder_settings_reach_the_builder_unless_the_recipe_states_its_own(tmp_path):
    project = lock_with(Project(tmp_path, precision={"auto": True}), builder=BUILDER)
    project.edit(builder={"optimization_level": 0})
    report = built_on(project, "10.3", "--locked")
    assert calls(tmp_path, "builder_optimization_level") == [(0,)]
    assert calls(tmp_path, "set_memory_pool_limit") == [("WORKSPACE", 2**24)]
    assert calls(tmp_path, "max_aux_streams") == [(2,)]
    assert calls(tmp_path, "set_tactic_sources") == [("JIT_CONVOLUTIONS",)]
    assert report["plan"]["builder"] == BUILDER | {"optimization_level": None}
    assert not finding(report, "choice-not-used")


def test_a_plan_that_is_kept_for_another_threshold_keeps_its_settings(tmp_path):
    project = lock_with(Project(tmp_path, precision={"auto": True}), builder=BUILDER)
    project.edit(acceptance={"outputs": {"y": {"max_abs": 0.03}}})
    assert finding(built_on(project, "10.3"), "plan-kept")
    assert calls(tmp_path, "max_aux_streams") == [(2,)]
    assert yaml.safe_load(project.lock.read_text())["entries"][0]["builder"] == BUILDER


def test_tensorrt_rtx_takes_every_setting(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    project = lock_with(Project(tmp_path, target="rtx-4090", precision={"auto": True}), builder=BUILDER)
    report = project.run(goal="build", locked=True)
    assert (report["exit_code"], report["plan"]["builder"], "build" in ran(report)) == (0, BUILDER, True)


@pytest.mark.parametrize(("version", "target"), [("8.5", XAVIER), ("10.3", {"gpu": "orin"})])
def test_a_bundle_has_the_settings_that_its_release_takes(tmp_path, cli, version, target):
    lock_with(Project(tmp_path, target=target, precision={"auto": True}), builder=BUILDER)
    _, flags = round_trip(cli, version)
    assert flags["tacticSources"] == "-CUBLAS,-CUBLAS_LT,-CUDNN,-EDGE_MASK_CONVOLUTIONS,+JIT_CONVOLUTIONS"
    assert flags["memPoolSize"] == "workspace:16"
    newer = flags.get("builderOptimizationLevel"), flags.get("maxAuxStreams")
    assert newer == ((None, None) if version == "8.5" else ("5", "2"))


def test_implicit_int8_hands_over_a_scale_for_every_tensor(tmp_path):
    choices = {"quantisation": {"mode": "implicit"}, "builder": {"aux_streams": 1}}
    report = built_on(lock_with(Project(tmp_path, **INT8), **choices), "8.5", "--locked")
    [(cache,)] = calls(tmp_path, "calibration")
    assert {line.split(":")[0] for line in cache.splitlines()[1:]} == {"x", "hidden", "active", "y"}
    assert ("INT8",) in calls(tmp_path, "set_flag") and report["plan"]["quantisation"]["mode"] == "implicit"
    assert "without builder.aux_streams, which" in finding(report, "choice-not-used")["message"]


def test_a_strongly_typed_target_gets_pairs_in_place_of_implicit_int8(tmp_path):
    report = built_on(lock_with(Project(tmp_path, **INT8), quantisation={"mode": "implicit"}), "11.4", "--locked")
    assert report["plan"]["quantisation"]["mode"] == "explicit" and not calls(tmp_path, "calibration")
    assert "implicit INT8" in finding(report, "choice-not-used")["message"]


def test_the_placement_decides_whether_a_residual_addition_reads_through_a_pair(tmp_path):
    text = """(float[1,16,4,4] x) => (float[1,16,4,4] y) {
        a = Conv(x, w)  skip = Relu(a)  b = Conv(skip, w)  y = Add(b, skip) }"""
    project = Project(tmp_path, model(text, w=noise(16, 16, 1, 1) / np.float32(4)), shape=(1, 16, 4, 4), **INT8)
    project.edit(acceptance=INT8["acceptance"] | {"evidence": "best-available"})

    def add_reads_a_pair():
        assert project.run(locked=True)["exit_code"] == 0
        nodes = onnx.load(project.results / "model.onnx").graph.node
        [add] = [node for node in nodes if node.op_type == "Add"]
        return any(node.op_type == "DequantizeLinear" and node.output[0] in add.input for node in nodes)

    lock_with(project)
    assert add_reads_a_pair()
    lock_with(project, quantisation={"placement": "operands"})
    assert not add_reads_a_pair()


def test_an_older_lock_file_keeps_the_placement_that_it_was_found_with(tmp_path):
    text = """(float[1,16,4,4] x) => (float[1,16,4,4] y) {
        a = Conv(x, w)  r = Relu(a)  b = Conv(r, w)  s = Relu(b)  sum = Add(r, s)  y = Conv(sum, w) }"""
    project = Project(tmp_path, model(text, w=noise(16, 16, 1, 1) / np.float32(4)), shape=(1, 16, 4, 4), **INT8)
    project.edit(acceptance=INT8["acceptance"] | {"evidence": "best-available"})

    def pairs(placement):
        report = project.run(locked=True)
        assert (report["exit_code"], report["plan"]["quantisation"]["placement"]) == (0, placement)
        nodes = onnx.load(project.results / "model.onnx").graph.node
        return {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}

    lock_with(project)
    now = pairs("throughout")
    project.lock.write_text(yaml.safe_dump(yaml.safe_load(project.lock.read_text()) | {"version": 3}))
    assert now - pairs("fusing") == {"s"}


@pytest.mark.parametrize("choice", [{"optimisation_level": 3}, {"aux_streams": -1}, {"tactic_sources": ["cuda"]}])
def test_a_setting_that_does_not_exist_is_a_bad_lock(tmp_path, choice):
    project = Project(tmp_path, precision={"auto": True})
    entry = {"target": "auto", "evidence": "engine", "found_for": {}, "builder": choice}
    project.lock.write_text(yaml.safe_dump({"version": 5, "entries": [entry]}))
    assert f"builder.{next(iter(choice))}" in finding(project.run(), "bad-lock")["message"]
