"""How large and how small each tensor gets in FP32."""

from typing import NamedTuple

from orchestrator.graph.emulation.ranges import Ranges
from orchestrator.pipeline.stages.handles import Samples
from orchestrator.pipeline.task import Input, Task


class Params(NamedTuple):
    labels: list[str]
    rewrites: dict[str, list[str]]


def task(prepared: Input, rewrites: dict[str, list[str]], samples: Samples) -> Task[Ranges]:
    files = {"model": prepared, "samples": samples.folder}
    return Task("ranges", "orchestrator.pipeline.work.ranges:run", Ranges, Params(samples.labels, rewrites), files)
