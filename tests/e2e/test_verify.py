"""`verify`, on engines of the stand-in GPU."""

import json
import shutil
from pathlib import Path

import pytest

from tests.e2e.project import Project, stand_in_gpu

pytest_plugins = ["tests.e2e.commands"]


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("passed"))
    assert project.report(command="validate", env=stand_in_gpu("10.3"))["verdict"] == "pass"
    return project


@pytest.fixture
def deployed(passed, tmp_path):
    for name in ("model.engine", "report.json"):
        shutil.copy(passed.results / name, tmp_path)
    return tmp_path / "model.engine"


def verify(project, engine, *flags, **machine):
    done = project.command("verify", engine, "--json", *flags, env=stand_in_gpu(**machine))
    found = json.loads(done.stdout)
    assert found["exit_code"] == done.returncode
    return done.returncode, {step["name"]: step for step in found["checks"]}


def edit_report(engine, **changes):
    path = engine.with_name("report.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_an_engine_that_passed_and_loads(passed, deployed):
    code, steps = verify(passed, deployed, version="10.3")
    assert code == 0 and [step["status"] for step in steps.values()] == ["ok"] * 6
    assert steps["interface"]["detail"] == "It takes x float32 [4, 64], and gives y float32 [4, 64]."


def test_the_folder_of_a_run_stands_for_its_engine(passed):
    code, steps = verify(passed, passed.results, version="10.3")
    assert (code, steps["loading"]["status"]) == (0, "ok")


def test_a_switch_that_the_run_had_and_this_machine_lacks_is_named(passed, deployed):
    toolchain = json.loads(deployed.with_name("report.json").read_text())["toolchain"]
    edit_report(deployed, toolchain=toolchain | {"switches": {"NVIDIA_TF32_OVERRIDE": "0"}})
    code, steps = verify(passed, deployed, version="10.3")
    assert (code, steps["environment"]["status"]) == (0, "warning")
    assert "NVIDIA_TF32_OVERRIDE=0" in steps["environment"]["detail"]


def test_another_release_does_not_load_it(passed, deployed):
    code, steps = verify(passed, deployed, version="10.8")
    assert code == 3 and "10.3" in steps["TensorRT"]["detail"] and "wrong version" in steps["loading"]["detail"]


def test_a_machine_without_its_tensorrt_cannot_tell(passed, deployed):
    code, steps = verify(passed, deployed, version="rtx-1.4")
    assert code == 4 and "loading" not in steps


def test_best_available_is_no_pass_unless_asked_for(passed, deployed):
    edit_report(deployed, verdict="unverified", evidence="emulation")
    code, steps = verify(passed, deployed, version="10.3")
    assert (code, steps["loading"]["status"]) == (4, "ok") and "did not pass" in steps["report"]["detail"]
    code, steps = verify(passed, deployed, "--accept-unverified", version="10.3", capability="8.6")
    assert code == 0 and steps["report"]["status"] == steps["GPU"]["status"] == "warning"


@pytest.mark.parametrize("position", [0, -1])
def test_a_changed_engine_is_never_loaded(deployed, cli, position):
    data = bytearray(deployed.read_bytes())
    data[position] ^= 1
    deployed.write_bytes(data)
    done = cli("verify", deployed)
    assert done.code == 1 and "but the report describes" in done.out and "loading" not in done.out


@pytest.mark.parametrize("verdict", ["fail", "unverified"])
def test_an_engine_that_was_not_accepted(deployed, cli, verdict):
    edit_report(deployed, verdict=verdict, artifacts={})
    done = cli("verify", deployed, "--accept-unverified")
    assert done.code == 1 and "was not accepted" in done.out


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "cannot be read"), ("{", "damaged"), ("[]", "damaged"), ('{"version": 9}', "Upgrade")]
)
def test_bad_reports(deployed, cli, text, cause):
    if text:
        Path("other.json").write_text(text)
    done = cli("verify", deployed, "--report", "other.json")
    assert done.code == 2 and cause in done.out


@pytest.mark.parametrize("name", ["missing.engine", "empty"])
def test_bad_engines(deployed, cli, name):
    Path("empty").mkdir()
    assert json.loads(cli("verify", name, "--json").out)["exit_code"] == 2
