"""`--executor command:`, to a stand-in GPU that only the far side has. SSH and Ray share all but the connection."""

import json
import shlex
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.record import silent
from orchestrator.engine.client import build_engine
from orchestrator.execution.executors import connection, remote, transport
from orchestrator.execution.executors.select import open_executor, route_of
from tests.e2e.project import Project, finding, outcome, softplus, stand_in_gpu
from tests.engine.support import Bench, linear, model, recorded
from tests.execution.works import wait_until

BUILDING = "building the engine"


def far_side(folder, version="10.3", **settings):
    variables = stand_in_gpu(version, record=folder / "calls.jsonl", **settings)
    variables |= {"XDG_CACHE_HOME": folder / "far side", "PATH": Path(sys.executable).parent}
    return "command:" + shlex.join(["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())])


def kept(folder):
    return list((folder / "far side/trt-recipe/device/files").iterdir())


def agents():
    return [process for process in psutil.Process().children() if process.cmdline()[-1:] == ["-i"]]


@pytest.fixture
def sent(monkeypatch):
    """The bytes of files that went to the device."""
    pieces, call = [], connection.Connection.call

    def counted(self, method, arguments, data, seconds):
        pieces.append(data)
        return call(self, method, arguments, data, seconds)

    monkeypatch.setattr(connection.Connection, "call", counted)
    return pieces


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "out", "tensorrt")


@pytest.fixture
def build(tmp_path, bench):
    def run(progress=silent, fault="", **settings):
        job = bench.job(linear()[0], **settings)
        with closing(open_executor(far_side(tmp_path, fault=fault), tmp_path / "memos")) as executor:
            return build_engine(job, progress, executor.launch)

    return run


def test_an_engine_is_proven_and_verified_there_and_never_sent_back(tmp_path, sent):
    project, where = Project(tmp_path, acceptance={"outputs": {"y": {"max_abs": 0.02}}}), far_side(tmp_path)
    report = project.run(executor=where)
    assert outcome(report) == ("pass", "engine", 0) and report["latency_ms"]["median"] == 50 and report["audit"]
    engine = project.results / "model.engine"
    assert engine.read_bytes()[:100] not in b"".join(sent) and agents() == []
    [timings] = (tmp_path / "artifacts/.cache/v1/memos").glob("timings-*")
    assert b"node_hidden" in timings.read_bytes()

    calls = len(recorded(tmp_path))
    assert outcome(project.run(executor=where)) == ("pass", "engine", 0) and len(recorded(tmp_path)) == calls
    assert project.command("verify", engine, "--executor", where).returncode == 0
    found = json.loads(project.command("doctor", "--json", "--executor", where).stdout)
    assert [each["name"] for each in found if each["status"] == "ok"][:4] == ["connection", "driver", "GPU", "CUDA"]


def test_a_search_runs_there_and_no_file_travels_twice(tmp_path, sent):
    precision = {"auto": True, "budget": {"max_builds": 2}}
    project = Project(tmp_path, softplus(), precision=precision, acceptance={"outputs": {"y": {"max_abs": 0.1}}})
    assert outcome(project.run(executor=far_side(tmp_path, "rtx-1.7"), jobs=2)) == ("pass", "engine", 0)
    assert "Stand-in" in project.lock.read_text()
    everything = b"".join(sent)
    assert {everything.count(path.read_bytes()) for path in kept(tmp_path) if path.stat().st_size > 1000} == {0, 1}


def test_the_recipes_timing_cache_is_a_file_here_that_travels_both_ways(build, tmp_path):
    (cache := tmp_path / "my; cache").write_bytes(b"timings earlier")
    assert build(timing_cache=cache).findings == []
    assert {b"earlier", b"node_product"} <= set(cache.read_bytes().split())
    cache.write_bytes(b"my notes")
    [warning] = build(timing_cache=cache).findings
    assert warning.message.startswith(f"{cache} is not a cache") and cache.read_bytes() == b"my notes"


def test_two_runs_that_build_there_at_once_both_add_to_the_timing_cache(tmp_path):
    def build(name):
        with closing(open_executor(far_side(tmp_path), tmp_path / "memos")) as executor:
            bench = Bench(tmp_path / name, "tensorrt", executor.launch)
            bench.build(model(f"(float[2] x) => (float[2] {name}) {{ {name} = Neg(x) }}"), timing_cache=cache)

    cache = tmp_path / "timings"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(build, "ab"))
    assert cache.read_bytes() == b"timings node_a node_b"


def test_the_device_stays_within_its_limit_and_mends_damaged_files(build, bench, tmp_path, monkeypatch):
    build()
    for path in kept(tmp_path):
        path.write_bytes(bytes(path.stat().st_size))
    monkeypatch.setenv("TRT_RECIPE_DEVICE_CACHE_SIZE", "20kB")
    assert build().engine_bytes == bench.engine.stat().st_size > 16_000
    assert 0 < sum(path.stat().st_size for path in kept(tmp_path)) <= 20_000


def test_a_crash_there_comes_back_with_its_log(build):
    with pytest.raises(EngineError, match=f"segmentation fault.* while {BUILDING}") as caught:
        build(fault=f"build:signal {signal.SIGSEGV:d}")
    assert f"== {BUILDING}" in caught.value.log


def freeze(frozen, whole, text):
    """Stops the builder for good, and with `whole` its agent too."""
    if text == BUILDING and not frozen:
        [agent] = agents()
        frozen += [*agent.children(), *[agent] * whole]
        for process in frozen:
            process.suspend()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("whole", [False, True])
def test_the_time_limit_holds_even_where_the_device_hangs(build, monkeypatch, whole):
    for module, name in ((transport, "_GRACE_SECONDS"), (transport, "_CLOSE_SECONDS"), (connection, "_EXIT_SECONDS")):
        monkeypatch.setattr(module, name, 0.5)
    frozen, started = [], time.monotonic()
    with pytest.raises(EngineError, match="timed out after 4 s"):
        build(partial(freeze, frozen, whole), "build:slow", timeout=4)
    assert time.monotonic() - started < connection.PATIENCE
    wait_until(lambda: all(map(gone, frozen)))


def test_a_connection_that_falls_silent_is_made_again(build, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 4)
    monkeypatch.setattr(connection, "_EXIT_SECONDS", 0.2)
    frozen = []
    assert build(partial(freeze, frozen, True), "build:slow").engine_bytes
    assert frozen and all(map(gone, frozen))


@pytest.mark.parametrize("damage", [False, True])
def test_an_interrupted_upload_goes_on_where_it_stopped(build, bench, tmp_path, sent, monkeypatch, damage):
    monkeypatch.setattr("orchestrator.engine.device.frames.CHUNK_BYTES", 1000)
    ended = []

    def interrupt(text):
        if sum(map(len, sent)) == 9000 and not ended:
            ended.extend(agents())
            ended[0].terminate()
            wait_until(lambda: gone(ended[0]))
            [part] = [path for path in kept(tmp_path) if path.suffix == ".part"]
            part.write_bytes(bytes(9000) if damage else part.read_bytes())

    assert build(interrupt).engine_bytes and ended
    size = (bench.folder / "model.onnx").stat().st_size
    assert sum(map(len, sent)) == size * (1 + damage) + 1000, "only the piece under way is sent again"


def test_a_device_that_dies_in_every_build_is_given_up(build):
    def kill(text):
        for agent in agents() if text == BUILDING else []:
            agent.kill()

    with pytest.raises(EngineError, match="lost 3 times") as caught:
        build(kill, "build:slow")
    assert caught.value.code == "worker-lost"


def test_ctrl_c_leaves_nothing_there(build, tmp_path):
    seen = []

    def interrupt(text):
        if text == BUILDING:
            freeze(seen, False, text)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(interrupt, "build:slow")
    assert all(map(gone, seen)) and agents() == [] and not list(tmp_path.glob("far side/*/device/jobs/*"))


@pytest.mark.parametrize("name", ["out/../../stray", "{}/stray", "out/a/../../../stray", "caches/7", "out\\..\\stray"])
def test_a_device_cannot_choose_where_its_files_go(bench, tmp_path, name):
    class Wayward:
        name = "jetson"

        def call(self, method, arguments, data, seconds):
            return {"outcome": {"timeout": 1}, "files": [[name.format(tmp_path), 1, ""]]}, b"x"

    job = bench.job(linear()[0])
    with pytest.raises(InputError, match="it offered a file named"):
        transport.Transfer(Wayward(), None, job, job.folder / "build.log", silent).finish(1)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["model.onnx"]


@pytest.mark.parametrize(
    ("prefix", "words"),
    [("no-such-program", "cannot be started"), ("true", "without reading"), ("sh -c 'echo No image >&2'", "No image")],
)
def test_a_command_that_leads_nowhere_is_a_clear_error(tmp_path, prefix, words):
    report = Project(tmp_path).run(executor=f"command:{prefix}")
    assert outcome(report) == ("error", "none", 2) and words in finding(report, "device-unreachable")["message"]


def test_a_library_that_the_device_lacks_is_named(tmp_path):
    last_words = "Could not load library libcudnn_ops_infer.so.8."  # As TensorRT 8.5 ends without it.
    report = Project(tmp_path, target=None).run(executor=far_side(tmp_path, "8.5", fault=f"context:abort {last_words}"))
    assert outcome(report) == ("error", "none", 2) and last_words in finding(report, "no-worker")["message"]


def test_a_command_that_never_answers_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.3)
    executor = open_executor("command:sh -c 'exec sleep 100'", tmp_path)
    assert isinstance(executor, remote.RemoteExecutor)
    with pytest.raises(InputError, match="no answer"):
        executor.hosts()
    assert not [process for process in psutil.Process().children() if process.name() == "sleep"]


def test_addresses_stay_text():
    assert route_of("ssh://me@Jetson-1:2222").command[:-1] == ["ssh", "-T", "-l", "me", "-p", "2222", "--", "Jetson-1"]
    assert route_of("ssh://[::1]").command[-2] == "::1"
    assert route_of("command:env 'A=b c' $HOME").command[:4] == ["env", "A=b c", "$HOME", "python3"]
    for name in (
        "ssh://-v",
        "ssh://a;b",
        "ssh://$(a)@b",
        "ssh://a:0",
        "ssh://a/b",
        "ssh://",
        "command:",
        "command:'",
        "x",
    ):
        with pytest.raises(InputError):
            route_of(name)


def test_a_recipe_cannot_choose_the_executor(tmp_path):
    report = Project(tmp_path, executor=f"command:touch {tmp_path / 'ran'}").run()
    assert outcome(report) == ("error", "none", 2) and not (tmp_path / "ran").exists()
