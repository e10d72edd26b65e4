"""Runs the commands of examples/ci, all but those that install, on a tiny project."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from xml.etree import ElementTree

import pytest
import yaml

from tests.e2e.project import ROOT, Project, stand_in_gpu

EXAMPLES = ROOT / "examples" / "ci"
GPU = stand_in_gpu()
pytestmark = pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")


def read(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A repository whose lock file is fresh. Without a GPU, nothing builds for its target."""
    root = tmp_path_factory.mktemp("ci") / "repository"
    acceptance = {"outputs": {"y": {"max_abs": 0.02}}}
    project = Project(root / "recipes", target={"gpu": "sm_90"}, precision={"auto": True}, acceptance=acceptance)
    assert project.run(goal="validate")["exit_code"] in (0, 4)
    shutil.move(project.folder / "artifacts" / ".cache", root.parent / "cache")
    shutil.rmtree(project.folder / "artifacts")
    return root


@pytest.fixture
def checkout(template, tmp_path):
    return shutil.copytree(template, tmp_path / "checkout")


@pytest.fixture
def shell(template, checkout):
    """Runs a script as a CI runner does. The tests share one cache, as if each job had restored it."""

    def run(script, machine="cpu"):
        variables = {key: value for key, value in os.environ.items() if not key.startswith(("TRT_RECIPE_", "MAKE"))}
        variables |= {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "TRT_RECIPE_CACHE": str(template.parent / "cache"),
            "GITHUB_STEP_SUMMARY": str(checkout / "summary.md"),
            "CUDA_VISIBLE_DEVICES": "",
        }
        variables |= GPU | {"STANDIN_CAPABILITY": "9.0"} if machine == "gpu" else {}
        return subprocess.run(
            ["bash", "-ec", script], cwd=checkout, env=variables, capture_output=True, encoding="utf-8", check=False
        )

    return run


def github_scripts(job):
    steps = read(EXAMPLES / "github-actions.yml")["jobs"][job]["steps"]
    return [step["run"] for step in steps if "run" in step and step["name"] != "Install"]


def gitlab_scripts(job):
    jobs = read(EXAMPLES / "gitlab-ci.yml")
    return jobs[job]["script"] + jobs[jobs[job]["extends"]]["after_script"]


def spoil_the_lock(checkout):
    recipe = checkout / "recipes" / "tiny.yaml"
    recipe.write_text(recipe.read_text().replace("0.02", "0.03"))


def test_the_workflow_passes_actionlint():
    if shutil.which("actionlint") is None and not os.environ.get("CI"):
        pytest.skip("no actionlint on PATH")
    done = subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("scripts", [github_scripts, gitlab_scripts])
@pytest.mark.parametrize(("job", "verdict"), [("cpu", "UNVERIFIED"), ("gpu", "PASS")])
def test_a_job_leaves_one_summary_and_its_test_cases(checkout, shell, scripts, job, verdict):
    done = shell("\n".join(scripts(job)), job)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(?m)^## \S+ (\w+): tiny$", (checkout / "summary.md").read_text("utf-8")) == [verdict]
    suite = ElementTree.parse(checkout / "artifacts" / "tiny" / "junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("1", "0")


@pytest.mark.skipif(shutil.which("make") is None, reason="no make on PATH")
def test_the_make_rules(checkout, shell):
    shutil.copy(EXAMPLES / "Makefile", checkout)
    assert shell("make check emulate").returncode == 0
    spoil_the_lock(checkout)
    assert "Error 2" in shell("make check").stderr
    assert "Error 4" in shell("make lock").stderr
    assert "Error 4" in shell("make engines").stderr
    done = shell("make engines", "gpu")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (checkout / "artifacts" / "tiny" / "model.engine").exists()


def test_the_hook_refuses_a_stale_lock(checkout, shell):
    [hook] = read(ROOT / ".pre-commit-hooks.yaml")
    [[chosen]] = (repo["hooks"] for repo in read(EXAMPLES / "pre-commit-config.yaml")["repos"])
    assert chosen["id"] == hook["id"] and hook["pass_filenames"] is False
    assert shell(f"{hook['entry']} {shlex.join(hook['args'])}").returncode == 0
    spoil_the_lock(checkout)
    done = shell(f"{hook['entry']} {shlex.join(chosen['args'])}")
    assert done.returncode == 2 and "stale-lock" in done.stdout
