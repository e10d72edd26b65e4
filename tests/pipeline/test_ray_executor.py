import os
import random
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.host import Device
from orchestrator.core.record import silent
from orchestrator.pipeline.cache.store import Cache
from orchestrator.pipeline.executors.local import LocalExecutor
from orchestrator.pipeline.executors.select import open_executor
from orchestrator.pipeline.executors.worker import CHUNK_BYTES
from tests.pipeline.works import EXPECTED, contents, python, task, wait_until, weights
from tests.ray_cluster import ray_cluster

OPEN = """
from orchestrator.core.errors import InputError
from orchestrator.pipeline.executors.select import open_executor
try:
    open_executor("ray", None)
except InputError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as started:
        yield started


@pytest.fixture(scope="module")
def executor(cluster):
    return open_executor("ray", cluster.folder)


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
    monkeypatch.setattr("orchestrator.pipeline.executors.ray.code_digest", lambda *_: "an older version")
    with pytest.raises(InputError, match="another version of trt-recipe"):
        cache.run(task("echo", host=host), executor, silent)


def test_a_task_that_kills_every_worker_is_given_up(executor, host, cache):
    with pytest.raises(EngineError, match="lost its worker") as caught:
        cache.run(task("die", host=host), executor, silent)
    assert caught.value.code == "worker-lost"


@pytest.mark.parametrize("victim", ["process", "node"])
def test_a_lost_job_is_done_by_another_node(cluster, executor, host, cache, tmp_path, capfd, victim):
    log, gate, lines = tmp_path / "log", tmp_path / "gate", []
    hints = {"log": str(log), "gate": str(gate)}
    job = task(files={"model": cache.input(weights(tmp_path))}, hints=hints, host=host)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cache.run, job, executor, lines.append)
        try:
            wait_until(lambda: "halfway" in lines or running.done())
            first = psutil.Process(int(log.read_text()))
            assert first in cluster.processes(1)
            cluster.kill_node(1) if victim == "node" else first.send_signal(signal.SIGKILL)
            wait_until(lambda: lines.count("halfway") == 2 or running.done())
            assert psutil.Process(int(log.read_text().split()[1])) in cluster.processes(0)
        finally:
            gate.touch()
        assert contents(running.result().folder) == EXPECTED
    assert capfd.readouterr().out == ""


def test_a_closed_port_is_a_clear_error(cluster, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("RAY_ADDRESS", address)
        assert python(OPEN).communicate()[0].startswith(f"Cannot join the Ray cluster at {address}")


def test_a_missing_extra_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"trt-recipe\[ray\]"):
        open_executor("ray", tmp_path)
