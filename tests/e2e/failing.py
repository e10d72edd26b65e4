"""Models that fail, and runs that are caught in the act."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import numpy as np
import psutil
import pytest

from tests.e2e.project import COMMAND
from tests.engine.support import model, noise

needs_builder = pytest.mark.skipif(find_spec("tensorrt_rtx") is None, reason="TensorRT-RTX is not installed")
EMULATED = {"runtime": "tensorrt", "version": "99"}
"""A target that nothing builds for."""


def detector():
    """TensorRT-RTX cannot build `node_picked`."""
    text = """(float[4,64] x) => (float[1,?,4] y) {
        hidden = MatMul(x, w)  active = Tanh(hidden)  corners = Reshape(active, as_boxes)
        best = ReduceMax<keepdims=0>(active, first)  scores = Reshape(best, as_scores)
        picked = NonMaxSuppression(corners, scores, most, overlap)
        rows = Gather<axis=1>(picked, column)  y = Gather<axis=1>(corners, rows) }"""
    whole = {"as_boxes": [1, 64, 4], "as_scores": [1, 1, 64], "first": [0], "most": [5], "column": 2}
    constants = {name: np.array(value, np.int64) for name, value in whole.items()}
    return model(text, w=noise(64, 64), overlap=np.float32([0.5]), **constants)


@contextmanager
def started(project, *words):
    """The real command, in a process group of its own, as a terminal would start it."""
    variables = {key: value for key, value in os.environ.items() if not key.startswith("TRT_RECIPE_")}
    with psutil.Popen(
        [*COMMAND, *words, "--json"],
        cwd=project.folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def frozen_builders(process, count=1):
    """Each is stopped once it has begun its log, so that it cannot finish by itself."""
    found = set()

    def freeze():
        assert process.poll() is None, process.communicate()
        for child in process.children():
            with suppress(psutil.Error, OSError):
                if child.cmdline()[-1:] == ["build"] and os.path.getsize(f"/proc/{child.pid}/fd/2"):  # noqa: PTH202
                    child.suspend()
                    found.add(child)
        return len(found) == count

    wait_until(freeze)
    return list(found)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def report_of(process):
    output, errors = process.communicate(timeout=120)
    assert "Traceback" not in errors
    report = json.loads(output)
    assert report["exit_code"] == process.returncode
    return report
