"""All that needs the cluster is here, so that it starts once. The last test kills a node."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

import psutil
import pytest

from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.host import Device
from orchestrator.core.record import silent
from orchestrator.engine.client import build_engine
from orchestrator.engine.device.frames import CHUNK_BYTES
from orchestrator.execution.cache.store import Cache
from orchestrator.execution.executors.local import LocalExecutor
from orchestrator.execution.executors.select import open_executor
from tests.e2e.project import Project, finding, outcome, ran
from tests.engine.support import Bench, model, noise
from tests.execution.works import task, wait_until, weights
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
    for process in cluster.processes(index):
        with suppress(psutil.NoSuchProcess):  # One that ends meanwhile must not hide the others.
            found += [process] if process.cmdline()[-1:] == ["build"] else []
    return found


@pytest.fixture
def host(executor):
    return executor.hosts()[0]


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def job(project, tmp_path):
    wide = model("(float[1,1500] x) => (float[1,1500] y) { y = MatMul(x, w) }", w=noise(1500, 1500))
    (tmp_path / "out").mkdir()
    return Bench(tmp_path / "in", capability="8.9").job(wide).model_copy(update={"folder": tmp_path / "out"})


@pytest.fixture
def build(executor, host, job):
    return lambda progress=silent: build_engine(job, progress, executor.launcher(host))


def test_equal_nodes_are_one_kind_of_host(executor, cache):
    assert executor.hosts() == LocalExecutor(cache.memo_dir).hosts()


def test_every_socket_of_the_cluster_is_on_loopback(cluster, host):
    sockets = [found for index in (0, 1) for process in cluster.processes(index) for found in process.net_connections()]
    addresses = {end.ip for found in sockets for end in (found.laddr, found.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_files_and_progress_travel_once_and_nothing_is_printed(cluster, build, job, capfd):
    first, second = [], []
    assert build(first.append).engine_bytes == (job.folder / "model.engine").stat().st_size > 2 * CHUNK_BYTES
    (job.folder / "model.engine").unlink()
    build(second.append)
    assert [sum(line.startswith("sending files") for line in lines) for lines in (first, second)] == [3, 0]
    assert "building the engine" in first and not list(cluster.home(1).glob(".cache/trt-recipe/device/jobs/*"))
    assert capfd.readouterr().out == ""


def test_a_task_without_a_host_stays_in_this_process(executor, cache, tmp_path):
    log = tmp_path / "log"
    cache.run(task(files={"model": cache.input(weights(tmp_path))}, hints={"log": str(log)}), executor, silent)
    assert int(log.read_text()) == os.getpid()


def test_an_error_comes_back_whole(build, job):
    job.onnx.write_bytes(b"")
    with pytest.raises(EngineError, match="parsing the model") as caught:
        build()
    assert caught.value.code == "parse-error" and "== parsing the model" in caught.value.log


def test_a_host_that_no_node_is_fails_at_once(executor, host, job):
    other = host.model_copy(update={"device": Device(name="Orin", capability="8.7", driver="540")})
    with pytest.raises(InputError, match=r"No live node .* Orin"):
        build_engine(job, silent, executor.launcher(other))


def test_a_node_with_other_code_is_refused(build, monkeypatch):
    monkeypatch.setattr("orchestrator.execution.executors.ray.node.code_digest", lambda *_: "an older version")
    with pytest.raises(InputError, match="another version of trt-recipe"):
        build()


def kill_workers(cluster, nodes, killed, _text):
    for index in nodes:
        for builder in builders(cluster, index):
            with suppress(psutil.NoSuchProcess):
                builder.suspend()
                builder.parent().kill()
                killed.append(index)


def test_a_job_that_loses_every_worker_is_given_up(cluster, build):
    with pytest.raises(EngineError, match="lost its worker") as caught:
        build(partial(kill_workers, cluster, (0, 1), []))
    assert caught.value.code == "worker-lost"


def test_the_job_of_a_killed_process_is_done_by_another_node(cluster, build, capfd):
    killed = []
    assert build(partial(kill_workers, cluster, (1,), killed)).engine_bytes
    assert set(killed) == {1} and capfd.readouterr().out == ""


def test_progress_can_end_a_silent_job(cluster, build):
    frozen = []

    def interrupt(text):
        if frozen:
            raise KeyboardInterrupt
        for builder in builders(cluster, 1):
            builder.suspend()
            frozen.append(builder)

    with pytest.raises(KeyboardInterrupt):
        build(interrupt)
    wait_until(lambda: not frozen[0].is_running())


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
