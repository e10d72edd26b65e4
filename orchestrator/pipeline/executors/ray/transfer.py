"""One try at one task on one node: files out, the work, files back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.core.record import Progress, Record
from orchestrator.pipeline.cache.code import code_digest
from orchestrator.pipeline.cache.digests import walk
from orchestrator.pipeline.executors.ray import worker
from orchestrator.pipeline.task import Task

CLOSE_SECONDS = 5
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: float

    @property
    def placement(self) -> NodeAffinitySchedulingStrategy:
        """Hard, so that Ray reports a dead node instead of choosing another kind."""
        return NodeAffinitySchedulingStrategy(self.id, soft=False)


def run_on(node: Node, task: Task[Record], out: Path, progress: Progress) -> None:
    # Claiming the node's GPUs keeps every other job, from any run, away from this one's timings.
    claim = {"num_cpus": min(node.cpus, 1), "num_gpus": node.gpus, "scheduling_strategy": node.placement}
    actor: Any = ray.remote(worker.Worker).options(max_concurrency=2, **claim).remote()
    try:
        opening = actor.open.remote(node.name, task.work, code_digest(task.work))
        _follow(opening, f"waiting for {node.name}", lambda: [], progress)
        progress(f"sending files to {node.name}")
        running = actor.work.remote(_send_inputs(actor, task))
        for name in _follow(running, f"working on {node.name}", lambda: ray.get(actor.news.remote()), progress):
            _copy(name, lambda name, index: ray.get(actor.send.remote(name, index)), partial(worker.append, out))
    finally:
        with suppress(RayError):
            ray.get(actor.close.remote(), timeout=CLOSE_SECONDS)
        ray.kill(actor)


def _follow(answer: Any, state: str, news: Callable[[], list[str]], progress: Progress) -> Any:
    """Wait for the answer. Progress never pauses, so a log shows what a long wait is for and the run can end it."""
    done, text = False, state
    while not done:
        progress(text)
        done = bool(ray.wait([answer], timeout=POLL_SECONDS)[0])
        for line in news():
            progress(line)
            text = f"{state}: {line}"
    value = ray.get(answer)
    if isinstance(value, worker.Failure):
        raise value.error()
    return value


def _send_inputs(actor: Any, task: Task[Record]) -> Task[Record]:
    """Returns the task with the paths that the worker knows its files by."""
    files = {}
    sources: dict[str, Path] = {}
    for index, (label, file) in enumerate({**task.aids, **task.files}.items()):
        root = f"{index}/{file.path.name}"
        files[label] = replace(file, path=Path(root))
        if file.path.is_dir():
            sources |= {f"{root}/{name}": file.path / name for name in ["", *walk(file.path)]}
        else:
            sources[root] = file.path
    for name in sources:
        _copy(
            name,
            lambda name, index: worker.read_chunk(sources[name], index),
            lambda name, chunk: ray.get(actor.receive.remote(name, chunk)),
        )
    return replace(task, files=files, aids={}, hints=dict(task.hints))


def _copy(name: str, read: Callable[[str, int], bytes], write: Callable[[str, bytes], object]) -> None:
    for index in count():
        chunk = read(name, index)
        write(name, chunk)
        if len(chunk) < worker.CHUNK_BYTES:
            return
