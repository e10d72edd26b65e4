"""Nothing judged is not a pass."""

import json
import shutil

import numpy as np
import onnx
import pytest

from tests.e2e.project import Project, finding, outcome, ran, stand_in_gpu, two_layers
from tests.engine.support import model, noise

pytest_plugins = ["tests.e2e.commands"]

ORIN = {"gpu": "orin"}
REFUSED = (2, "reference-as-candidate")


def above(batch="4"):
    """The elements above 50, of which ordinary samples have none."""
    text = f"""(float[{batch},64] x) => (float[found] y) {{
        same = MatMul(x, eye)  big = Greater(same, limit)  at = NonZero(big)  places = Transpose(at)
        y = GatherND(same, places) }}"""
    return model(text, eye=np.eye(64, dtype=np.float32), limit=np.float32(50))


def references(tmp_path, cli):
    """The reference's outputs, as `export polygraphy` gives them away."""
    from polygraphy.comparator import RunResults

    assert cli("export", "polygraphy", "tiny.yaml").code == 0
    return [each["y"] for each in RunResults.load(str(tmp_path / "tiny-polygraphy/outputs.json"))["reference"]]


def given(project, arrays, *settings, suffix="npy"):
    paths = [project.folder / f"given-{number}.{suffix}" for number in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        if suffix == "json":
            values = [float(f"{value:g}") for value in array.flat]
            path.write_text(json.dumps([{"name": "y", "dimensions": "4x64", "values": values}]))
        else:
            np.save(path, array)
    return project.run(*settings, outputs=paths, goal="validate")


def ending(report):
    return report["exit_code"], report["findings"][0]["code"]


def test_the_references_outputs_are_refused_in_any_form(tmp_path, cli):
    project = Project(tmp_path, target={"gpu": "orin", "version": "10.3"})
    arrays, exported = references(tmp_path, cli), tmp_path / "tiny-polygraphy/outputs.json"
    assert ending(project.run("acceptance.allow_exact=true", outputs=[exported])) == REFUSED
    exported.write_text(exported.read_text().replace('"reference"', '"trt-runner-N0"'))
    assert ending(project.run(outputs=[exported])) == REFUSED
    assert ending(given(project, arrays, suffix="json")) == REFUSED
    assert ending(given(project, [array.astype(np.float64) for array in arrays])) == REFUSED
    assert ending(given(project, arrays, "precision.mode=fp32")) == REFUSED
    assert ending(given(project, arrays, "reference.outputs=given-*.npy", "acceptance.allow_exact=true")) == REFUSED

    vouched = given(project, arrays, "acceptance.allow_exact=true")
    assert outcome(vouched) == ("pass", "imported", 0) and finding(vouched, "exact-outputs")
    near = given(project, [np.nextafter(array, np.float32(9)) for array in arrays])
    assert outcome(near) == ("pass", "imported", 0) and not finding(near, "exact-outputs")


@pytest.mark.parametrize(
    ("text", "precision"),
    [
        ("(float[4,64] x) => (int64[4,1] y) { a = Tanh(x)  y = ArgMax<axis=1>(a) }", {}),
        ("(float[4,64] x) => (float[4,64] y) { y = Relu(x) }", {"mode": "fp32"}),
    ],
)
def test_outputs_that_can_be_exact_are_judged(tmp_path, cli, text, precision):
    project = Project(tmp_path, model(text), target=ORIN, precision=precision)
    report = given(project, references(tmp_path, cli))
    assert outcome(report) == ("pass", "imported", 0) and finding(report, "exact-outputs")
    assert ending(project.run(outputs=[tmp_path / "tiny-polygraphy/outputs.json"])) == REFUSED


def test_an_empty_output_misses_and_blames_no_node(tmp_path):
    project = Project(tmp_path, above(), target=ORIN, precision={"auto": True})
    report = project.run()
    assert outcome(report) == ("fail", "emulation", 1)
    assert [check["name"] for check in report["checks"] if check["status"] == "missed"] == ["y.coverage"]
    assert report["diagnosis"] is None and not finding(report, "fp32-misses")
    project.save_sample("validation/3.npz", np.full((4, 64), 60, np.float32))
    report = project.run()
    assert outcome(report) == ("unverified", "emulation", 0)
    assert "'y'" in finding(report, "search-not-guided")["message"]


def test_probes_with_nothing_to_judge_are_named_and_miss_nothing(tmp_path):
    shapes = {"x": {"min": [1, 64], "opt": [4, 64], "max": [4, 64]}}
    project = Project(tmp_path, above("batch"), model={"path": "model.onnx", "shapes": shapes})
    project.save_sample("validation/3.npz", np.full((4, 64), 60, np.float32))
    report = project.report(command="validate", env=stand_in_gpu())
    assert outcome(report) == ("pass", "engine", 0)
    assert "'y' had nothing to judge" in finding(report, "profile-not-checked")["message"]


def test_corners_that_have_no_reference_leave_an_engine_unverified(tmp_path):
    shapes = {"x": {"min": [1, 64], "opt": [4, 64], "max": [8, 64]}}
    sections = {"model": {"path": "model.onnx", "shapes": shapes}, "reference": {"model": "fixed.onnx"}}
    project = Project(tmp_path, two_layers("batch"), acceptance={"outputs": {"y": {"max_abs": 0.02}}}, **sections)
    onnx.save(two_layers("4"), tmp_path / "fixed.onnx")
    report = project.report(command="validate", env=stand_in_gpu())
    assert outcome(report) == ("unverified", "engine", 4) and finding(report, "profile-not-checked")


def test_samples_that_a_folder_holds_and_does_not_give_stop_the_run(tmp_path):
    project = Project(tmp_path, target=ORIN, validation={"samples": "validation"})
    project.save_sample("validation/hard/0.npz", noise(4, 64) * 1000)
    assert ending(project.run(goal="validate")) == (2, "samples-passed-over")


def test_overlap_is_found_by_content(tmp_path):
    project = Project(tmp_path, two_layers("batch"), target=ORIN, precision={"auto": True})
    assert not finding(project.run(), "validation-is-calibration")
    project.save_sample("validation/other.npz", noise(4, 64, seed=11)[2:3])
    found = finding(project.run(), "validation-is-calibration")
    assert found["severity"] == "warning"
    assert found["message"].startswith("1 of 3 ") and "(other.npz)" in found["message"]
    shutil.copy(tmp_path / "calibration/0.npz", tmp_path / "calibration/1.npz")
    shutil.copy(tmp_path / "calibration/0.npz", tmp_path / "calibration/2.npz")
    project.edit(validation={"split": 0.3})
    assert finding(project.run(), "validation-is-calibration")["message"].startswith("1 of 1 ")


def test_a_recipe_with_only_validation_samples_is_told_to_move_them(tmp_path):
    project = Project(tmp_path, target=ORIN, precision={"auto": True}, calibration=None)
    assert "move these there" in finding(project.run(goal="validate"), "validation-is-calibration")["fix"]
    project.edit(validation={"split": 0.5})
    assert "Add `calibration.samples`" in finding(project.run(goal="validate"), "bad-input")["fix"]
    project.edit(calibration={"samples": "validation/*.npz"})
    followed = project.run(goal="validate")
    assert followed["exit_code"] == 0 and not finding(followed, "validation-is-calibration")


def test_a_cached_run_warns_too_and_sees_a_new_file_that_is_not_read(tmp_path):
    text = "(float[4,64] x) => (float[4,64] y, float[4,64] z) { y = Sqrt(x)  z = Relu(x) }"
    project = Project(tmp_path, model(text), target=ORIN, validation={"samples": "validation"})
    cold = project.run()
    assert finding(cold, "ungated-output")["tensor"] == "z"
    assert finding(cold, "reference-not-finite")["value"] == pytest.approx(0.5, abs=0.1)
    assert project.run()["findings"] == cold["findings"]
    (tmp_path / "validation/photo.heic").touch()
    warm = project.run()
    assert ran(warm) == {"report"}
    assert "validation/photo.heic" in finding(warm, "samples-passed-over")["message"]


@pytest.mark.parametrize(("error", "verdict"), [(0.5, "fail"), (0.001, "pass")])
def test_an_engine_that_errs_on_some_calls_is_judged_by_those(tmp_path, error, verdict):
    report = Project(tmp_path).report(command="validate", env=stand_in_gpu(race=f"5:{error}"))
    assert report["verdict"] == verdict
    assert finding(report, "engine-unsteady")
    assert report["outputs"]["y"]["max_abs"] == pytest.approx(error, abs=0.01)
    assert (report["artifacts"]["engine"] is not None) == (verdict == "pass")


@pytest.mark.parametrize(("limit", "race", "said"), [(0.02, "150:0.5", 1), (1e-4, "3:0.000001", 0)])
def test_a_search_says_whether_an_engine_missed_only_on_some_calls(tmp_path, limit, race, said):
    precision, acceptance = {"auto": True, "budget": {"max_builds": 2}}, {"outputs": {"y": {"max_abs": limit}}}
    report = Project(tmp_path, precision=precision, acceptance=acceptance).report(env=stand_in_gpu(race=race))
    messages = [each["message"] for each in report["findings"] if each["code"] == "engine-unsteady"]
    assert report["verdict"] == "fail"
    assert sum(message.startswith("The search's engine 'plain' missed") for message in messages) == said
