"""Precision modes, targets and references, from the recipe to the verdict."""

import json

import numpy as np
import onnx
import pytest

from tests.e2e.project import Project, finding, outcome, ran, stand_in_gpu, two_layers
from tests.engine.support import calls, linear, model, noise

ORIN = {"gpu": "orin"}
"""Nothing here builds for it, which keeps these tests quick."""


def types(project):
    return {tensor.data_type for tensor in onnx.load(project.results / "model.onnx").graph.initializer}


@pytest.mark.parametrize(
    ("precision", "stored", "most"),
    [({"mode": "fp32"}, onnx.TensorProto.FLOAT, 0), ({"default": "bf16"}, onnx.TensorProto.BFLOAT16, 0.02)],
)
def test_each_type_reaches_the_graph(tmp_path, precision, stored, most):
    project = Project(tmp_path, target=ORIN, precision=precision)
    report = project.run()
    assert types(project) == {stored}
    assert most / 20 <= report["outputs"]["y"]["max_abs"] <= most
    assert finding(report, "build-skipped")
    assert report["artifacts"]["engine"] is None


@pytest.mark.parametrize(("gpu", "default"), [("titan-x-pascal", "fp16"), ("t4", "bf16"), ("a100", "fp8")])
def test_a_type_that_the_target_lacks_is_refused_before_any_stage(tmp_path, gpu, default):
    report = Project(tmp_path, target={"gpu": gpu}, precision={"default": default}).run()
    assert (report["exit_code"], report["findings"][0]["code"]) == (2, "unsupported-precision")
    assert [stage["name"] for stage in report["stages"]] == ["report"]


def test_an_override_that_matches_nothing_stops_run_and_check(tmp_path):
    project = Project(tmp_path, precision={"overrides": [{"name": "node_hiden", "precision": "fp32"}]})
    report = project.run()
    assert report["exit_code"] == 2
    assert "node_hidden" in finding(report, "unmatched-override")["fix"]
    assert "reference" not in [stage["name"] for stage in report["stages"]]
    assert project.command("check", "tiny.yaml").returncode == 2


def test_check_lists_nodes_and_rules_that_are_overridden(tmp_path):
    rules = [{"name": "node_y", "precision": "fp16"}, {"op": "MatMul", "precision": "fp32"}]
    project = Project(tmp_path, precision={"overrides": rules})
    done = project.command("check", "tiny.yaml", "--nodes")
    assert done.returncode == 0
    assert "selects 2 nodes\n    node_hidden\n    node_y\n" in done.stdout
    assert "warning [" in done.stdout
    assert not project.results.exists()


def test_check_runs_no_export_command(tmp_path):
    export = {"command": ["{python}", "-c", "open('ran', 'w')", "{output}"]}
    done = Project(tmp_path, model={"export": export}).command("check", "tiny.yaml", "--json")
    assert (done.returncode, json.loads(done.stdout)["findings"][0]["code"]) == (0, "model-not-checked")
    assert not (tmp_path / "ran").exists()


def test_an_fp16_plan_with_no_fp16_in_it_fails(tmp_path):
    report = Project(tmp_path, target=ORIN, precision={"overrides": [{"name": "*", "precision": "fp32"}]}).run()
    assert outcome(report) == ("fail", "emulation", 1)
    assert finding(report, "no-low-precision")


@pytest.mark.parametrize(
    ("version", "mode", "lowering", "code"),
    [
        ("8.6", "strongly-typed", "layer-constraints", "lowered-to-constraints"),
        ("10.16", "weak-fp16", "layer-constraints", None),
        ("11.4", "weak-fp16", "typed-graph", "lowered-to-typed-graph"),
    ],
)
def test_the_plan_is_lowered_for_the_runtime(tmp_path, version, mode, lowering, code):
    project = Project(tmp_path, precision={"mode": mode, "overrides": [{"name": "node_y", "precision": "fp32"}]})
    report = project.report(command="build", env=stand_in_gpu(version, record=tmp_path / "calls.jsonl"))
    assert (report["plan"]["lowering"], report["toolchain"]["runtime"]) == (lowering, "tensorrt")
    assert [each["code"] for each in report["findings"] if each["code"].startswith("lowered")] == [code] * bool(code)
    flags = {str(values[0]) for values in calls(tmp_path, "set_flag")}
    assert ({"FP16", "OBEY_PRECISION_CONSTRAINTS"} <= flags) == (lowering == "layer-constraints")


@pytest.mark.parametrize("name", ["NVIDIA_TF32_OVERRIDE", "__LUNOWUD"])
def test_evidence_from_one_setting_of_tensorrts_variables_does_not_serve_another(tmp_path, name):
    project, gpu = Project(tmp_path, precision={"auto": True}), stand_in_gpu("10.16")
    assert project.report(env=gpu)["toolchain"]["switches"] == {}
    project.lock.unlink()
    switched = project.report(env=gpu | {name: "0"})
    assert switched["toolchain"]["switches"] == {name: "0"}
    assert {"search", "build", "validate"} <= ran(switched)
    assert len(list(tmp_path.glob("artifacts/.cache/*/memos/timings-*"))) == 2
    assert f"{name}=0" in (project.results / "report.html").read_text(encoding="utf-8")
    assert not {"build", "validate"} & ran(project.report(env=gpu))


def test_proven_overrides_cannot_be_shown_by_emulation(tmp_path):
    project = Project(tmp_path, target=ORIN, precision={"overrides": [{"name": "node_y", "precision": "fp32"}]})
    report = project.run("acceptance.overrides=proven")
    assert (report["checks"][-1]["name"], report["checks"][-1]["status"]) == ("overrides.proven", "not-measured")


def test_a_model_in_fp16_is_its_own_reference_or_takes_a_model_or_outputs(tmp_path):
    half, exact = linear("float16", batch=4)
    project = Project(tmp_path, half, target=ORIN, precision={"default": "as-is"})
    widened = project.run()
    assert finding(widened, "reference-widened")
    assert 0 < widened["outputs"]["y"]["max_abs"] < 0.02
    onnx.save(linear("float", batch=4)[0], tmp_path / "fp32.onnx")
    by_model = project.run("reference.model=fp32.onnx")
    for number in (2, 3):
        np.savez(tmp_path / f"expected-{number}.npz", y=exact(noise(4, 64, seed=10 + number)))
    by_outputs = project.run("reference.outputs=expected-*.npz")
    assert 0 < by_model["outputs"]["y"]["max_abs"] == pytest.approx(by_outputs["outputs"]["y"]["max_abs"], rel=0.01)
    assert outcome(project.run("reference.engine=fp32")) == ("unverified", "none", 4)


def test_the_fp32_engine_can_be_the_reference(tmp_path):
    report = Project(tmp_path, reference={"engine": "fp32"}).report(command="validate", env=stand_in_gpu())
    assert outcome(report) == ("pass", "engine", 0)
    assert report["outputs"]["y"]["max_abs"] > 0


def test_the_fp32_reference_engine_has_fp32_outputs_whatever_the_recipe_says(tmp_path):
    huge = model("(float[4,64] x) => (float[4,64] y) { y = MatMul(x, w) }", w=np.full((64, 64), 60_000, np.float32))
    project = Project(tmp_path, huge, reference={"engine": "fp32"}, precision={"io": "fp16"})
    report = project.report(command="validate", env=stand_in_gpu())
    assert (outcome(report), report["checks"][0]["name"]) == (("fail", "engine", 1), "y.finite")


def test_a_plugin_model_has_no_evidence_without_an_engine(tmp_path):
    text = "(float[4,64] x) => (float[4,64] y) { a = MatMul(x, w)  y = custom.Mystery(a) }"
    project = Project(tmp_path, model(text, w=noise(64, 64)), target=ORIN)
    assert project.run()["findings"][0]["code"] == "reference-required"
    onnx.save(two_layers(), tmp_path / "plain.onnx")
    report = project.run("reference.model=plain.onnx")
    assert outcome(report) == ("unverified", "none", 4)
    assert finding(report, "no-evidence")


def test_weak_evidence_is_named(tmp_path):
    report = Project(tmp_path, target=ORIN, calibration={"samples": {"random": 2}}, validation=None).run()
    assert finding(report, "random-samples")
    assert finding(report, "validation-is-calibration")


@pytest.mark.parametrize(("capability", "count"), [("9.0", 2), ("8.9", 0)])
def test_an_add_of_two_branches_is_flattened_only_for_the_gpus_on_which_it_races(tmp_path, capability, count):
    text = "(float[2,4,5,3] x) => (float[2,4,5,3] y) { a = Conv(x, v)  b = Conv(x, w)  y = Add(a, b) }"
    two_branches = model(text, v=noise(4, 4, 1, 1, seed=1), w=noise(4, 4, 1, 1, seed=2))
    project = Project(tmp_path, two_branches, (2, 4, 5, 3))
    assert outcome(project.report(env=stand_in_gpu(capability=capability))) == ("pass", "engine", 0)
    assert [node.op_type for node in onnx.load(project.results / "model.onnx").graph.node].count("Flatten") == count
