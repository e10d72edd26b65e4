"""Starts a child process for one job and watches it until it ends."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.core.record import Progress, Record
from orchestrator.engine.protocol import Event, Failure, Work
from orchestrator.engine.search_path import search_path

# `-m` would put the current folder first on the path, and `-P`, which prevents that, needs Python 3.11.
_START = "import sys; sys.path[:] = filter(None, sys.path); from orchestrator.engine.child.main import main; main()"

_running: set["subprocess.Popen[bytes]"] = set()
_interrupted: set["subprocess.Popen[bytes]"] = set()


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


def run_child(work: Work, job: Record, log: Path, timeout: float, progress: Progress) -> Outcome:
    """Block until the child has ended. Whatever is raised here, no child is left."""
    outcome = Outcome(timeout)
    kills_before = _out_of_memory_kills()
    child = _start(work, log)
    timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), _time_out, (child, outcome))
    timer.daemon = True
    try:
        _running.add(child)
        timer.start()
        _converse(child, job, outcome, progress)
        outcome.returncode = child.wait()
        if child in _interrupted or outcome.returncode == -signal.SIGINT:
            raise KeyboardInterrupt
    finally:
        timer.cancel()
        _reap(child)
    outcome.kernel_ran_out_of_memory = _out_of_memory_kills() > kills_before
    if outcome.result is None:
        outcome.log = log.read_text(encoding="utf-8", errors="replace")
    return outcome


def stop_children() -> None:
    """Pass a KeyboardInterrupt on to the other threads: kill their children, and have their calls raise it too."""
    for child in list(_running):
        _interrupted.add(child)
        child.kill()


def _start(work: Work, log: Path) -> "subprocess.Popen[bytes]":
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as sink:
        return subprocess.Popen(
            [sys.executable, "-c", _START, work],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=sink,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path())},
        )


def _converse(child: "subprocess.Popen[bytes]", job: Record, outcome: Outcome, progress: Progress) -> None:
    assert child.stdin and child.stdout
    # The pipe stays open: the child takes its end for the death of this process.
    with suppress(OSError):
        child.stdin.write(job.model_dump_json().encode() + b"\n")
        child.stdin.flush()
    for line in child.stdout:
        try:
            event = Event.model_validate_json(line)
        except ValidationError:
            continue  # Printed by a site hook before the child took the pipe over, or cut short by its death.
        if event.phase:
            outcome.phase = event.phase
            progress(event.phase)
        elif event.step:
            progress(f"{outcome.phase}: {event.step}")
        elif event.failure:
            outcome.failure = event.failure
        else:
            outcome.result = event.result


def _time_out(child: "subprocess.Popen[bytes]", outcome: Outcome) -> None:
    outcome.timed_out = True
    child.kill()


def _reap(child: "subprocess.Popen[bytes]") -> None:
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
