"""A classic builder that stays for the next build."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator.core.errors import EngineError
from orchestrator.engine import process
from tests.engine.support import Bench, linear, model, noise, recorded, stand_in


def builders(folder):
    return [call["pid"] for call in recorded(folder) if call["what"] == "create_network"]


@pytest.fixture
def bench(monkeypatch, tmp_path):
    yield stand_in(monkeypatch, tmp_path, "8.5", gib=16)
    process._idle.dismiss()


def test_one_process_builds_in_turn_each_with_its_own_log_and_a_dead_one_is_replaced(bench, tmp_path):
    with ThreadPoolExecutor(1) as pool:  # Its thread ends, as an agent's does after each job.
        pool.submit(bench.build, model("(float[2] x) => (float[2] first) { first = Neg(x) }")).result()
    first_log = (tmp_path / "build.log").read_text()
    subject, expected = linear()
    other = Bench(tmp_path / "other", "tensorrt", typing="weak")
    other.build(subject)
    assert len(set(builders(tmp_path))) == 1
    assert (tmp_path / "build.log").read_text() == first_log
    log = (other.folder / "build.log").read_text()
    assert ("node_product" in log, "node_first" in log) == (True, False)
    assert other.run([{"x": (x := noise(32, 64))}])[1][0]["y"] == pytest.approx(expected(x), abs=1e-5)

    os.kill(builders(tmp_path)[-1], signal.SIGKILL)
    assert bench.build(subject).engine_bytes
    with pytest.raises(EngineError, match="no plugin"):
        bench.build(model("(float[2] x) => (float[2] y) { y = custom.Mystery(x) }"))
    assert [len(builders(tmp_path)), len(set(builders(tmp_path)))] == [4, 2]


def test_asking_the_parser_costs_no_builder(bench, tmp_path):
    for parse_only in (True, False, True, False):
        assert bool(bench.build(linear()[0], parse_only=parse_only).engine_bytes) != parse_only
    assert [len(builders(tmp_path)), len(set(builders(tmp_path)))] == [4, 1]


def test_a_builder_that_gets_no_work_ends(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_IDLE_SECONDS", 0.01)
    bench.build(linear()[0])
    deadline, alive = time.monotonic() + 20, Path(f"/proc/{builders(tmp_path)[0]}")
    while alive.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not alive.exists()
