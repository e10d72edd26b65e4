"""One try at one job on another machine: files out, the child's work, files back. Ray, SSH and commands share this.

Nothing that a device says is trusted to be well formed, and it chooses no path outside the job's folder.
"""

import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import ByteSize, Field, TypeAdapter, ValidationError

from orchestrator.core.errors import InputError
from orchestrator.core.record import Progress, Record
from orchestrator.engine.child.locks import update_cache
from orchestrator.engine.device.agent import CACHES, OUT
from orchestrator.engine.device.frames import Unpacker, chunks
from orchestrator.engine.jobs import Job
from orchestrator.engine.process import Outcome
from orchestrator.engine.protocol import WAITING, Work
from orchestrator.execution.cache.digests import Digests, hash_file, walk
from orchestrator.execution.cache.files import NO_ROOM, unique_name

TRIES = 3
_KEPT = "8GiB"
_GRACE_SECONDS = 10
_CLOSE_SECONDS = 5
_OUTPUT_NAME = re.compile(rf"{OUT}(/\w[\w.-]{{0,99}}){{1,4}}", re.ASCII)
_Size = Annotated[int, Field(ge=0, lt=2**63)]


class LostError(Exception):
    """The other end is gone. The job may be tried again."""


class Transport(Protocol):
    name: str

    def call(self, method: str, arguments: Mapping[str, Any], data: bytes, seconds: float) -> tuple[Any, bytes]:
        """`Agent.call` on the other machine. Raises LostError, also where the answer takes longer than `seconds`."""


class _Answer(Record):
    error: str | None = None
    errno: int | None = None
    missing: dict[str, _Size] = {}
    """How much of each file is there already, by digest."""
    damaged: bool = False
    news: list[str] = []
    outcome: Outcome | None = None
    files: list[tuple[str, _Size, str]] = []
    """The name, size and digest of each."""


def kept_bytes() -> int:
    """The most that a device may keep."""
    name = "TRT_RECIPE_DEVICE_CACHE_SIZE"
    try:
        return int(TypeAdapter(ByteSize).validate_python(os.environ.get(name) or _KEPT))
    except ValidationError:
        raise InputError(f"{name} is {os.environ[name]!r}.", "Give a size such as 500MB or 20GiB.") from None


class _Places:
    """The names that a job's paths have in its folder on the device."""

    def __init__(self, job: Job, out: Path) -> None:
        self.caches = {path: f"{CACHES}/{number}" for number, path in enumerate(job.caches()) if path.parent != out}
        self.roots = {out: OUT, **self.caches}
        for folder in job.folders():
            self.name(folder)
        self.request = job.request(self.name)

    def name(self, path: Path) -> str:
        if root := next((root for root in (path, *path.parents) if root in self.roots), None):
            return Path(self.roots[root], path.relative_to(root)).as_posix()
        return self.roots.setdefault(path, f"in/{len(self.roots)}/{path.name}")

    def contents(self) -> tuple[dict[str, Path], list[str]]:
        """The files, and the folders that may be empty."""
        files: dict[str, Path] = {}
        for root, name in self.roots.items():
            if root.is_dir():
                files |= {f"{name}/{inner}": root / inner for inner in walk(root) if not inner.endswith("/")}
            elif root.is_file():
                files[name] = root
        return files, [name for root, name in self.roots.items() if root.is_dir()]


class Transfer:
    def __init__(self, transport: Transport, digests: Digests, job: Job, log: Path, progress: Progress) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        self._transport, self._digests, self._log, self._progress = transport, digests, log, progress
        self._places, self._id = _Places(job, log.parent), unique_name()

    def __enter__(self) -> "Transfer":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(LostError):
            self._transport.call("close", {"job": self._id}, b"", _CLOSE_SECONDS)

    def start(self, work: Work, timeout: float) -> None:
        """Send the files that the device lacks, and start the child."""
        files, folders = self._places.contents()
        digests = {name: self._digests.of_file(path) for name, path in files.items()}
        paths = {digests[name]: path for name, path in files.items()}
        sizes = {digest: path.stat().st_size for digest, path in paths.items()}
        missing = self._call("open", files=digests, sizes=sizes, folders=folders)[0].missing
        if not set(missing) <= paths.keys():
            raise self._nonsense("it asked for a file that is not the job's")
        sent, total = 0, sum(sizes[digest] - held for digest, held in missing.items())
        for chunk in chunks((paths[digest], held) for digest, held in missing.items()):
            self._progress(f"sending files to {self._transport.name}: {sent / 1e6:.0f} of {total / 1e6:.1f} MB")
            self._call("put", chunk)
            sent += len(chunk)
        log = self._places.name(self._log)
        if self._call("start", work=work, request=self._places.request, log=log, timeout=timeout)[0].damaged:
            raise LostError("a file arrived damaged")

    def finish(self, timeout: float) -> Outcome:
        """The device stops a child at its limit. Where it fails to say so in time, this does."""
        started, waited, text = time.monotonic(), 0.0, "starting"
        while True:
            asked = time.monotonic()
            left = started + timeout + min(waited, timeout) - asked
            try:
                answer = self._call("poll", seconds=max(left, 0) + _GRACE_SECONDS)[0]
            except LostError:
                if time.monotonic() - asked < left:
                    raise
                answer, left = _Answer(), -math.inf
            waited += time.monotonic() - asked if text == WAITING else 0
            # Progress never pauses, so that the run can end a silent job.
            for text in answer.news or [text]:  # noqa: B020
                self._progress(text)
            if answer.outcome:
                return self._received(answer.outcome, answer.files)
            if left < -_GRACE_SECONDS:
                return Outcome(timeout, text.partition(": ")[0], timed_out=True)

    def _received(self, outcome: Outcome, files: list[tuple[str, int, str]]) -> Outcome:
        """Nothing takes its place until all has arrived, so that another try starts as this one did."""
        out, caches = self._log.parent, {name: path for path, name in self._places.caches.items()}
        if strays := [name for name, _, _ in files if name not in caches and not _OUTPUT_NAME.fullmatch(name)]:
            raise self._nonsense(f"it offered a file named {strays[0][:100]!r}")
        arrivals = [out / f".{self._id}-{number}" for number in range(len(files))]
        try:
            unpacker = Unpacker(zip(arrivals, (size for _, size, _ in files), strict=True))
            while not unpacker.complete and (chunk := self._call("get")[1]):
                self._progress(f"fetching files from {self._transport.name}")
                unpacker.write(chunk)
            if [hash_file(path) for path in arrivals] != [digest for _, _, digest in files]:
                raise LostError("a file arrived damaged")
            for path, (name, _, _) in zip(arrivals, files, strict=True):
                if name in caches:
                    _replace_cache(caches[name], path.read_bytes())
                else:
                    (target := out / name.partition("/")[2]).parent.mkdir(parents=True, exist_ok=True)
                    path.replace(target)
        finally:
            for path in arrivals:
                path.unlink(missing_ok=True)
        if outcome.went_wrong and self._log.is_file():
            outcome.log = self._log.read_text(encoding="utf-8", errors="replace")
        _name_caches(outcome, caches)
        return outcome

    def _call(self, method: str, data: bytes = b"", seconds: float = math.inf, **given: Any) -> tuple[_Answer, bytes]:
        reply, data = self._transport.call(method, {"job": self._id, **given}, data, seconds)
        try:
            answer = _Answer.model_validate(reply)
        except ValidationError as error:
            raise self._nonsense(f"its answer to `{method}` has another form") from error
        name = self._transport.name
        if answer.errno in NO_ROOM:
            raise InputError(f"The disk of {name} is full.", "Free some space there.", code="disk-full")
        if answer.error:
            fix = "Check ~/.cache/trt-recipe/device there, which is safe to delete."
            raise InputError(f"{name} cannot do the job: {answer.error}", fix, code="device-failed")
        return answer, data

    def _nonsense(self, cause: str) -> InputError:
        message = f"{self._transport.name} does not answer as trt-recipe's own code would: {cause}."
        return InputError(message, "Check what runs on that machine.", code="device-failed")


def _replace_cache(path: Path, data: bytes) -> None:
    update_cache(path, lambda _: data)


def _name_caches(outcome: Outcome, caches: Mapping[str, Path]) -> None:
    """The user knows them by their paths here."""
    findings = (outcome.result or {}).get("findings")
    for finding in findings if isinstance(findings, list) else []:
        if isinstance(finding, dict) and isinstance(message := finding.get("message"), str):
            finding["message"] = re.sub(rf"\b{CACHES}/\d+", lambda name: str(caches.get(name[0], name[0])), message)
