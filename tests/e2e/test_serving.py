"""`orchestrator.Engine`, in a program of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import orchestrator
from orchestrator.engine.host import probe_host
from orchestrator.serving import dlpack
from tests.e2e.project import Project, outcome, stand_in_gpu
from tests.engine.support import model, noise

TEXT = """(float[n,64] x, float[64] bias) => (float[n,64] y, float[n,64] copy) {
    moved = Add(x, bias)  y = Relu(moved)  negative = Neg(x)  copy = Neg(negative) }"""


def prove(folder, env):
    ranges = [{"x": {"min": [low, 64], "opt": [high, 64], "max": [high, 64]}} for low, high in ((0, 4), (5, 16))]
    sections = {
        "model": {"path": "model.onnx", "shapes": ranges},
        "precision": {"mode": "fp32"},
        "acceptance": {"outputs": {"y": {"max_abs": 1e-5}}},
    }
    project = Project(folder, model(TEXT), calibration=None, **sections)
    shutil.rmtree(folder / "validation")
    (folder / "validation").mkdir()
    for number, rows in enumerate((4, 16, 1)):
        np.savez(folder / f"validation/{number}.npz", x=noise(rows, 64, seed=rows), bias=noise(64))
    report = project.report(command="validate", env=env)
    assert outcome(report) == ("pass", "engine", 0), report["findings"]
    return project


def run_program(project, env):
    runs = [log.with_name("outputs") for log in project.folder.glob("artifacts/.cache/**/run.log")]
    [seen] = [folder for folder in runs if len(list(folder.iterdir())) == 3]  # The other ran the profiles' ends.
    command = [
        sys.executable,
        Path(__file__).with_name("program.py"),
        project.folder,
        project.folder / "validation",
        seen,
    ]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return prove(tmp_path_factory.mktemp("project"), stand_in_gpu("10.3"))


def test_a_program_gets_the_outputs_that_validation_saw(project):
    run_program(project, stand_in_gpu("10.3"))


@pytest.mark.gpu
def test_so_it_does_on_a_real_gpu(tmp_path):
    host = probe_host(None)
    if not (host.device and any(not runtime.refusal for runtime in host.runtimes)):
        pytest.skip("no engine can run here")
    run_program(prove(tmp_path, {}), {})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hashes": {"engine": "0" * 64}}, "SHA-256"),
        ({"verdict": "fail"}, "was not accepted"),
        ({"verdict": "unverified"}, "accept_unverified=True"),
        ({"name": None}, "is damaged"),
    ],
)
def test_only_an_accepted_engine_is_loaded(project, tmp_path, change, words):
    (report := tmp_path / "report.json").write_text(
        json.dumps(json.loads((project.results / "report.json").read_text()) | change)
    )
    with pytest.raises(orchestrator.TrtRecipeError, match=words):
        orchestrator.Engine(project.results, report=report)


def test_it_imports_neither_onnx_nor_onnx_runtime():
    code = "import sys; from orchestrator import Engine; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2]).split()
    assert not [name for name in loaded if name.startswith("onnx")]


def test_capsules_are_read_as_numpy_writes_them():
    array = np.zeros((3, 8), np.float16)[:, 1::2]
    tensor = dlpack.tensor_in(capsule := array.__dlpack__())
    assert (tensor.data + tensor.byte_offset, tensor.dtype) == (array.ctypes.data, "float16")
    assert (tensor.shape[:2], tensor.strides[:2], tensor.device_type) == ([3, 4], [8, 2], 1)
    del capsule
