"""A user's folder with a model, samples and a recipe, and the real command to run in it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import yaml

import orchestrator
from tests.e2e.forks import run_forked
from tests.engine.support import STAND_IN, model, noise

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "orchestrator"]


def two_layers(batch="4", seed=1):
    """FP16 is good to about 1e-3 here. The nodes are node_hidden, node_active and node_y."""
    text = f"""(float[{batch},64] x) => (float[{batch},64] y) {{
        hidden = MatMul(x, first)  active = Relu(hidden)  y = MatMul(active, second) }}"""
    return model(text, first=noise(64, 64, seed=seed), second=noise(64, 64, seed=2))


def softplus():
    """`node_big` overflows FP16, and the two MatMuls do not need to change."""
    text = """(float[4,64] x) => (float[4,64] y) {
        hidden = MatMul(x, first)  big = Exp(hidden)  more = Add(big, one)  soft = Log(more)
        y = MatMul(soft, second) }"""
    return model(text, first=noise(64, 64, seed=1) * 16, second=noise(64, 64, seed=2) / 8, one=np.float32(1))


def stand_in_gpu(version="rtx-1.4", **settings):
    """The environment of a machine with a GPU. Its engines are computed by ONNX Runtime."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")
    variables = {f"STANDIN_{name.upper()}": str(value) for name, value in {"bus": worker, **settings}.items()}
    path = os.pathsep.join(filter(None, [str(STAND_IN), os.environ.get("PYTHONPATH")]))
    # What a machine offers is remembered by its CUDA variables, among other things.
    machine = str([version, *(settings.get(name) for name in ("capability", "refuses"))])
    return {"PYTHONPATH": path, "STANDIN_VERSION": version, "CUDA_STAND_IN": machine, **variables}


class Project:
    def __init__(self, folder, onnx_model=None, shape=(4, 64), **sections):
        self.folder = folder
        self.recipe, self.lock = folder / "tiny.yaml", folder / "tiny.lock.yaml"
        self.results = folder / "artifacts" / "tiny"
        folder.mkdir(parents=True, exist_ok=True)
        self.save_model(onnx_model or two_layers())
        for number, role in enumerate(("calibration", "calibration", "validation", "validation")):
            self.save_sample(f"{role}/{number}.npz", noise(*shape, seed=10 + number))
        self.sections = {
            "version": 1,
            "model": {"path": "model.onnx"},
            "calibration": {"samples": "calibration/*.npz"},
            "validation": {"samples": "validation/*.npz"},
            "acceptance": {"evidence": "best-available", "outputs": {"y": {"max_abs": 0.02}}},
        }
        self.edit(**sections)

    def save_model(self, onnx_model):
        onnx.save(onnx_model, self.folder / "model.onnx")

    def save_sample(self, name, array):
        (self.folder / name).parent.mkdir(exist_ok=True)
        np.savez(self.folder / name, x=array)

    def edit(self, **sections):
        """Replace whole sections of the recipe. None removes one."""
        self.sections = {key: value for key, value in (self.sections | sections).items() if value is not None}
        self.recipe.write_text(yaml.safe_dump(self.sections, sort_keys=False), encoding="utf-8")

    def command(self, *words, env=None, fresh=False):
        """`fresh` starts a new interpreter, for a test of what happens at its start."""
        variables = {key: value for key, value in os.environ.items() if not key.startswith("TRT_RECIPE_")} | (env or {})
        words = list(map(str, words))
        if not fresh:
            return run_forked(words, self.folder, variables)
        options = {"capture_output": True, "encoding": "utf-8"}
        return subprocess.run([*COMMAND, *words], cwd=self.folder, env=variables, check=False, **options)

    def report(self, *flags, command="run", env=None):
        """Run the real command, and return what it prints under --json."""
        done = self.command(command, self.recipe.name, "--json", *flags, env=env)
        assert "Traceback" not in done.stderr, done.stderr
        report = json.loads(done.stdout)
        assert isinstance(report, list) or done.returncode == report["exit_code"]
        return report

    def run(self, *settings, **options):
        """The same in this process, which is quicker."""
        options = orchestrator.Options(artifacts=self.folder / "artifacts", settings=settings, **options)
        reports = [json.loads(each.model_dump_json()) for each in orchestrator.run(self.recipe, options=options)]
        return reports[0] if len(reports) == 1 else reports


def ran(report):
    return {stage["name"] for stage in report["stages"] if stage["status"] == "ran"}


def finding(report, code):
    """The first finding with that code, or None."""
    return next((each for each in report["findings"] if each["code"] == code), None)


def outcome(report):
    return report["verdict"], report["evidence"], report["exit_code"]
