"""All that needs the cluster is here, so that it starts once. The last test kills a node."""

import os
import random
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.host import Device
from orchestrator.core.record import silent
from orchestrator.pipeline.cache.store import Cache
from orchestrator.pipeline.executors.local import LocalExecutor
from orchestrator.pipeline.executors.ray.worker import CHUNK_BYTES
from orchestrator.pipeline.executors.select import open_executor
from tests.e2e.project import Project, finding, outcome, ran
from tests.pipeline.works import EXPECTED, contents, task, wait_until, weights
from tests.ray_cluster import ray_cluster

MATRIX = {
    "targets": ["rtx-4090", "a100"],
    "variants": {"loose": {}, "strict": {"acceptance": {"outputs": {"y": {"max_abs": 1e-5}}}}},
}


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as started:
        yield started


@pytest.fixture(scope="module")
def executor(cluster):
    return open_executor("ray", cluster.folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    if find_spec("tensorrt_rtx") is None:
        pytest.skip("TensorRT-RTX is not installed")
    return Project(tmp_path_factory.mktemp("project"), matrix=MATRIX)


@pytest.fixture(scope="module")
def local(project):
    rows = project.run(goal="validate")
    assert [row["exit_code"] for row in rows] == [0, 1, 0, 1]
    return results(rows)


def results(rows):
    return {row["row"]: (outcome(row), row["checks"], row["engine_bytes"] > 0) for row in rows}


def builders(cluster, index):
    found = []
    with suppress(psutil.NoSuchProcess):
        found = [process for process in cluster.processes(index) if process.cmdline()[-1:] == ["build"]]
    return found


@pytest.fixture
def host(executor):
    return executor.hosts()[0]


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def test_equal_nodes_are_one_kind_of_host(executor, cache):
    assert executor.hosts() == LocalExecutor(cache.memo_dir).hosts()


def test_every_socket_of_the_cluster_is_on_loopback(cluster, host):
    sockets = [found for index in (0, 1) for process in cluster.processes(index) for found in process.net_connections()]
    addresses = {end.ip for found in sockets for end in (found.laddr, found.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_files_and_progress_travel_and_nothing_is_printed(cluster, executor, host, cache, tmp_path, capfd):
    model = weights(tmp_path, random.Random(0).randbytes(2 * CHUNK_BYTES + 1))
    samples, empty = tmp_path / "samples", tmp_path / "empty"
    (samples / "a" / "hollow").mkdir(parents=True)
    (samples / "a" / "exact").write_bytes(bytes(CHUNK_BYTES))
    (samples / "zero").touch()
    empty.mkdir()
    files = {path.name: cache.input(path) for path in (model, samples, empty)}
    lines = []
    entry = cache.run(task("echo", files=files, host=host), executor, lines.append)
    assert {name: entry.input(name).digest for name in files} == {name: file.digest for name, file in files.items()}
    remote = [Path(line.removeprefix("copying ")) for line in lines if line.startswith("copying ")]
    assert [path.name for path in remote] == list(files)
    assert all(path.is_relative_to(cluster.home(1)) and not path.exists() for path in remote)
    assert capfd.readouterr().out == ""


def test_a_task_without_a_host_stays_in_this_process(executor, cache, tmp_path):
    log = tmp_path / "log"
    cache.run(task(files={"model": cache.input(weights(tmp_path))}, hints={"log": str(log)}), executor, silent)
    assert int(log.read_text()) == os.getpid()


def test_an_error_comes_back_whole(executor, host, cache):
    with pytest.raises(EngineError) as caught:
        cache.run(task("fail", host=host), executor, silent)
    error = caught.value
    assert (type(error), str(error)) == (EngineError, "The builder crashed.\nTry FP32.")
    assert (error.code, error.nodes, error.log) == ("builder-segfault", ["/a/MatMul"], "last words")


def test_a_host_that_no_node_is_fails_at_once(executor, host, cache):
    other = host.model_copy(update={"device": Device(name="Orin", capability="8.7", driver="540")})
    with pytest.raises(InputError, match=r"No live node .* Orin"):
        cache.run(task("echo", host=other), executor, silent)


def test_a_node_with_other_code_is_refused(executor, host, cache, monkeypatch):
    monkeypatch.setattr("orchestrator.pipeline.executors.ray.transfer.code_digest", lambda *_: "an older version")
    with pytest.raises(InputError, match="another version of trt-recipe"):
        cache.run(task("echo", host=host), executor, silent)


def test_a_task_that_kills_every_worker_is_given_up(executor, host, cache):
    with pytest.raises(EngineError, match="lost its worker") as caught:
        cache.run(task("die", host=host), executor, silent)
    assert caught.value.code == "worker-lost"


def test_the_job_of_a_killed_process_is_done_by_another_node(cluster, executor, host, cache, tmp_path, capfd):
    log, gate, lines = tmp_path / "log", tmp_path / "gate", []
    hints = {"log": str(log), "gate": str(gate)}
    job = task(files={"model": cache.input(weights(tmp_path))}, hints=hints, host=host)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cache.run, job, executor, lines.append)
        try:
            wait_until(lambda: "halfway" in lines or running.done())
            first = psutil.Process(int(log.read_text()))
            assert first in cluster.processes(1)
            first.send_signal(signal.SIGKILL)
            wait_until(lambda: lines.count("halfway") == 2 or running.done())
            assert psutil.Process(int(log.read_text().split()[1])) in cluster.processes(0)
        finally:
            gate.touch()
        assert contents(running.result().folder) == EXPECTED
    assert capfd.readouterr().out == ""


def test_progress_can_end_a_silent_job(executor, host, cache, tmp_path):
    def interrupt(text):
        if text.startswith("working on") and text.endswith("halfway"):
            raise KeyboardInterrupt

    hints = {"log": str(tmp_path / "log"), "gate": str(tmp_path / "never")}
    with pytest.raises(KeyboardInterrupt):
        cache.run(task(files={"model": cache.input(weights(tmp_path))}, hints=hints, host=host), executor, interrupt)
    wait_until(lambda: not psutil.pid_exists(int((tmp_path / "log").read_text())))


def test_a_closed_port_is_a_clear_error_for_each_row(cluster, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        rows = Project(tmp_path, matrix=MATRIX).report("--executor", "ray", "-j", 2, env={"RAY_ADDRESS": address})
    assert [outcome(row) for row in rows] == [("error", "none", 2)] * 4
    assert all(address in finding(row, "cluster-unreachable")["message"] for row in rows)


def test_a_missing_extra_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"trt-recipe\[ray\]"):
        open_executor("ray", tmp_path)


def test_the_verdicts_are_the_local_ones_and_a_target_without_a_worker_is_an_error(cluster, local, tmp_path):
    project = Project(tmp_path, matrix=MATRIX | {"targets": ["orin", *MATRIX["targets"]]})
    rows = project.report("--executor", "ray", "--jobs", 4, command="validate")
    assert results(rows[2:]) == local
    assert sum("build" in ran(row) for row in rows) == 2
    for row in rows[:2]:
        assert outcome(row) == ("error", "none", 2)
        assert "orin" in finding(row, "no-worker")["message"]


def test_the_verdicts_are_the_local_ones_when_a_node_dies_during_a_build(cluster, project, local):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(project.report, "--executor", "ray", "--force", command="validate")
        wait_until(lambda: running.done() or builders(cluster, 1))
        assert not running.done()
        cluster.kill_node(1)
        wait_until(lambda: running.done() or builders(cluster, 0))
        assert not running.done()
    assert results(running.result()) == local
