"""A large machine runs several samples at once, and gives the results of a small one."""

import numpy as np
import pytest

from orchestrator.engine import machine
from tests.e2e.project import Project
from tests.e2e.test_feedback import by_step, counter
from tests.e2e.test_sums import ORIN, SHAPE, deep, gate, summed
from tests.engine.support import model, noise


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2**40)
    return lambda count: monkeypatch.setattr(machine, "cores", lambda: count)


@pytest.mark.parametrize("more", [0, 7])
def test_the_search_and_the_report_are_the_same(tmp_path, cores, more):
    results = []
    for count in (2, 16):
        cores(count)
        project = Project(
            tmp_path / str(count), deep(), SHAPE, target=ORIN, acceptance=gate(0.001), precision={"auto": True}
        )
        for number in range(more):
            for role in ("calibration", "validation"):
                project.save_sample(f"{role}/more{number}.npz", noise(*SHAPE, seed=len(role) * 100 + number))
        report = project.run()
        assert summed(report) == ["node_long"] and "cached" not in [each["status"] for each in report["stages"]]
        fields = ("output_details", "predicted", "ranges", "candidates", "checks")
        results.append([project.lock.read_text(), *(report[field] for field in fields)])
    assert results[0] == results[1]


def test_steps_still_follow_one_another(tmp_path, cores):
    cores(16)
    assert by_step(counter(tmp_path).run())[:2] == [0.25, 0.5]


def test_the_sample_that_cannot_run_is_named(tmp_path, cores):
    cores(16)
    text = "(float[2] x) => (float[2] y) { at = Cast<to=7>(x)  y = Gather(table, at) }"
    project = Project(tmp_path, model(text, table=noise(8)), (2,))
    for number, value in enumerate((1, 2, 3, 4, 99, 5)):
        project.save_sample(f"validation/{number}.npz", np.full(2, value, np.float32))
    report = project.run()
    assert report["exit_code"] == 2
    assert any("4.npz)" in each["message"] for each in report["findings"])
