"""The real builder child, killed in every way."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Event

import psutil
import pytest

from orchestrator.core.errors import EngineError
from orchestrator.engine.client import build_engine, stop_children
from orchestrator.engine.process import Outcome
from orchestrator.engine.protocol import Failure
from orchestrator.engine.triage import explain
from tests.engine.support import Bench, linear, model, noise

real = pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="TensorRT-RTX is not installed")
BUILDING = "building the engine"


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, capability="8.9")


@pytest.fixture
def job(bench):
    """Takes many seconds to build, so that it is always caught in the act."""
    steps = " ".join(f"m{i} = MatMul(t{i}, w)  t{i + 1} = Softmax(m{i})" for i in range(300))
    return bench.job(model(f"(float[8,8] t0) => (float[8,8] t300) {{ {steps} }}", w=noise(8, 8)))


def builders(pid=None):
    return [child for child in psutil.Process(pid).children() if "orchestrator.engine.child" in str(child.cmdline())]


@real
@pytest.mark.parametrize(
    ("number", "code", "words"),
    [
        (signal.SIGSEGV, "segfault", r"segmentation fault \(SIGSEGV\)"),
        (signal.SIGABRT, "abort", r"aborted \(SIGABRT\)"),
        (signal.SIGKILL, "killed", r"killed \(SIGKILL\)"),
    ],
)
def test_a_killed_builder_is_explained_and_the_next_build_succeeds(bench, job, number, code, words):
    def kill(text):
        if text == BUILDING:
            [child] = builders()
            assert child.rlimit(psutil.RLIMIT_CORE) == (0, 0)
            child.send_signal(number)

    with pytest.raises(EngineError, match=f"{words}.* while {BUILDING}.*Last layer seen: .*t300") as caught:
        build_engine(job, kill)
    assert (caught.value.code, caught.value.exit_code) == (code, 3)
    assert caught.value.fix
    assert caught.value.log == (bench.folder / "build.log").read_text()
    assert not bench.engine.exists()
    if number == signal.SIGKILL:
        assert bench.build(linear()[0]).engine_bytes


@real
def test_a_build_that_outlasts_its_limit_is_stopped(job):
    with pytest.raises(EngineError, match=r"timed out after 0\.5 s") as caught:
        build_engine(job.model_copy(update={"timeout": 0.5}))
    assert caught.value.code == "timeout"
    assert builders() == []


@real
def test_ctrl_c_leaves_no_child_in_this_thread_or_another(job):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_engine(job, interrupt)
    started = Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(build_engine, job, lambda _: started.set())
        started.wait()
        stop_children()
    assert isinstance(future.exception(), KeyboardInterrupt)
    assert builders() == []


_PARENT = """
import sys, threading
from orchestrator.engine.client import build_engine
from orchestrator.engine.jobs import BuildJob
job = BuildJob.model_validate_json(sys.argv[1])
threading.Thread(target=build_engine, args=(job, lambda text: print(text, flush=True))).start()
"""


@real
def test_a_killed_parent_takes_even_a_frozen_child_with_it(job):
    command = [sys.executable, "-c", _PARENT, job.model_dump_json()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as parent:
        parent.stdout.readline()
        [child] = builders(parent.pid)
        child.suspend()
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30
        while child.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.02)
        status = child.status()
        child.kill()
        assert status == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        ({"returncode": -signal.SIGKILL, "kernel_ran_out_of_memory": True}, "out-of-memory"),
        ({"returncode": -signal.SIGKILL, "kernel_ran_out_of_memory": True, "timed_out": True}, "timeout"),
        ({"returncode": -signal.SIGABRT, "log": "terminate called after throwing 'std::bad_alloc'"}, "out-of-memory"),
        ({"failure": Failure(code="build-failed", message="Error Code 2: OutOfMemory (no details)")}, "out-of-memory"),
        ({"returncode": -signal.SIGTERM}, "killed"),
        ({"returncode": 0xC0000005}, "segfault"),
        ({"returncode": 0}, "build-failed"),
    ],
)
def test_other_ends_are_told_apart(facts, code):
    assert explain(Outcome(timeout=1, **facts), "TensorRT", "build-failed").code == code


def test_the_last_layer_comes_from_the_builders_own_words():
    log = "[VERBOSE] Parsing node: last [Add]\n[VERBOSE] ---- Timing Runner: /a/Conv + /a/Relu (CaskConvolution[0x8])\n"
    error = explain(Outcome(timeout=1, returncode=-signal.SIGSEGV, log=log), "TensorRT", "build-failed")
    assert "Last layer seen: /a/Conv + /a/Relu." in error.message
