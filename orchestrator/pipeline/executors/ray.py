"""Sends each task that needs a certain machine to a node of a Ray cluster."""

import logging
import shutil
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.host import Host
from orchestrator.core.record import Progress
from orchestrator.pipeline.cache.deadline import within
from orchestrator.pipeline.cache.digests import walk
from orchestrator.pipeline.cache.files import NO_ROOM
from orchestrator.pipeline.cache.keys import code_digest
from orchestrator.pipeline.executors import worker
from orchestrator.pipeline.executors.local import perform
from orchestrator.pipeline.task import Task

TRIES = 3
PORT_SECONDS = 3
JOIN_SECONDS = 20
PROBE_SECONDS = 180
CLOSE_SECONDS = 5
POLL_SECONDS = 0.2
# Ray would choose the GPU of each job, and might show a probe none. Both must see the node's first.
RUNTIME_ENV = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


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


class RayExecutor:
    def __init__(self, address: str) -> None:
        _connect(address)
        self._here = ray.get_runtime_context().get_node_id()
        self._mutex = threading.Lock()
        self._probed: dict[str, Host | str] = {}
        """By node: what it offers, or why that is unknown."""
        self._jobs: Counter[str] = Counter()

    def hosts(self) -> list[Host]:
        with self._mutex:
            kinds = {host.model_dump_json(): host for host in self._survey().values()}
            if not kinds:
                raise self._no_worker("No node of the Ray cluster can run trt-recipe.")
        return [kinds[kind] for kind in sorted(kinds)]

    def execute(self, task: Task, out: Path, progress: Progress) -> None:
        if task.host is None:
            perform(task, out, progress)
            return
        lost: list[Node] = []
        while True:
            with self._claim(task, task.host, lost) as node:
                try:
                    _run_on(node, task, out, progress)
                    return
                except RayTaskError as error:
                    if isinstance(error.cause, OSError) and error.cause.errno in NO_ROOM:
                        message = f"The disk of the Ray node {node.name} is full."
                        raise InputError(message, "Free some space there.", code="disk-full") from error
                    raise
                except RayError:
                    progress(f"lost the worker on {node.name}")
            lost.append(node)
            shutil.rmtree(out)
            out.mkdir()

    @contextmanager
    def _claim(self, task: Task, host: Host, lost: list[Node]) -> Iterator[Node]:
        with self._mutex:
            able = [node for node, offer in self._survey().items() if offer.model_dump() == host.model_dump()]
            if lost and (not able or len(lost) == TRIES):
                raise EngineError(
                    f"The {task.stage} stage lost its worker on {', '.join(node.name for node in lost)}"
                    + ("." if able else ", and no other node is like it."),
                    "Look in Ray's logs on that node for the cause, often a lack of memory, and run again.",
                    code="worker-lost",
                )
            if not able:
                raise self._no_worker(f"No live node of the Ray cluster has {_describe(host)}.")
            node = min(able, key=lambda n: (lost.count(n), not n.cpus, self._jobs[n.id], n.id == self._here))
            self._jobs[node.id] += 1
        try:
            yield node
        finally:
            with self._mutex:
                self._jobs[node.id] -= 1

    def _survey(self) -> dict[Node, Host]:
        """The live nodes that work. Each is probed once, when first seen."""
        nodes = _live_nodes()
        probe = ray.remote(worker.probe)
        asked = {
            node: probe.options(num_cpus=0, scheduling_strategy=node.placement).remote()
            for node in nodes
            if node.id not in self._probed
        }
        for node, answer in asked.items():
            try:
                self._probed[node.id] = ray.get(answer, timeout=PROBE_SECONDS)
            except RayError as error:
                self._probed[node.id] = f"{node.name}: {str(error).strip().splitlines()[-1]}"
        return {node: host for node in nodes if isinstance(host := self._probed[node.id], Host)}

    def _no_worker(self, message: str) -> InputError:
        problems = [problem for problem in self._probed.values() if isinstance(problem, str)]
        fix = "Add such a node, with the same version of trt-recipe installed, or run without `--executor ray`."
        return InputError("\n".join([message, *problems]), fix, code="no-worker")


def _connect(address: str) -> None:
    # Even with log_to_driver off, Ray prints each lost worker on standard output. This is its only switch for that.
    ray._private.worker._worker_logs_enabled = False
    if ray.is_initialized():
        return
    try:
        if address != "auto":
            # Ray itself would try a closed port for minutes.
            url = urlsplit(address if "://" in address else f"//{address}")
            if not url.hostname or not url.port:
                raise ValueError("it is not of the form HOST:PORT")
            socket.create_connection((url.hostname, url.port), PORT_SECONDS).close()
        join = partial(ray.init, address, log_to_driver=False, logging_level=logging.ERROR, runtime_env=RUNTIME_ENV)
        within(JOIN_SECONDS, join)
    except (OSError, ValueError, RuntimeError, ImportError, RayError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {error}",
            "Set RAY_ADDRESS to the head's HOST:PORT, and make this machine a node: `ray start --address HOST:PORT`.",
            code="cluster-unreachable",
        ) from error


def _live_nodes() -> list[Node]:
    return [
        Node(
            id=node["NodeID"],
            name=f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})",
            cpus=node["Resources"].get("CPU", 0),
            gpus=node["Resources"].get("GPU", 0),
        )
        for node in ray.nodes()  # type: ignore[no-untyped-call, unused-ignore]
        if node["Alive"]
    ]


def _describe(host: Host) -> str:
    runtimes = " and ".join(f"{runtime.kind} {runtime.version}" for runtime in host.runtimes) or "no TensorRT"
    return f"{host.device.name if host.device else 'no GPU'} with {runtimes} on {host.platform}"


def _run_on(node: Node, task: Task, out: Path, progress: Progress) -> None:
    progress(f"waiting for {node.name}")
    # Claiming the node's GPUs keeps every other job, from any run, away from this one's timings.
    claim = {"num_cpus": min(node.cpus, 1), "num_gpus": node.gpus, "scheduling_strategy": node.placement}
    actor: Any = ray.remote(worker.Worker).options(max_concurrency=2, **claim).remote()
    try:
        _value(actor.open.remote(node.name, task.work, task.code, code_digest(task.work, task.code)))
        progress(f"sending files to {node.name}")
        running = actor.work.remote(_send_inputs(actor, task))
        done = False
        while not done:
            done = bool(ray.wait([running], timeout=POLL_SECONDS)[0])
            for line in ray.get(actor.news.remote()):
                progress(line)
        for name in _value(running):
            _copy(name, lambda name, index: ray.get(actor.send.remote(name, index)), partial(worker.append, out))
    finally:
        with suppress(RayError):
            ray.get(actor.close.remote(), timeout=CLOSE_SECONDS)
        ray.kill(actor)


def _value(answer: Any) -> Any:
    value = ray.get(answer)
    if isinstance(value, worker.Failure):
        raise value.error()
    return value


def _send_inputs(actor: Any, task: Task) -> Task:
    """Returns the task with the paths that the worker knows its files by."""
    files = {}
    sources: dict[str, Path] = {}
    for index, (label, file) in enumerate(task.files.items()):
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
    return replace(task, files=files, params=dict(task.params), hints=dict(task.hints))


def _copy(name: str, read: Callable[[str, int], bytes], write: Callable[[str, bytes], object]) -> None:
    for index in count():
        chunk = read(name, index)
        write(name, chunk)
        if len(chunk) < worker.CHUNK_BYTES:
            return
