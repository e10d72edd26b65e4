"""Turns the end of a failed child into an error that says what happened, where, and what to try."""

import errno
import re
import signal

from orchestrator.core.errors import EngineError, InputError, TrtRecipeError
from orchestrator.core.findings import listing
from orchestrator.engine.process import Outcome
from orchestrator.engine.protocol import NO_MEMORY, Failure, layer_named

_REDUCE = "`trt-recipe reduce` shrinks the model to the nodes that fail."
_CRASH = f"Try a lower builder.optimization_level, or another TensorRT. {_REDUCE}"
_FIXES = {
    "segfault": _CRASH,
    "abort": _CRASH,
    "out-of-memory": "Set a smaller builder.workspace or smaller maximum shapes, or run fewer jobs at once.",
    "killed": "Check the memory and time limits of the job or container, and run again.",
    "timeout": "Raise builder.timeout, or lower builder.optimization_level and keep a builder.timing_cache.",
    "parse-error": "Replace the operator in the export, or load a plugin for it (builder.plugins).",
    "build-failed": f"Replace the nodes in the export. {_REDUCE}",
    "unsupported-type": "Give these nodes another precision, or use a runtime and target that have this one.",
    "context-failed": f"Build on this GPU with this TensorRT; if it was, try another TensorRT release. {_REDUCE}",
    "run-failed": f"Check that the samples lie within model.shapes, or try another TensorRT release. {_REDUCE}",
}
_NO_ROOM = re.compile(rf"OSError: \[Errno ({errno.ENOSPC}|{errno.EDQUOT}|{errno.EFBIG})\]")
_PYTHON_STACK = "Fatal Python error:"
"""Starts what Python prints after a crash."""
_BAD_ACCESS = {"SIGSEGV", "SIGBUS"}
_SELF_INFLICTED = {"SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP"}
_WINDOWS_STATUS = {0xC0000005: "SIGSEGV", 0xC00000FD: "SIGSEGV", 0xC0000409: "SIGABRT"}


def explain(outcome: Outcome, runtime: str, default_code: str) -> TrtRecipeError:
    """`runtime` is the name to blame, and `default_code` the code of a failure that nothing else describes."""
    failure = outcome.failure
    if failure and failure.bad_input:
        return InputError(failure.message, failure.fix, code=failure.code, nodes=failure.nodes)
    if failure and _NO_ROOM.match(failure.message):
        fix = "Free some space (`trt-recipe cache prune` can help), or choose another disk with TRT_RECIPE_CACHE."
        return InputError(f"The disk filled up while {outcome.phase} ({failure.message}).", fix, code="disk-full")
    if failure:
        exhausted = NO_MEMORY.search(failure.message)
        code, verb = ("out-of-memory", "ran out of memory") if exhausted else (failure.code, "failed")
        sentences = [f"{runtime} {verb} while {outcome.phase}: {failure.message.rstrip('.')}."]
    else:
        failure = Failure(code=default_code, message="")
        code, verb = _death(outcome, default_code)
        sentences = [f"{runtime} {verb} while {outcome.phase}."]
    if failure.nodes:
        sentences.append(f"Nodes: {listing(failure.nodes)}.")
    if layer := _last_layer(outcome.log):
        sentences.append(f"Last layer seen: {layer}.")
    elif default_code == "build-failed":
        sentences.append("Last layer seen: none.")
    error = EngineError(" ".join(sentences), failure.fix or _FIXES[code], code=code, nodes=failure.nodes)
    error.log = outcome.log
    return error


def _death(outcome: Outcome, default_code: str) -> tuple[str, str]:
    """The code and the words for a child that ended without saying why."""
    if outcome.timed_out:
        return "timeout", f"timed out after {outcome.timeout:g} s"
    name = _signal_name(outcome.returncode)
    if name in _BAD_ACCESS:
        return "segfault", f"crashed with a segmentation fault ({name})"
    if name == "SIGKILL" and outcome.kernel_ran_out_of_memory:
        return "out-of-memory", "was killed (SIGKILL) because the machine ran out of memory"
    if name and name not in _SELF_INFLICTED:
        suspects = ", by a person, a scheduler or a memory limit," if name == "SIGKILL" else ""
        return "killed", f"was killed ({name}){suspects}"
    last_words = outcome.log[-4000:]
    if NO_MEMORY.search(last_words):
        return "out-of-memory", "ran out of memory"
    if name:
        # A library that aborts prints its reason, without the marks of the lines that went through the log.
        last_line = _last_line(outcome.log.partition(_PYTHON_STACK)[0])
        reason = f": {last_line}" if last_line and not last_line.startswith(("[", "==")) else ""
        return "abort", f"aborted ({name}{reason})"
    last_line = _last_line(last_words)
    return default_code, f"exited with status {outcome.returncode}" + (f" ({last_line})" if last_line else "")


def _last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2].strip()


def _signal_name(returncode: int) -> str | None:
    if returncode >= 0:
        return _WINDOWS_STATUS.get(returncode)
    return next((known.name for known in signal.Signals if known == -returncode), f"signal {-returncode}")


def _last_layer(log: str) -> str | None:
    for line in reversed(log.splitlines()):
        if layer := layer_named(line):
            return f"{layer} (by the parser)" if "Parsing node" in line else layer
    return None
