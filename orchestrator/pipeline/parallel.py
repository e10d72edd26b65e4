"""Threads that stop together. The work itself happens in child processes and native code."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from orchestrator.pipeline.stages import Workspace

_T = TypeVar("_T")


def in_parallel(workspace: Workspace, jobs: Sequence[Callable[[], _T]], most: int) -> list[_T]:
    if most <= 1 or len(jobs) <= 1:
        return [job() for job in jobs]
    from concurrent.futures import ThreadPoolExecutor

    from orchestrator.engine.client import stop_children

    with ThreadPoolExecutor(most) as pool:
        try:
            return list(pool.map(lambda job: job(), jobs))
        except KeyboardInterrupt:
            workspace.stopping.set()
            stop_children()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
