"""The tool as users get it. To be quick, each environment borrows this one's dependencies."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest

from tests.e2e.project import ROOT, Project, finding, outcome, ran

pytestmark = pytest.mark.skipif(os.name != "posix", reason="dependencies are borrowed through symbolic links")
# With the build backend at hand, building needs no network.
BUILD_FLAGS = ["--no-deps", *(["--no-build-isolation"] if find_spec("hatchling") else [])]


def call(*words, cwd=None):
    env = {key: value for key, value in os.environ.items() if not key.startswith(("TRT_RECIPE_", "PYTHONPATH", "GIT_"))}
    env["CUDA_VISIBLE_DEVICES"] = ""
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, source, without=()):
    """Returns the environment's folder of programs."""
    venv.create(folder, symlinks=True)
    borrowed = folder / "borrowed"
    borrowed.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("orchestrator", "trt_recipe", *without)):
            (borrowed / package.name).symlink_to(package)
    [site] = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(str(borrowed))
    python = folder / "bin" / "python"
    call(python, "-m", "pip", "install", "--no-compile", "--no-cache-dir", *BUILD_FLAGS, source)
    assert call(python, "-c", "import orchestrator; print(orchestrator.__file__)", cwd=folder).startswith(str(site))
    return folder / "bin"


def run(programs, project):
    report = json.loads(call(programs / "trt-recipe", "run", "tiny.yaml", "--json", cwd=project.folder))
    assert outcome(report) == ("unverified", "emulation", 0)
    assert "UNVERIFIED" in (project.results / "report.html").read_text(encoding="utf-8")
    return report


@pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="TensorRT-RTX is not installed")
def test_from_a_wheel_it_builds_an_engine(tmp_path):
    isolation = ["--no-isolation"] if find_spec("hatchling") else []
    call(sys.executable, "-m", "build", "--wheel", *isolation, "--outdir", tmp_path, ROOT)
    programs = install(tmp_path / "env", *tmp_path.glob("*.whl"))
    project = Project(tmp_path / "project", target={"gpu": "rtx-4090"})
    report = run(programs, project)
    assert "build" in ran(report)
    assert (project.results / "model.engine").stat().st_size == report["engine_bytes"]


def test_from_a_git_url_and_without_tensorrt_it_writes_the_typed_graph(tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "orchestrator", repository / "orchestrator", ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, repository)
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for words in (["init"], ["add", "."], ["commit", "--message", "Add the sources"]):
        call(*git, *words, cwd=repository)
    programs = install(tmp_path / "env", f"git+{repository.as_uri()}", without=["tensorrt"])
    project = Project(tmp_path / "project")
    report = run(programs, project)
    assert "no TensorRT is installed" in finding(report, "build-skipped")["message"]
    assert {"name": "build", "status": "skipped", "seconds": 0} in report["stages"]
    assert report["artifacts"]["engine"] is None
    typed = onnx.load(project.results / "model.onnx")
    assert {weight.data_type for weight in typed.graph.initializer} == {onnx.TensorProto.FLOAT16}
