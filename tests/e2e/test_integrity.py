"""Bad files, bad disks and bad timing never cost a result or give a false pass."""

import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

import orchestrator
from tests.e2e.failing import EMULATED, needs_builder
from tests.e2e.project import ROOT, Project, finding, outcome, two_layers
from tests.engine.support import noise

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 33000\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@needs_builder
def test_no_failed_run_leaves_an_engine_or_harms_the_last_accepted_one(tmp_path, monkeypatch):
    project = Project(tmp_path)

    def fails(code, *settings, copy=shutil.copyfile):
        assert project.run()["exit_code"] == 0
        accepted = contents(project.results / "last-accepted")
        assert accepted["model.engine"] == (project.results / "model.engine").read_bytes()
        monkeypatch.setattr(shutil, "copyfile", copy)
        assert project.run(*settings)["exit_code"] == code
        assert not (project.results / "model.engine").exists()
        assert contents(project.results / "last-accepted") == accepted

    def no_room(source, target):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))

    fails(1, "acceptance.outputs.y.max_abs=1e-9")
    assert (project.results / "rejected.engine").exists()
    fails(4, "acceptance.evidence=engine")
    assert (project.results / "unverified.engine").exists()
    fails(2, "model.path=missing.onnx")
    fails(2, "precision.defualt=fp16")
    fails(3, "builder.timeout=0.01", "builder.optimization_level=1")
    fails(2, "acceptance.outputs.y.max_abs=1e-9", copy=no_room)
    assert "disk is full" in finding(project.run(), "disk-full")["message"]
    assert not (project.results / "model.engine").exists()


def test_bad_models_and_refused_code_each_get_their_own_message(tmp_path):
    project = Project(tmp_path)
    models = {"truncated": (tmp_path / "model.onnx").read_bytes()[:5000], "empty": b"", "a Git LFS pointer": POINTER}
    cases = {
        "refuses model.export": {"model": {"export": {"command": ["{python}", "code.py", "{output}"]}}},
        "refuses validation.samples.loader": {"validation": {"samples": {"loader": "code.py"}}},
        "refuses acceptance": {"acceptance": {"outputs": {"y": {"custom": {"function": "code.py:score", "max": 1}}}}},
        "refuses builder.plugins": {"fallbacks": [{"builder": {"plugins": ["code.py"]}}]},
    }
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for number, (words, data) in enumerate(models.items()):
        (tmp_path / f"{number}.onnx").write_bytes(data)
        cases[f"{number}.onnx is {words}"] = {"model": {"path": f"{number}.onnx"}}
    for number, sections in enumerate(cases.values()):
        (tmp_path / f"{number}.yaml").write_text(json.dumps(project.sections | sections))
    done = project.command("run", *(f"{number}.yaml" for number in range(len(cases))), "--no-code", "--json")
    assert done.returncode == 2
    for words, report in zip(cases, json.loads(done.stdout), strict=True):
        assert report["exit_code"] == 2
        assert words in report["findings"][0]["message"]
    assert not (tmp_path / "ran").exists()


def test_an_artifacts_folder_that_cannot_be_made_is_explained(tmp_path, monkeypatch):
    project = Project(tmp_path, target=EMULATED)
    (tmp_path / "artifacts").write_text("mine")
    reports = [project.report()]
    monkeypatch.setenv("TRT_RECIPE_CACHE", str(tmp_path / "cache"))
    for report in [*reports, project.run()]:
        assert outcome(report)[::2] == ("error", 2)
        assert "artifacts" in finding(report, "unwritable")["message"]
    assert (tmp_path / "artifacts").read_text() == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
@needs_builder
def test_a_disk_that_fills_under_the_builder_is_not_blamed_on_tensorrt(tmp_path):
    """Of all the files, only the engine is over the limit."""
    project = Project(tmp_path)
    limited = "from resource import *; setrlimit(RLIMIT_FSIZE, (60_000, 60_000)); import runpy; "
    limited += "runpy.run_module('orchestrator', run_name='__main__')"
    words = [sys.executable, "-B", "-c", limited, "build", "tiny.yaml"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "[disk-full]" in done.stdout) == (2, True), done.stdout + done.stderr
    assert not list(project.results.glob("*.engine"))


@pytest.mark.parametrize(("stage", "file"), [("prepare", "model"), ("validate", "model"), ("validate", "sample")])
def test_an_input_that_changes_during_a_run_is_noticed(tmp_path, stage, file):
    project = Project(tmp_path, target=EMULATED)
    edits = {
        "model": lambda: project.save_model(two_layers(seed=5)),
        "sample": lambda: project.save_sample("validation/2.npz", noise(4, 64, seed=5)),
    }

    def edit(text):
        if text == f"tiny: {stage}":
            edits[file]()

    project.edit(calibration=None)
    options = orchestrator.Options(artifacts=tmp_path / "artifacts")
    [report] = orchestrator.run(project.recipe, options=options, progress=edit)
    assert (report.exit_code, report.findings[0].code) == (2, "input-changed")
    assert project.run()["exit_code"] == 0


@needs_builder
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_seeded_part_of_the_chaos_run():
    sizes = ["--kills", "3", "--at-once", "2", "--files", "2", "--seed", "1"]
    done = subprocess.run([sys.executable, ROOT / "benchmarks/chaos.py", *sizes], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("no fault")) == (0, 3), done.stderr
