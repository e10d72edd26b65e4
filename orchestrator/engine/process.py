"""Starts a child process for one job and watches it until it ends, on this machine or on a device."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.engine.protocol import NO_MEMORY, WAITING, Failure, read_job

# `-m` would put the current folder first on the path, and `-P`, which prevents that, needs Python 3.11.
_START = "import sys; sys.path[:] = filter(None, sys.path); from orchestrator.engine.child.main import main; main()"
_WATCH_SECONDS = 0.05
_IDLE_SECONDS = 600
"""A search may emulate for minutes between two builds, and a new builder would compile its kernels all over again."""
_CROWDED = re.compile(f"{NO_MEMORY.pattern}|unavailable", re.IGNORECASE)

_running: set[subprocess.Popen[bytes]] = set()
_interrupted: set[subprocess.Popen[bytes]] = set()


@dataclass
class Order:
    """All that it takes to start a child."""

    work: str
    request: str
    log: Path
    timeout: float
    """Time spent waiting for the GPU extends it, by as much again at most."""
    imports: Sequence[str]
    """The child's `PYTHONPATH`."""
    folder: Path | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)


@dataclass
class Outcome:
    """All that is known of a child once it has ended."""

    timeout: float
    phase: str = "starting"
    result: dict[str, Any] | None = None
    failure: Failure | None = None
    returncode: int = 0
    timed_out: bool = False
    kernel_ran_out_of_memory: bool = False
    log: str = ""
    """Empty unless something went wrong."""

    @property
    def went_wrong(self) -> bool:
        """A child may also die after it has sent a first result."""
        return self.result is None or self.returncode != 0


class _Idle:
    """The child that has built an engine and waits for the next.

    That saves the seconds that a new builder takes to load. On TensorRT 8.5 it also saves half a minute for each
    pointwise expression that comes again in another shape, since only the process keeps those kernels.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: tuple[subprocess.Popen[bytes], object] | None = None

    def keep(self, child: subprocess.Popen[bytes], order: Order) -> None:
        self.dismiss()
        _running.discard(child)
        with self._lock:
            self._kept = kept = child, _likeness(order)
        timer = threading.Timer(_IDLE_SECONDS, self.dismiss, [kept])
        timer.daemon = True
        timer.start()

    def take(self, order: Order) -> subprocess.Popen[bytes] | None:
        with self._lock:
            if self._kept is None or self._kept[1] != _likeness(order):
                return None
            (child, _), self._kept = self._kept, None
            return child

    def dismiss(self, only: object = None) -> bool:
        """Returns whether a child was waiting. With `only`, it has to be from that very call of `keep`."""
        with self._lock:
            if self._kept is None or not (only is None or only is self._kept):
                return False
            (child, _), self._kept = self._kept, None
        _reap(child)
        return True


_idle = _Idle()


def _likeness(order: Order) -> object:
    """Equal for the orders that one child can serve in turn."""
    if order.work != "build":
        return None
    job = read_job(order.request.encode())
    return job.options.runtime, job.plugins, tuple(order.imports), dict(os.environ), os.getpid()


def run_child(order: Order, progress: Callable[[str], None]) -> Outcome:
    """Block until the job has ended. Whatever is raised here, no child is left at work."""
    warm = _idle.take(order)
    outcome = _run(order, progress, warm)
    if outcome.result is not None or outcome.timed_out or order.cancelled.is_set():
        return outcome
    # Keeping a builder must not fail a job: neither by what an earlier build left in it, nor by its hold on the GPU.
    crowded = _CROWDED.search(outcome.failure.message if outcome.failure else outcome.log[-4000:])
    if (warm and (crowded or not outcome.failure)) or (crowded and _idle.dismiss()):
        return _run(order, progress, None)
    return outcome


def _run(order: Order, progress: Callable[[str], None], warm: subprocess.Popen[bytes] | None) -> Outcome:
    outcome, ended = Outcome(order.timeout), threading.Event()
    kills_before = _out_of_memory_kills()
    child, stays = warm or _start(order), False
    watcher = threading.Thread(target=_watch, args=(child, order, outcome, ended), daemon=True)
    try:
        _running.add(child)
        watcher.start()
        stays = _converse(child, f"{_new_place(order)}\n{order.request}" if warm else order.request, outcome, progress)
        outcome.returncode = 0 if stays else child.wait()
        if child in _interrupted or outcome.returncode == -signal.SIGINT:
            stays = False
            raise KeyboardInterrupt
    finally:
        ended.set()
        if stays:
            watcher.join()
            _idle.keep(child, order)
        else:
            _reap(child)
    outcome.kernel_ran_out_of_memory = _out_of_memory_kills() > kills_before
    if outcome.went_wrong:
        outcome.log = order.log.read_text(encoding="utf-8", errors="replace")
    return outcome


def _new_place(order: Order) -> str:
    """Tells a waiting child the log and the folder that `_start` gives a new one."""
    order.log.parent.mkdir(parents=True, exist_ok=True)
    order.log.write_bytes(b"")
    return json.dumps([str(order.log.absolute()), str(order.folder or Path.cwd())])


def stop_children() -> None:
    """Pass a KeyboardInterrupt on to the other threads: kill their children, and have their calls raise it too."""
    for child in list(_running):
        _interrupted.add(child)
        child.kill()


def _start(order: Order) -> subprocess.Popen[bytes]:
    order.log.parent.mkdir(parents=True, exist_ok=True)
    with order.log.open("wb") as sink:
        return subprocess.Popen(
            [sys.executable, "-c", _START, order.work],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=sink,
            cwd=order.folder,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(order.imports)},
        )


def _converse(child: subprocess.Popen[bytes], request: str, outcome: Outcome, progress: Callable[[str], None]) -> bool:
    """Returns whether the child, done with the job, waits for another."""
    assert child.stdin and child.stdout
    # The pipe stays open: the child takes its end for the death of this process.
    with suppress(OSError):
        child.stdin.write(request.encode() + b"\n")
        child.stdin.flush()
    for line in child.stdout:
        try:
            [(kind, value)] = json.loads(line).items()
        except (ValueError, AttributeError):
            continue  # Printed by a site hook before the child took the pipe over, or cut short by its death.
        if kind == "phase":
            outcome.phase = value
            progress(value)
        elif kind == "step":
            progress(f"{outcome.phase}: {value}")
        elif kind == "failure":
            outcome.failure = Failure(**value)
        elif kind == "result":
            outcome.result = value
        elif kind == "idle":
            return True
    return False


def _watch(child: subprocess.Popen[bytes], order: Order, outcome: Outcome, ended: threading.Event) -> None:
    started = last = time.monotonic()
    waited = 0.0
    while not ended.wait(_WATCH_SECONDS):
        now = time.monotonic()
        waited += now - last if outcome.phase == WAITING else 0
        last = now
        outcome.timed_out = now - started > order.timeout + min(waited, order.timeout)
        if outcome.timed_out or order.cancelled.is_set():
            child.kill()
            return


def _reap(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    child.wait()
    _running.discard(child)
    _interrupted.discard(child)
    for pipe in filter(None, (child.stdin, child.stdout)):
        with suppress(OSError):
            pipe.close()


def _out_of_memory_kills() -> int:
    """Linux's count is all that tells its own SIGKILL from anyone else's."""
    try:
        counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    except OSError:
        return 0
    return int(counters.get("oom_kill", 0))
