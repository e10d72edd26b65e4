"""The real command with a real builder, which is killed, frozen or given what it cannot build."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from orchestrator.core.locks import wait_for_lock
from tests.e2e.failing import (
    EMULATED,
    detector,
    frozen_builders,
    is_gone,
    needs_builder,
    report_of,
    started,
    wait_until,
)
from tests.e2e.project import Project, finding, outcome, ran

pytestmark = needs_builder
TOO_SHORT = {"timeout": 0.01}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("number", "code", "words"),
    [(signal.SIGSEGV, "segfault", "segmentation fault (SIGSEGV)"), (signal.SIGKILL, "killed", "killed (SIGKILL)")],
)
def test_a_killed_builder_is_explained_and_the_next_run_succeeds(project, number, code, words):
    with started(project, "run", "tiny.yaml") as run:
        [builder] = frozen_builders(run)
        builder.send_signal(number)
        if number != signal.SIGKILL:
            builder.resume()
        report = report_of(run)
    crash = finding(report, code)
    assert outcome(report) == ("error", "emulation", 3)
    assert words in crash["message"]
    assert "Last layer seen" in crash["message"]
    assert crash["fix"]
    assert (project.folder / crash["message"].partition("Log: ")[2]).read_text().startswith("== ")
    assert finding(report, "fp32-builds")
    assert (project.results / "model.onnx").exists()
    assert not list(project.results.glob("*.engine"))

    again = project.run()
    assert again["exit_code"] == 0
    assert "build" in ran(again)
    assert "prepare" not in ran(again)


def test_a_build_that_times_out_is_explained_and_the_next_run_succeeds(project):
    report = project.report("--set", "builder.timeout=0.01")
    assert outcome(report) == ("error", "emulation", 3)
    assert "timed out after 0.01 s" in finding(report, "timeout")["message"]
    assert finding(report, "timeout")["message"].endswith(str(Path("artifacts/tiny/build.log")))
    assert (project.results / "build.log").exists()
    assert project.run()["exit_code"] == 0


def test_a_node_that_cannot_be_built_is_named_and_precision_is_cleared(tmp_path):
    project = Project(tmp_path, detector())
    assert finding(project.run(), "unsupported-node")["nodes"] == ["node_picked"]
    report = project.run("model.repair=false")
    assert report["exit_code"] == 3
    assert finding(report, "build-failed")["nodes"] == ["node_picked"]
    assert finding(report, "fp32-fails-too")


def test_fallbacks_are_tried_in_order_and_every_failure_is_shown(project):
    works = {"builder": {"timeout": 600}, "precision": {"mode": "fp32"}}
    project.edit(builder=TOO_SHORT, fallbacks=[{"builder": {"timeout": 0.02}}, works, {"builder": {"timeout": 600}}])
    for _ in ("cold", "warm"):
        report = project.run()
        own, first, used = report["findings"][:3]
        assert (report["exit_code"], report["plan"]["mode"]) == (0, "fp32")
        assert "after 0.01 s" in own["message"]
        assert "after 0.02 s" in first["message"]
        assert used["code"] == "fallback-used"
        assert "fp32" in used["message"]
    for page in ("report.md", "report.html"):
        assert "fallback-used" in (project.results / page).read_text()

    project.edit(fallbacks=[{"builder": {"timeout": 0.02, "optimization_level": 0}}])
    report = project.run()
    assert report["exit_code"] == 3
    assert [each["severity"] for each in report["findings"] if each["code"] == "timeout"] == ["error", "error"]


def test_a_fallback_that_the_target_refuses_does_not_hide_the_crash_or_stop_the_next(project):
    refused = {"precision": {"default": "fp8"}}
    project.edit(target={"gpu": "sm_80"}, builder=TOO_SHORT, fallbacks=[refused, {"builder": {"timeout": 0.02}}])
    report = project.run()
    messages = [each["message"] for each in report["findings"] if each["severity"] == "error"]
    assert report["exit_code"] == 3
    assert all(words in text for words, text in zip(("0.01 s", "FP8", "0.02 s"), messages, strict=True))


def test_a_missed_threshold_is_no_reason_for_a_fallback(project):
    project.edit(target=EMULATED, fallbacks=[{"precision": {"mode": "fp32"}}])
    report = project.run("acceptance.outputs.y.max_abs=1e-5", goal="validate")
    assert report["exit_code"] == 1
    assert not finding(report, "fallback-used")


@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGKILL, 2)])
def test_a_stopped_run_leaves_no_child(project, number, jobs):
    recipes = [f"{level}.yaml" for level in range(3)]
    for level, name in enumerate(recipes):
        (project.folder / name).write_text(f"extends: tiny.yaml\nbuilder: {{optimization_level: {level}}}")
    with started(project, "build", *recipes, "--jobs", str(jobs)) as run:
        builders = frozen_builders(run, jobs)
        os.kill(run.pid, number)
        errors = run.communicate(timeout=120)[1]
        wait_until(lambda: all(map(is_gone, builders)))
    assert run.returncode == (130 if number == signal.SIGINT else -number)
    assert "Traceback" not in errors
    assert not list(project.folder.glob("artifacts/*/*.engine"))


def test_ctrl_c_stops_rows_that_wait_for_another_run(project):
    project.run("target.runtime=tensorrt", "target.version=99", goal="build")
    (project.folder / "twin.yaml").write_text("extends: tiny.yaml")
    with ExitStack() as stack:
        for entry in project.folder.glob("artifacts/.cache/*/entries/*"):
            stack.enter_context(wait_for_lock(entry.parent.with_name("locks") / entry.name))
        run = stack.enter_context(started(project, "build", "tiny.yaml", "twin.yaml", "--jobs", "2", "--force"))
        assert any("waiting for another run" in line for line in run.stderr)
        os.kill(run.pid, signal.SIGINT)
        assert run.wait(120) == 130
