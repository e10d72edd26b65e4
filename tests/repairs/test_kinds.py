"""Every kind of repair against ONNX Runtime, and through real builds. TRT_RECIPE_EXHAUSTIVE=1 draws many more."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from orchestrator.graph import onnx_api
from orchestrator.graph.files import save_model
from orchestrator.graph.repairs.driver import Repairer, repair_typed
from orchestrator.graph.support.release import Release
from tests.graph.support import prepared, run
from tests.repairs.cases import MAKERS, Draw

EXHAUSTIVE = os.environ.get("TRT_RECIPE_EXHAUSTIVE")
RTX, XAVIER = Release(True, 1, 7), Release(False, 8, 5)


def repaired(case, release):
    repairer = Repairer(prepared(case.model()).model, release)
    repairer.repair()
    assert [finding.message for finding in repairer.findings()] == []
    repair_typed(repairer.model, release.title)
    return repairer.model


@pytest.mark.parametrize("kind", MAKERS)
def test_the_repaired_model_gives_the_same_results(kind):
    for seed in range(48 if EXHAUSTIVE else 6):
        case = MAKERS[kind](Draw(seed))
        expected = run(case.model(), case.feed)
        model = repaired(case, XAVIER if seed < 6 or seed // 6 % 2 else RTX)
        onnx_api.check(model)
        feed = {value.name: case.feed[value.name].astype(value.dtype.numpy()) for value in model.graph.inputs}
        for got, wanted in zip(run(ir.serde.serialize_model(model), feed), expected, strict=True):
            assert got.shape == wanted.shape, (seed, case.body)
            np.testing.assert_allclose(got, wanted, 1e-4, case.tolerance, err_msg=f"seed {seed}: {case.body}")


def test_tensorrt_builds_the_repaired_models(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    jobs = {}
    for number, (kind, make) in enumerate(MAKERS.items()):
        for seed in range(6) if EXHAUSTIVE else [number % 6]:
            case = make(Draw(seed))
            path = save_model(repaired(case, RTX), tmp_path / f"{kind}-{seed}")
            jobs[str(path)] = {name: case.feed[name].shape for name in case.dynamic}
    command = [sys.executable, str(Path(__file__).with_name("builds.py"))]
    done = subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == [f"{len(jobs)} tried"]
