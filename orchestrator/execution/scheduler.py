"""Runs tasks through the cache, and keeps the record of a recipe's stages."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from orchestrator.core.errors import EngineError
from orchestrator.core.record import Progress, Record, silent
from orchestrator.core.report import StageRecord
from orchestrator.execution.cache.store import Entry, open_cache
from orchestrator.execution.executors.local import perform
from orchestrator.execution.executors.select import open_executor
from orchestrator.execution.options import Options
from orchestrator.execution.task import RESULT, Executor, Input, Performer, R_co, Task

_R = TypeVar("_R", bound=Record)
_TURN_SECONDS = 0.2


@dataclass(frozen=True)
class Done(Generic[R_co]):
    """A finished task."""

    entry: Entry
    kind: type[R_co]

    @cached_property
    def result(self) -> R_co:
        return self.kind.load(self.entry.folder / RESULT)

    def input(self, relative: str = "") -> Input:
        return self.entry.input(relative)


class Workspace:
    """What the recipes of one run share."""

    def __init__(self, options: Options, progress: Progress = silent) -> None:
        self.options, self.progress = options, progress
        self.cache = open_cache(options.artifacts, options.shared_cache, options.shared_cache_read_only)
        self.stopping = threading.Event()
        self._mutex = threading.Lock()
        self._key_locks: dict[str, threading.Lock] = {}
        self._entries: dict[str, Entry] = {}
        self._executor: Executor | None = None
        self._queues: dict[str, list[object]] = defaultdict(list)
        """For each kind of task that takes turns, those at work and then those that wait."""
        self._queue_moved = threading.Condition()

    @cached_property
    def executor(self) -> Executor:
        opened = open_executor(self.options.executor, self.cache.memo_dir, self.cache.digests)
        with self._mutex:  # Rows may get here together, and must share one connection.
            self._executor = self._executor or opened
        return self._executor

    def close(self) -> None:
        if self._executor:
            self._executor.close()

    @contextmanager
    def turn(self, task: Task[Record], progress: Progress) -> Iterator[None]:
        """Holds all rows and their searches, together, to `task.at_once`. The first to ask is the first to work."""
        if not task.at_once:
            yield
            return
        ticket, at_once = object(), task.at_once
        with self._queue_moved:
            queue = self._queues[repr((task.work, task.host, at_once))]
            queue.append(ticket)
        try:
            while True:
                with self._queue_moved:
                    if self._queue_moved.wait_for(lambda: ticket in queue[:at_once], _TURN_SECONDS):
                        break
                progress("waiting for its turn")
            yield
        finally:
            with self._queue_moved:
                queue.remove(ticket)
                self._queue_moved.notify_all()

    def run(self, task: Task[Record], executor: Performer, progress: Progress, force: bool) -> tuple[Entry, bool]:
        """The result, and whether this call made it. Even when forced, a task runs once in a run."""
        key = self.cache.key_of(task)
        with self._mutex:
            lock = self._key_locks.setdefault(key, threading.Lock())
        with lock:
            if key in self._entries:
                return self._entries[key], False
            self._entries[key] = self.cache.run(task, executor, progress, force=force or self.options.force)
            return self._entries[key], self._entries[key].ran


class Pending(Exception):
    """In a preview: this stage would have to run."""

    def __init__(self, stage: str, reasons: list[str]) -> None:
        super().__init__(stage)
        self.stage, self.reasons = stage, reasons


@dataclass
class Scheduler:
    """One row's way to the cache. Tasks of one stage name make one record."""

    workspace: Workspace
    scope: str
    before_work: Callable[[], None] = lambda: None
    preview: bool = False
    """Raise `Pending` where work would start."""
    runs_code: bool = True
    """If False, and in a preview, the last result of the recipe's code stands in for running it."""
    code_not_run: set[str] = field(default_factory=set)
    """The stages for which such a result stood in."""
    records: dict[str, StageRecord] = field(default_factory=dict)
    opened: set[Path] = field(default_factory=set)
    """The paths of all files that its tasks were given."""
    users_files: dict[Input, None] = field(default_factory=dict)
    """Those outside the cache, in order. No task would notice a change after the last one that reads the file."""
    _ran: dict[str, float] = field(default_factory=dict)
    _row: "Scheduler | None" = None

    def within(self, part: str) -> "Scheduler":
        """For one part of a model. It has records of its own, which also count towards the row's."""
        return replace(self, scope=f"{self.scope}/{part}", records={}, _row=self)

    def run(
        self, task: Task[_R], slot: str | None, *, force: bool = False, using: Callable[[], object] | None = None
    ) -> Done[_R]:
        """`slot` tells a stage's tasks apart, for `plan`. Without one, the task is part of a stage under way.

        `using` makes a second argument for work that drives other stages, and so stays in this process.
        """
        cache = self.workspace.cache
        if self.workspace.stopping.is_set():
            raise KeyboardInterrupt
        for file in task.files.values():
            if not file.path.is_relative_to(cache.root):
                self.users_files[file] = None
            self.opened.add(file.path)
        if self.preview or (task.base and not self.runs_code):
            return self._without_work(task, slot)
        with self._failure_noted(task.stage, slot):
            progress = self.progress(task.stage)
            entry, ran = self.workspace.run(task, _Announcing(self, progress, using), progress, force)
        if ran:
            self._ran[entry.key] = entry.seconds
        if slot is not None:
            cache.remember(self.scope, f"{task.stage}/{slot}", task)
            self.note(task.stage, self._ran.pop(entry.key, None))
        return Done(entry, task.result)

    def _without_work(self, task: Task[_R], slot: str | None) -> Done[_R]:
        cache = self.workspace.cache
        if self.workspace.options.force:
            raise Pending(task.stage, ["--force"])
        found = cache.last_result(task) if task.base else cache.lookup(task)
        if found is None:
            raise Pending(task.stage, cache.explain(self.scope, f"{task.stage}/{slot}", task))
        if task.base:
            self.code_not_run.add(task.stage)
        return Done(found, task.result)

    def note(self, name: str, seconds: float | None) -> None:
        """`seconds` is None for a cached result."""
        if self._row:
            self._row.note(name, seconds)
        before = self.records.get(name)
        if seconds is not None:
            total = round(seconds + (before.seconds if before else 0), 3)
            self.records[name] = StageRecord(name=name, status="ran", seconds=total)
        elif before is None or before.status != "ran":
            self.records[name] = StageRecord(name=name, status="cached")

    def skip(self, name: str) -> None:
        if self._row:
            self._row.skip(name)
        self.records.setdefault(name, StageRecord(name=name, status="skipped"))

    def progress(self, stage: str) -> Progress:
        return lambda text: self.workspace.progress(f"{self.scope}: {stage}" + (f": {text}" if text else ""))

    @contextmanager
    def _failure_noted(self, name: str, slot: str | None) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            if isinstance(error, EngineError) and not error.stage:
                error.stage = name
            if slot is not None:
                seconds = round(time.perf_counter() - started, 3)
                self.records[name] = StageRecord(name=name, status="failed", seconds=seconds)
                if self._row:
                    self._row.records[name] = self.records[name]
            raise


class _Announcing(NamedTuple):
    """An executor that only a cache miss reaches."""

    scheduler: Scheduler
    progress: Progress
    using: Callable[[], object] | None

    def execute(self, task: Task[Record], out: Path, progress: Progress) -> None:
        self.scheduler.before_work()
        self.progress("")
        if self.using:
            perform(task, out, progress, self.using())
        else:
            with self.scheduler.workspace.turn(task, progress):
                self.scheduler.workspace.executor.execute(task, out, progress)
